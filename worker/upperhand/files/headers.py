"""Which column of a file holds which field."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from upperhand.runtime.errors import BadInput

# Besides its own name, each field answers to these, whatever their case and punctuation.
USUAL_NAMES = {
    "arm": "arm_id item item_id action action_id variant variant_id movie_id product_id",
    "reward": "rating click clicked is_click conversion converted amount revenue",
    "user": "user_id uid visitor visitor_id customer customer_id",
    "propensity": "propensity_score pscore action_prob action_probability probability",
    "time": "timestamp ts datetime date event_time created_at",
    "id": "decision_id request_id impression_id event_id",
    "position": "slot pos",
}

# The columns of an export. Those beyond the fields above are read from exports only.
EXPORT_COLUMNS = (
    *("experiment", "id", "time", "arm", "reward", "user", "propensity"),
    *("policy", "model", "holdout", "eligible", "affinity", "arms", "exclude"),
    *("selected", "imported", "unprompted"),
)
# These follow them, in the export of a log that uses them.
LATER_COLUMNS = ("sticky", "suggested", "position")
METRIC_PREFIX = "metrics."
_METRIC_FIELD = "metric_"
CONTEXT_PREFIX = "context."
WHOLE_CONTEXT = "context"
"""The field of a column that holds whole contexts, as JSON objects or as records."""
_CONTEXT_FIELD = "context_"
MOST_CONTEXT_COLUMNS = 1000
ARM_FEATURES = "features"
"""What a file that lists arms calls the context."""


def metric_field(name: str) -> str:
    """A metric's name is the user's text, and a field's must be safe in SQL."""
    return _METRIC_FIELD + name.encode(errors="replace").hex()


def metric_of(field: str) -> str | None:
    """None for a field that is no metric."""
    digits = field.removeprefix(_METRIC_FIELD)
    return None if digits == field else bytes.fromhex(digits).decode()


def context_field(key: str) -> str:
    return _CONTEXT_FIELD + key.encode(errors="replace").hex()


def context_key_of(field: str) -> str | None:
    """None for a field that is no key of the context."""
    digits = field.removeprefix(_CONTEXT_FIELD)
    return None if digits == field else bytes.fromhex(digits).decode()


def label(field: str) -> str:
    """What people, and an export, call a field."""
    if (key := context_key_of(field)) is not None:
        return CONTEXT_PREFIX + key
    name = metric_of(field)
    return field if name is None else METRIC_PREFIX + name


def parse_mapping(pairs: Iterable[str] | None) -> dict[str, str]:
    """The values of `--map FIELD=COLUMN`. An empty column means that the file lacks the field."""
    mapping: dict[str, str] = {}
    for pair in pairs or ():
        field, equals, column = pair.partition("=")
        if equals and field.startswith(METRIC_PREFIX):
            field = metric_field(field.removeprefix(METRIC_PREFIX))
        elif equals and field.startswith(CONTEXT_PREFIX) and field != CONTEXT_PREFIX:
            field = context_field(field.removeprefix(CONTEXT_PREFIX))
        else:
            field = field.strip().lower()
            # The usual names are accepted on the left too, as in `--map item=movie`.
            field = next((name for name in USUAL_NAMES if _plain(field) in _aliases(name)), field)
            if not equals or field not in (*USUAL_NAMES, WHOLE_CONTEXT):
                known = ", ".join([*USUAL_NAMES, f"{METRIC_PREFIX}NAME", f"{CONTEXT_PREFIX}KEY"])
                raise BadInput(f"--map {pair}: write FIELD=COLUMN, for one of {known}")
        if mapping.setdefault(field, column) != column:
            raise BadInput(f"--map names two columns for {label(field)}")
    return mapping


@dataclass(frozen=True)
class Wanted:
    """The fields that a command reads, and the columns that `--map` names for them."""

    required: Sequence[str]
    optional: Sequence[str]
    mapping: Mapping[str, str]
    unasked: Collection[str] = ()
    """Fields that are read only from an export, or from a column that `--map` names."""
    context: Collection[str] | bool = False
    """The keys of the context that are read, or whether all are."""
    lists_arms: bool = False
    """The rows are arms and not pulls, and every other column is a key of their features."""

    def found_in(self, header: Sequence[str]) -> int:
        """How many of the fields these cells name, which tells a header from a title."""
        return sum(bool(self._candidates(field, header)) for field in self._fields())

    def positions(self, header: Sequence[str]) -> dict[str, int]:
        positions = {}
        for field in [*self._fields(), *self._context_fields(header)]:
            candidates = self._candidates(field, header)
            if len(candidates) > 1:
                names = " or ".join(repr(header[at]) for at in candidates)
                name = label(field)
                raise BadInput(f"{name} could be {names}: choose with --map {name}=COLUMN")
            if candidates:
                positions[field] = candidates[0]
            elif self.mapping.get(field):
                raise BadInput(f"no column {self.mapping[field]!r} among {_listed(header)}")
            elif field in self.required:
                raise BadInput(
                    f"no column for {field} among {_listed(header)}: "
                    f"name it with --map {field}=COLUMN"
                    " (in a file with no header, the columns are 1, 2, 3...)"
                )
        return positions

    def among(self, names: Sequence[str]) -> dict[str, str]:
        """The fields that these names hold, each with its name."""
        found = {field: self._candidates(field, names) for field in self._fields()}
        return {field: names[places[0]] for field, places in found.items() if len(places) == 1}

    def besides(self, supplied: Collection[str]) -> "Wanted":
        """What is still wanted of a file when some fields are `supplied` from elsewhere."""
        required = [field for field in self.required if field not in supplied]
        mapped = [field for field in supplied if field in self.mapping]
        optional = [field for field in self._fields() if field not in [*required, *mapped]]
        return replace(self, required=required, optional=optional)

    def by_number(self, first_row: Sequence[str]) -> bool:
        """Whether the mapping counts columns from 1. A header of 0, 1, 2... is pandas's."""
        numbers = [str(number) for number in range(len(first_row) + 1)]
        if [cell for cell in first_row if cell] == numbers[: sum(map(bool, first_row))]:
            return False
        return all(self.mapping.get(field) in numbers[1:] for field in ("reward", *self.required))

    def _fields(self) -> list[str]:
        return [*self.required, *self.optional]

    def _context_fields(self, header: Sequence[str]) -> list[str]:
        if not self.context:
            return []
        keys = [*map(context_key_of, self.mapping), *self._context_keys(header)]
        wanted = keys if self.context is True else self.context
        kept = [key for key in dict.fromkeys(keys) if key and key in wanted]
        if len(kept) > MOST_CONTEXT_COLUMNS:
            raise BadInput(f"it has more than {MOST_CONTEXT_COLUMNS:,} columns of keys")
        return [WHOLE_CONTEXT, *map(context_field, kept)]

    def _context_keys(self, header: Sequence[str]) -> list[str | None]:
        """The key that each column holds, by its name. A mapped column holds none."""
        names = [name.strip() * (name not in self.mapping.values()) for name in header]
        if not self.lists_arms:
            size = len(CONTEXT_PREFIX)
            return [n[size:] if n[:size].lower() == CONTEXT_PREFIX else None for n in names]
        others = {*self._candidates("arm", header), *self._candidates(WHOLE_CONTEXT, header)}
        keys = [name.removeprefix(f"{ARM_FEATURES}.") for name in names]
        return [None if at in others else key for at, key in enumerate(keys)]

    def _candidates(self, field: str, header: Sequence[str]) -> list[int]:
        if field == WHOLE_CONTEXT and field not in self.mapping:
            whole = ARM_FEATURES if self.lists_arms else WHOLE_CONTEXT
            return [at for at, name in enumerate(header) if name.strip().lower() == whole]
        if (key := context_key_of(field)) is not None and field not in self.mapping:
            return [at for at, own in enumerate(self._context_keys(header)) if own == key]
        if metric_of(field) is not None and field not in self.mapping:
            return [at for at, name in enumerate(header) if name == label(field)]
        is_usual = field in USUAL_NAMES and field not in self.unasked
        if not (is_usual or field in self.mapping or is_export(header)):
            return []
        plain = [_plain(name) for name in header]
        if field in self.mapping:
            column = self.mapping[field]
            exact = [at for at, name in enumerate(header) if name == column]
            alike = [at for at, name in enumerate(plain) if name == _plain(column)]
            return (exact or alike) if column else []
        taken = {_plain(column) for column in self.mapping.values()}
        free = [(at, name) for at, name in enumerate(plain) if name not in taken]
        own = [at for at, name in free if name == field]
        found = own or [at for at, name in free if name in _aliases(field)]
        for last_resort in ("id", "name") if self.lists_arms else ():
            found = found or [at for at, name in free if name == last_resort]
        return found


def is_export(header: Sequence[str]) -> bool:
    return tuple(header[: len(EXPORT_COLUMNS)]) == EXPORT_COLUMNS


def _aliases(field: str) -> list[str]:
    return [_plain(name) for name in USUAL_NAMES.get(field, "").split()]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _listed(header: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in header[:20]) + ", ..." * (len(header) > 20)
