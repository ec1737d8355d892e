"""The record of what was done to each experiment, and when."""

import json
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from upperhand.control.archive import Remains
from upperhand.control.records import Change, ControlRecord
from upperhand.control.state import ControlState
from upperhand.runtime import limits

_LONGEST_DETAIL = 500


def new_change(experiment: str, now: int, action: str, detail: str, by: str) -> Change:
    if len(detail) > _LONGEST_DETAIL:
        detail = detail[: _LONGEST_DETAIL - 3] + "..."
    return Change(experiment, secrets.token_hex(4), now, action, detail, by)


def describe_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """The keys whose values differ, with their new values."""
    return ", ".join(
        f"{key} = {json.dumps(new[key], ensure_ascii=False)}" if key in new else f"{key} unset"
        for key in {**new, **old}
        if old.get(key) != new.get(key)
    )


def recorded_changes(state: ControlState, name: str) -> list[Change]:
    """Oldest first. Those from before an archiving are in the archive."""
    archive = state.archives.get(name)
    earlier = Remains.unpack(archive).changes_of(name) if archive else []
    later = [c for c in state.records_of(name, Change) if replace(c, token="") not in earlier]
    changes = sorted([*earlier, *later], key=lambda change: change.time)
    return changes[-limits.CHANGES_KEPT :]


def changes_of(state: ControlState, name: str) -> list[Change]:
    """Oldest first, from its creation on. It is empty for an experiment that has never run."""
    record = state.record_of(name)
    if not record or not record.windows:
        return []
    created = Change(name, "", record.windows[0][0], "created", "", record.origin)
    return [created, *recorded_changes(state, name)]


def surplus_changes(state: ControlState, records: Sequence[ControlRecord]) -> list[Change]:
    """The oldest changes, which must go to make room for those among these records."""
    surplus = []
    for name in {record.experiment for record in records if isinstance(record, Change)}:
        kept = sorted(state.records_of(name, Change), key=lambda change: change.time)
        surplus += kept[: 1 - limits.CHANGES_KEPT]
    return surplus
