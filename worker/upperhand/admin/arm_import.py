"""Adds the arms of a file to an experiment, with their features."""

import asyncio
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from upperhand.admin.experiments import find
from upperhand.admin.service import BY_HAND, connect
from upperhand.control.changes import new_change
from upperhand.control.records import ArmRecord, RetrainRequest
from upperhand.control.seeding import check_not_archived
from upperhand.control.stages import write_changes
from upperhand.history.arm_catalog import read_arms
from upperhand.ledger.experiments.catalog import apply_arm_changes
from upperhand.runtime import limits
from upperhand.runtime.errors import Conflict
from upperhand.store.catalog import ArmState
from upperhand.streaming.clients import KafkaClients


@dataclass(frozen=True)
class ImportedArms:
    """What an import did with a file's arms."""

    arms: int
    added: int
    changed: int
    """Arms that were there already, and now have other features."""
    features: list[str]


async def import_arms(
    clients: KafkaClients, name: str, path: Path, mapping: Mapping[str, str]
) -> ImportedArms:
    """An arm that is paused or removed stays so, and arms that the file lacks are left alone."""
    async with connect(clients, name) as service:
        _, experiment = await find(service, name, for_change=True)
        check_not_archived(control := service.control.state, name)
        roster = service.mirror.rosters[name]
        arms = await asyncio.to_thread(read_arms, path, mapping, list(roster.numbers))
        if len(arms.keys() | roster.numbers.keys()) > limits.ARMS_IN_EXPERIMENT:
            raise Conflict(f"{name!r} would have more than {limits.ARMS_IN_EXPERIMENT:,} arms")

        await service.control.catch_up()
        listed = {arm.name for arm in experiment.arms or ()}
        records, added = [], 0
        for arm, features in arms.items():
            earlier = control.get(ArmRecord, name, arm) or ArmRecord(name, arm, "")
            state = ArmState.parse(earlier.state)
            exists = arm in (roster.numbers if experiment.arms is None else listed)
            is_new = not (exists or state & (ArmState.ADDED | ArmState.REMOVED))
            record = replace(earlier, state=(state | ArmState.ADDED).text) if is_new else earlier
            if features or record.features:
                record = replace(record, features=features)
            if record != earlier:
                records.append(record)
                added += is_new
        if records:
            now = service.clock()
            change = new_change(name, now, "imported arms", f"{len(records):,} arms", BY_HAND)
            retrain = RetrainRequest(name, secrets.token_hex(8), now)
            await write_changes(service.control, *records, change, retrain)
            with service.mirror.store.reaching():
                await apply_arm_changes(service.mirror, records)
    keys = sorted({key for features in arms.values() for key in features})
    return ImportedArms(len(arms), added, len(records) - added, keys)
