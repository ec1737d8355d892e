"""DSJSON, the log of Vowpal Wabbit and Azure Personalizer, rewritten as plain JSON Lines."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from upperhand.files.separated import MAX_LINE_BYTES
from upperhand.runtime.errors import BadInput

EXTRA_FIELDS = ("eligible", "arms")
"""It has these too, which other files have only if they are exports."""

_MARK = re.compile(rb'"_label_cost"\s*:')
_START_BYTES = 256 * 1024
_NAMES = ("_tag", "_id", "id", "Id", "ID")
# Personalizer puts a request's features under the first, and an action's under the second.
_WRAPPERS = ("FromUrl", "j")


class _Decision(msgspec.Struct):
    """One line. A line with no cost is a checkpoint, or a reward that came too late."""

    cost: float | None = msgspec.field(name="_label_cost", default=None)
    probability: float | None = msgspec.field(name="_label_probability", default=None)
    action: int | None = msgspec.field(name="_label_Action", default=None)
    place: int | None = msgspec.field(name="_labelIndex", default=None)
    is_skipped: bool = msgspec.field(name="_skipLearn", default=False)
    is_deferred: bool = msgspec.field(name="DeferredAction", default=False)
    slots: list[Any] | None = msgspec.field(name="_outcomes", default=None)
    id: str | int | None = msgspec.field(name="EventId", default=None)
    time: str | None = msgspec.field(name="Timestamp", default=None)
    ranking: list[int] = msgspec.field(name="a", default=[])
    chances: list[float] = msgspec.field(name="p", default=[])
    features: dict[str, Any] = msgspec.field(name="c", default={})
    feedback: list[dict[str, Any]] | None = msgspec.field(name="o", default=None)

    @property
    def was_shown(self) -> bool:
        is_activated = any(own.get("ActionTaken") for own in self.feedback or ())
        return not self.is_skipped and (is_activated or not self.is_deferred)


class Rewritten(NamedTuple):
    """The new file, and how many lines were no decision that was shown."""

    path: Path
    skipped: int


_decode = msgspec.json.Decoder(_Decision).decode
_encode = msgspec.json.Encoder().encode


def is_dsjson(file: Path) -> bool:
    with file.open("rb") as stream:
        start = stream.read(_START_BYTES).removeprefix(b"\xef\xbb\xbf").lstrip()
    return start.startswith(b"{") and bool(_MARK.search(start)) and b'"c"' in start


def rewrite_decisions(file: Path) -> Rewritten:
    """Line for line, so that a bad row is reported with its own number."""
    path, skipped = file.with_name(f"{file.name}_decisions"), 0
    with path.open("wb") as out:
        for is_blank, row, _ in _lines(file):
            skipped += row is None and not is_blank
            out.write(b"\n" if row is None else _encode(row) + b"\n")
    return Rewritten(path, skipped)


def rewrite_arms(file: Path) -> Rewritten:
    """One line for each action, with the last features that it had."""
    path, latest = file.with_name(f"{file.name}_arms"), dict[str, Any]()
    for _, _, actions in _lines(file):
        latest.update(actions)
    with path.open("wb") as out:
        for name, action in latest.items():
            own = {key: value for key, value in action.items() if key not in ("i", *_NAMES)}
            out.write(_encode({"arm": name, "features": _flat(own)}) + b"\n")
    return Rewritten(path, 0)


def _lines(file: Path) -> Iterator[tuple[bool, dict[str, Any] | None, dict[str, Any]]]:
    """Whether each is blank, its row if it has one, and its actions by name."""
    with file.open("rb") as stream:
        for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE_BYTES), b""), 1):
            try:
                if len(line) == MAX_LINE_BYTES:
                    raise ValueError(f"it is longer than {MAX_LINE_BYTES:,} bytes")
                line = line.removeprefix(b"\xef\xbb\xbf").strip()
                found = _read(_decode(line)) if line else (None, {})
            except (ValueError, RecursionError) as error:
                raise BadInput(f"line {number}: cannot read it as DSJSON: {error}") from None
            yield not line, *found


def _read(decision: _Decision) -> tuple[dict[str, Any] | None, dict[str, Any]]:
    if decision.slots is not None:
        raise ValueError("it has several slots, and only decisions of one action can be read")
    if decision.cost is None or not decision.was_shown:
        return None, {}
    actions = msgspec.convert(decision.features.get("_multi", []), list[dict[str, Any]])
    names = [_name(action, number) for number, action in enumerate(actions, 1)]
    number = decision.action if decision.place is None else decision.place + 1
    number = number or next(iter(decision.ranking), 0)
    if not 0 < number <= (len(names) or number):
        raise ValueError("its label names none of its actions")
    row = {
        "id": decision.id,
        "time": decision.time,
        "arm": names[number - 1] if names else str(number),
        "reward": 0.0 - decision.cost,
        "propensity": decision.probability or next(iter(decision.chances), None),
        "eligible": len(names) or len(decision.ranking) or None,
        "arms": names or None,
        "context": _flat(decision.features),
    }
    known = {
        field: value for field, value in row.items() if value is not None or field in EXTRA_FIELDS
    }
    return known, dict(zip(names, actions, strict=True))


def _name(action: dict[str, Any], number: int) -> str:
    """Its id, wherever the writer put that, or else its place in the list."""
    holders = [action, *(inner for inner in action.values() if isinstance(inner, dict))]
    found = (holder.get(key) for holder in holders for key in _NAMES)
    return str(next((name for name in found if type(name) in (str, int)), number))


def _flat(value: Any, path: str = "") -> dict[str, Any]:
    """Nested names are joined with dots. Vowpal Wabbit ignores those that start with `_`."""
    found: dict[str, Any] = {}
    if isinstance(value, dict):
        for key, inner in value.items():
            if not key.startswith("_"):
                name = f"{path}.{key}" if path else "" if key in _WRAPPERS else key
                found |= _flat(inner, name if name or isinstance(inner, dict | list) else key)
    elif isinstance(value, list) and not all(isinstance(inner, str) for inner in value):
        for place, inner in enumerate(value):
            found |= _flat(inner, path if isinstance(inner, dict) else f"{path}.{place}")
    elif value is not None and path:
        found[path] = value
    return found
