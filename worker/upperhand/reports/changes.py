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
    "guardrail": "A guardrail",
}
_ALWAYS_SHOWN = "count_on", "window", "policy"
_LONGEST_VALUE = 300
_UNITS = {"d": 86_400, "h": 3600, "m": 60}


def changes_section(changes: Sequence[Change]) -> Section:
    rows = [
        (f"{to_time(c.time):%Y-%m-%d %H:%M:%S}", _what(c), _AUTHORS.get(c.by, f"The rule {c.by}"))
        for c in reversed(changes)
    ]
    table = Table(("When (UTC)", "What", "By"), rows, prose=True)
    listed = [
        {"time": to_time(c.time), "action": c.action, "detail": c.detail, "by": c.by}
        for c in changes
    ]
    return Section("Changes", [table if rows else "It has not run yet."], {"changes": listed})


def settings_section(experiment: Experiment, is_in_file: bool) -> Section:
    usual = Experiment(count_on=experiment.count_on).model_dump(mode="json")
    rows = [
        (key, _spelled(value, getattr(experiment, key)))
        for key, value in experiment.model_dump(mode="json", exclude={"arms"}).items()
        if key in _ALWAYS_SHOWN or value != usual[key]
    ]
    where = "Edit the configuration file" if is_in_file else "Run 'upperhand experiments set'"
    blocks: list[Block] = [Table(("Key", "Value"), rows, prose=True)]
    return Section("Settings", [*blocks, Note(f"{where} to change them.")])


def _spelled(stored: object, value: object) -> str:
    if not isinstance(stored, str):
        return json.dumps(stored, ensure_ascii=False)[:_LONGEST_VALUE]
    if isinstance(value, float):  # It is a duration, which is stored in seconds.
        whole = (f"{value / size:.0f}{unit}" for unit, size in _UNITS.items() if not value % size)
        return next(whole, stored)
    return stored


def _what(change: Change) -> str:
    action = change.action.capitalize()
    if not change.detail:
        return action
    if change.action in ("concluded", "archived"):
        return Phrase(action + " with {}", change.detail)
    if change.action.endswith(" arm") and change.by != "guardrail":  # That adds its reason.
        return Phrase(action + " {}", change.detail)
    return f"{action}: {change.detail}"
