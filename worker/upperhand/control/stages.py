"""The records that conclude, reopen and archive an experiment, for people and rules alike."""

from upperhand.control.changes import new_change, surplus_changes
from upperhand.control.follower import ControlFollower
from upperhand.control.records import ControlRecord, ExperimentState, Stage


def stage_records(
    name: str, state: ExperimentState, winner: str | None, now: int, by: str
) -> list[ControlRecord]:
    action = "reopened" if state == "running" else state
    return [Stage(name, state, winner, now), new_change(name, now, action, winner or "", by)]


async def write_changes(control: ControlFollower, *records: ControlRecord) -> None:
    """Writes records with the `Change`s that tell of them. The follower has them afterwards."""
    await control.write(*records, delete=surplus_changes(control.state, records))
