"""A rebuild from start to end. Until its last step, Redis is marked as unfit for the service."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from upperhand.admin import models
from upperhand.config import Config, Experiment
from upperhand.control.topic import Control, read_control, write_control
from upperhand.log.omissions import read_omissions
from upperhand.recovery.rebuild.history import History
from upperhand.recovery.rebuild.replay import Replay
from upperhand.recovery.startup import apply_arm_changes, check_scales, register
from upperhand.runtime.errors import BadInput
from upperhand.selector.checkpoints import Checkpoint
from upperhand.selector.output import parcels_of_entry
from upperhand.selector.restoring import import_marks
from upperhand.selector.session import Session
from upperhand.store import catalog, lifecycle, outbox
from upperhand.store.connection import Store
from upperhand.store.imports import leave_mark
from upperhand.store.lifecycle import Stage
from upperhand.store.mirror import LedgerChanged, Mirror
from upperhand.store.records import Tally
from upperhand.streaming.clients import KafkaClients
from upperhand.streaming.publisher import Publisher
from upperhand.streaming.reader import Reader
from upperhand.streaming.topics import ensure_topics

Progress = Callable[[str], Callable[[int], None]]
"""Starts a step, given its name; returns what to call with each number of messages read."""
Period = tuple[int, int]

_FOR_EVER = 2**62


@dataclass(frozen=True)
class Rebuilt:
    outcomes: int
    open: int
    models: int
    excluded: Sequence[Period]
    cut_short: list[str]
    """Input topics that may no longer have held all the feedback of the open decisions."""


async def rebuild(
    config: Config,
    exclude: Sequence[Period] = (),
    readmit: bool = False,
    progress: Progress = lambda step: lambda count: None,
) -> Rebuilt:
    """`exclude` adds to the periods left out before, which `readmit` forgets first."""
    async with Store(config) as store, Publisher(config) as publisher, Reader(config) as reader:
        # A wrong prefix or cluster must not cost an intact Redis its data.
        if ("ledger",) not in (control := await read_control(config)):
            raise BadInput(f"Kafka has nothing to rebuild from under the prefix {config.prefix!r}")
        check_scales(config, control)
        await ensure_topics(config)
        if readmit:
            await write_control(config, {key: None for key in control if key[0] == "exclusion"})
        for start, end in exclude:
            await write_control(config, {("exclusion", str(start), str(end)): {}})
        with store.reaching():
            ledger = await _set_aside(config, store, publisher)
            return await _fill(config, store, ledger, (reader, publisher), progress)


async def _set_aside(config: Config, store: Store, publisher: Publisher) -> str:
    """Stops all writers, delivers the outbox and empties the ledger. Returns its new id."""
    ledger = await catalog.ledger_id(store) or ""
    if await lifecycle.stage_of(store) in (Stage.IN_USE, Stage.STOPPED):
        ledger = await lifecycle.rename(store, ledger, Stage.STOPPED) or ""
        # A ledger that has lost some of its keys cannot name what its outbox holds.
        with suppress(LedgerChanged, LookupError):
            rosters = (await Mirror.load(store, rebuilding=True)).numbered
            for name in await outbox.names_before(store, _FOR_EVER):
                if entry := await outbox.read_entry(store, name):
                    await publisher.publish(parcels_of_entry(entry, rosters, config.topics))
    else:
        await asyncio.sleep(1)  # selections that were on their way to Kafka
    return await lifecycle.empty(store, ledger)


async def _fill(
    config: Config, store: Store, ledger: str, kafka: tuple[Reader, Publisher], progress: Progress
) -> Rebuilt:
    reader, control = kafka[0], await read_control(config)
    await register(config, store, control)
    await catalog.register_experiments(store, retired := _retired(config, control))
    mirror = await Mirror.load(store, rebuilding=True)
    if mirror.ledger != ledger:
        raise LedgerChanged
    await apply_arm_changes(mirror, control)

    omissions = await read_omissions(KafkaClients(config))
    session = Session(config, mirror, reader, _FOR_EVER)
    with History.open(config, mirror, omissions) as history:
        replay = Replay(config, session, Checkpoint.of(control), omissions, history, kafka)
        whole = dict.fromkeys(retired, _FOR_EVER)
        await history.read_log(replay.cuts | whole, progress("Reading the log"))
        before = replay.reopened_from | whole
        await history.read_selections(reader, before, progress("Counting selections"))
        await replay.reopen_selections(progress("Opening decisions"))
        cut_short = await replay.read_input(progress("Joining feedback"))
        progress("Adding up")
        await history.add_to_ledger()
    for mark in import_marks(control).values():
        await leave_mark(mirror, mark)
    for writer in session.from_kafka, session.closing:
        await writer.clear_delivered()

    progress("Restoring models")
    serving = await models.restore(KafkaClients(config))
    if not await lifecycle.rename(store, ledger, Stage.IN_USE):
        raise LedgerChanged
    rosters = [live.roster for live in session.experiments.values()]
    outcomes, still_open = (
        sum(r.outcomes for r in rosters),
        sum(r.tally(Tally.OPEN) for r in rosters),
    )
    return Rebuilt(outcomes, still_open, len(serving), omissions.periods, cut_short)


def _retired(config: Config, control: Control) -> dict[str, Experiment]:
    """Experiments that have left the configuration keep their statistics, in case they return."""
    retired = {}
    for key, value in control.items():
        if key[0] == "experiment" and key[1] not in config.experiments:
            kind, low, high = value["scale"]
            retired[key[1]] = Experiment(count_on="impression", reward_type=kind, min=low, max=high)
    return retired
