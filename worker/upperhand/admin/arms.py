"""Adds, pauses and resumes the arms of a running service."""

from typing import Literal

from upperhand.control.follower import read_control
from upperhand.control.records import ArmRecord
from upperhand.control.seeding import find_experiment
from upperhand.control.writer import write_control
from upperhand.ledger.catalog import apply_arm_changes
from upperhand.messages import check_name
from upperhand.recovery.startup import open_for_command
from upperhand.runtime import limits
from upperhand.runtime.errors import BadInput
from upperhand.store.catalog import ArmState
from upperhand.store.connection import Store
from upperhand.streaming.clients import KafkaClients

Change = Literal["add", "pause", "resume"]


async def change_arm(clients: KafkaClients, name: str, arm: str, change: Change) -> int:
    """Returns how many arms are in play afterwards."""
    check_name(arm, "an arm's name")
    control = await read_control(clients)
    experiment = find_experiment(control, clients.config, name)
    async with Store(clients.config) as store:
        mirror = await open_for_command(clients, store)
        roster = mirror.rosters[name]
        number = roster.numbers.get(arm, 0)
        # Where messages bring the arms, one may be paused before its first message comes.
        may_be_new = change == "add" or (change == "pause" and experiment.arms is None)
        if not number and not may_be_new:
            raise BadInput(f"experiment {name!r} has no arm {arm!r}")
        if not number and len(roster.arms) >= limits.ARMS_IN_EXPERIMENT:
            raise BadInput(f"experiment {name!r} already has {limits.ARMS_IN_EXPERIMENT} arms")

        earlier = control.arms.get((name, arm))
        state = ArmState.parse(earlier.state if earlier else "")
        if change == "pause":
            state |= ArmState.PAUSED
        else:
            state = (state | ArmState.ADDED if change == "add" else state) & ~ArmState.PAUSED
            listed = experiment.arms is None or arm in {known.name for known in experiment.arms}
            if not listed and ArmState.ADDED not in state:
                raise BadInput(f"arm {arm!r} is no longer in the configuration; use `arms add`")
        # Kafka first: it must hold all that Redis does.
        record = ArmRecord(name, arm, state.text)
        await write_control(clients, record)
        with store.reaching():
            await apply_arm_changes(mirror, [record])
        return int(roster.statistics(experiment).in_play.sum())
