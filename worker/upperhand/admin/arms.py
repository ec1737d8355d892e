"""Adds, pauses and resumes the arms of a running service."""

from typing import Literal

from upperhand.config import Config
from upperhand.control.topic import Control, write_control
from upperhand.messages import check_name
from upperhand.recovery.startup import apply_arm_changes, open_ledger
from upperhand.runtime import limits
from upperhand.runtime.errors import BadInput
from upperhand.store.catalog import ArmState
from upperhand.store.connection import Store

Change = Literal["add", "pause", "resume"]


async def change_arm(config: Config, name: str, arm: str, change: Change) -> int:
    """Returns how many arms are in play afterwards."""
    experiment = config.experiment(name)
    check_name(arm, "an arm's name")
    async with Store(config) as store:
        mirror = await open_ledger(config, store)
        roster = mirror.rosters[name]
        number = roster.numbers.get(arm, 0)
        # Where messages bring the arms, one may be paused before its first message comes.
        may_be_new = change == "add" or (change == "pause" and experiment.arms is None)
        if not number and not may_be_new:
            raise BadInput(f"experiment {name!r} has no arm {arm!r}")
        if not number and len(roster.arms) >= limits.ARMS_IN_EXPERIMENT:
            raise BadInput(f"experiment {name!r} already has {limits.ARMS_IN_EXPERIMENT} arms")

        state = roster.states.get(number, ArmState(0))
        if change == "pause":
            state |= ArmState.PAUSED
        else:
            state = (state | ArmState.ADDED if change == "add" else state) & ~ArmState.PAUSED
            listed = experiment.arms is None or arm in {known.name for known in experiment.arms}
            if not listed and ArmState.ADDED not in state:
                raise BadInput(f"arm {arm!r} is no longer in the configuration; use `arms add`")
        # Kafka first: it must hold all that Redis does.
        record: Control = {("arm", name, arm): {"state": state.text}}
        await write_control(config, dict(record))
        with store.reaching():
            await apply_arm_changes(mirror, record)
        return int(roster.statistics(experiment).in_play.sum())
