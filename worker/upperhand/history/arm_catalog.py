"""Reads a file of arms and their features."""

from collections.abc import Mapping
from pathlib import Path

from upperhand.files import Allowed, open_rows
from upperhand.files.contexts import is_context, read_contexts
from upperhand.files.reader import BAD_ROWS_SHOWN
from upperhand.messages import Context
from upperhand.runtime import limits
from upperhand.runtime.errors import BadInput


def read_arms(path: Path, mapping: Mapping[str, str], known: list[str]) -> dict[str, Context]:
    """Every column but the arm's is a feature. `known` are the experiment's arms."""
    arms: dict[str, Context] = {}
    bad: dict[int, str] = {}
    start = 0
    allowed = Allowed(arms=known)
    with open_rows(
        path, mapping, required=["arm"], optional=[], allowed=allowed, context=True, lists_arms=True
    ) as file:
        for _, batch in file.batches():
            cells = {field: batch[field] for field in batch.column_names if is_context(field)}
            features, faults = read_contexts(cells) if cells else ([None] * len(batch), {})
            for row, (name, own) in enumerate(zip(batch["arm"].to_pylist(), features, strict=True)):
                if arms.setdefault(name, own or {}) != (own or {}):
                    faults[row] = f"an earlier row gives the arm {name[:40]!r} other features"
            if len(arms) > limits.ARMS_IN_EXPERIMENT:
                raise BadInput(f"{path}: it has more than {limits.ARMS_IN_EXPERIMENT:,} arms")
            bad |= {start + row: why for row, why in faults.items()}
            start += len(batch)
        if bad:
            shown = {row: bad[row] for row in sorted(bad)[:BAD_ROWS_SHOWN]}
            raise file.refuse(shown, len(bad), "Nothing was changed.")
    return arms
