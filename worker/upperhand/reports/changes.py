"""An experiment's settings, and what was done to it when."""

import json
from collections.abc import Sequence

from upperhand.config import Experiment
from upperhand.control.records import Change
from upperhand.messages import to_time
from upperhand.reports.blocks import Block, Note, Phrase, Section, Table

_AUTHORS = {
    "admin": "A person or the API",
    "file": "The configuration file",
    "template": "A template",
}
_LONGEST_VALUE = 300


def changes_section(changes: Sequence[Change]) -> Section:
    rows = [
        (f"{to_time(c.time):%Y-%m-%d %H:%M:%S}", _what(c), _AUTHORS.get(c.by, c.by))
        for c in reversed(changes)
    ]
    table = Table(("When (UTC)", "What", "By"), rows, prose=True)
    listed = [
        {"time": to_time(c.time), "action": c.action, "detail": c.detail, "by": c.by}
        for c in changes
    ]
    return Section("Changes", [table if rows else "It has not run yet."], {"changes": listed})


def settings_section(experiment: Experiment, is_in_file: bool) -> Section:
    own = experiment.model_dump(mode="json", exclude_defaults=True, exclude={"arms"})
    rows = [
        (key, (x if isinstance(x, str) else json.dumps(x, ensure_ascii=False))[:_LONGEST_VALUE])
        for key, x in own.items()
    ]
    where = "Edit the configuration file" if is_in_file else "Use `upperhand experiments set`"
    blocks: list[Block] = [Table(("Key", "Value"), rows, prose=True)]
    return Section("Settings", [*blocks, Note(f"{where} to change them.")])


def _what(change: Change) -> str:
    action = change.action.capitalize()
    if not change.detail:
        return action
    if change.action in ("concluded", "archived"):
        return Phrase(action + " with {}", change.detail)
    if change.action.endswith(" arm"):
        return Phrase(action + " {}", change.detail)
    return f"{action}: {change.detail}"
