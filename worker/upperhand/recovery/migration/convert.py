"""Copies a ledger of format 1 into a spare, and switches to that.

The old keys stay as they are until the switch, so a migration that is killed simply starts again.
"""

import asyncio
import logging
from collections.abc import Sequence

import numpy as np

from upperhand.control.follower import ControlFollower
from upperhand.control.records import RetrainRequest
from upperhand.control.writer import write_control
from upperhand.inputs.starts import unrecorded_starts
from upperhand.ledger.counters.journal import Tally
from upperhand.ledger.rules import events
from upperhand.ledger.rules.events import NewEvents
from upperhand.ledger.rules.judge import closing_time
from upperhand.ledger.session import Session
from upperhand.ledger.step import commit, warm_up
from upperhand.recovery import spare
from upperhand.recovery.migration import format1
from upperhand.recovery.migration.format1 import Found, OldLedger
from upperhand.recovery.migration.outbox import record_sets_of
from upperhand.recovery.restoring import BATCH_EVENTS
from upperhand.runtime.clock import Clock
from upperhand.runtime.errors import UpperhandError
from upperhand.runtime.user_keys import text_keys
from upperhand.store import lifecycle
from upperhand.store.connection import Store
from upperhand.store.ledger import Fence, Progress
from upperhand.streaming.clients import KafkaClients

log = logging.getLogger(__name__)


async def migrate(
    clients: KafkaClients, store: Store, control: ControlFollower, clock: Clock, is_service: bool
) -> None:
    old = OldLedger(store)
    if not is_service and await old.running_selectors():
        raise UpperhandError(
            "an older release of the service is running, and this command would stop it; upgrade "
            "the service first"
        )
    await asyncio.to_thread(warm_up)
    async with lifecycle.building(store):
        state = await old.state()
        # A rebuild of format 1 that was interrupted has left nothing that Kafka lacks.
        is_whole = "id" in state and state.get("rebuilding") != b"filling"
        if not await lifecycle.has_older_data(store):
            return  # another process has done it
        if not await lifecycle.name_in_use(store):
            log.info("migrating the data in Redis to format %d", lifecycle.FORMAT)
            await old.stop()
            # An older trainer stops at the first record about models that has a newer format.
            # The inputs that the older release was reading go on from their fences.
            starts = unrecorded_starts(clients.config, control.state)
            await write_control(clients, RetrainRequest(""), *starts)
            await control.catch_up()
            if is_whole:
                await _copy(clients, store, control, clock, old)
        await old.delete()


async def _copy(
    clients: KafkaClients, store: Store, control: ControlFollower, clock: Clock, old: OldLedger
) -> None:
    state, rosters = await old.state(), await old.rosters()
    async with clients.publisher() as publisher:
        async for entry in old.outbox():
            await publisher.publish(record_sets_of(entry, rosters, clients.config.topics))

    # Each experiment and arm keeps its number, so the records' numbers stay true.
    catalog = {roster.name: (roster.scale, roster.arms) for roster in rosters.values()}
    closed_before = closing_time(int(state.get("closed", 0))) + ("closed" in state)
    excluded = control.state.excluded_periods
    session = await spare.open_spare(store, control, clock, excluded, catalog, closed_before)
    waiting: list[Found] = []
    async for found in old.open_records():
        waiting += found
        if len(waiting) >= BATCH_EVENTS // 2:
            await _append(session, _events_of(waiting))
            waiting = []
    fences = {
        field.removeprefix("fence:"): (Fence(), Fence.parse(text))
        for field, text in state.items()
        if field.startswith("fence:")
    }
    await _append(session, _events_of(waiting), Progress(fences, await old.read_through()))

    mirror = session.mirror
    for number, was in rosters.items():
        roster, imported = mirror.numbered[number], control.state.imports.get(was.name)
        was.tallies[Tally.IMPORTS] = bool(imported and f"added:{imported.mark}" in state)
        states = {arm: (roster.place(arm), was.place(arm)) for arm in was.states}
        await mirror.catalog.replace_states(roster, states)
        # The judge has counted the open decisions again, and the rest of the totals is final.
        closed = was.totals - roster.totals[: len(was.arms)]
        await spare.add_final_counts(mirror, roster, closed, was.tallies)
        roster.replace_evidence(was.evidence)
    await spare.put_in_use(session, expected="")


async def _append(session: Session, new: NewEvents, progress: Progress | None = None) -> None:
    if output := await commit(session, session.from_kafka, new, progress=progress):
        session.mirror.ledger.delivered(output.entry)
        await session.mirror.ledger.clear_delivered()


def _events_of(found: Sequence[Found]) -> NewEvents:
    selected = [row for row in found if row[3].arm]
    decisions = [record for _, _, _, record in selected]
    ids, users = [id_ for _, id_, _, _ in selected], [user for _, _, user, _ in selected]
    selections = NewEvents.blank(events.PUBLISHED, ids, users)
    selections.details = {
        "arms": [d.only if isinstance(d.only, list) else None for d in decisions],
        "exclude": [d.exclude if isinstance(d.exclude, list) else None for d in decisions],
    }
    columns = {
        "experiment": [number for number, _, _, _ in selected],
        "time": [d.opened for d in decisions],
        "lead": [max(d.lead, 0) for d in decisions],
        "value": [d.propensity for d in decisions],
        "policy": [events.policy_code(d.policy) for d in decisions],
        "affinity": [d.affinity if d.model else 0 for d in decisions],
        "flags": [
            events.PULLED * (d.stage == format1.PULLED)
            | events.HOLDOUT * d.holdout
            | events.LISTED * bool(d.only or d.exclude)
            for d in decisions
        ],
    } | {
        name: [getattr(d, name) for d in decisions]
        for name in ("window", "arm", "eligible", "model")
    }
    for name, column in columns.items():
        selections.events[name] = column
    return NewEvents.joined([selections, _feedback_of(found)])


def _feedback_of(found: Sequence[Found]) -> NewEvents:
    rows = [(n, id_, r.window, event) for n, id_, _, r in found for event in r.events or ()]
    own = [event for _, _, _, event in rows]
    is_reward = [event.named == format1.REWARD for event in own]
    users = [None if event.named == format1.REWARD else event.text or None for event in own]
    feedback = NewEvents.blank(events.IMPRESSION, [id_ for _, id_, _, _ in rows], users)
    columns = {
        "type": np.where(is_reward, events.REWARD, events.IMPRESSION),
        "experiment": [number for number, _, _, _ in rows],
        "window": [window for _, _, window, _ in rows],
        "time": [event.time for event in own],
        "order": [max(event.order, 0) for event in own],
        "arm": [max(event.named, 0) for event in own],
        "value": [event.number for event in own],
        "reward_id": text_keys([e.text if e.named == format1.REWARD else None for e in own]),
    }
    for name, column in columns.items():
        feedback.events[name] = column
    return feedback
