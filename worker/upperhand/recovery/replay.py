"""Makes the decisions since a checkpoint again in a spare ledger, through the usual batch step.

It starts three windows early. Feedback for the last decisions that the checkpoint covers then finds
them, and is not taken for unmatched or for a later use of the id. Those decisions are not counted.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import numpy as np

from upperhand.inputs.arrivals import Arrivals
from upperhand.inputs.decoding import Pile
from upperhand.ledger.choosing.drafting import Chooser
from upperhand.ledger.closing import close_due
from upperhand.ledger.experiments.archived import archived_answers
from upperhand.ledger.intake import Intake
from upperhand.ledger.partitions import closing_margin, partition_name
from upperhand.ledger.rules.events import NewEvents
from upperhand.ledger.rules.judge import CLOSING_STEP
from upperhand.ledger.selections import decode_selections
from upperhand.ledger.session import Session
from upperhand.ledger.step import commit
from upperhand.ledger.users.matching import match_waiting
from upperhand.messages import to_milliseconds
from upperhand.recovery.checkpoints import FinalCounts, recall_sightings
from upperhand.recovery.restoring import BATCH_EVENTS, reopen
from upperhand.store.ledger import Fence, Progress
from upperhand.streaming.clients import KafkaClients
from upperhand.streaming.publisher import Publisher
from upperhand.streaming.reader import Offsets, Reader
from upperhand.streaming.runs import Partition, Record, Run

_CLAIM_BYTES = 128 * 1024


class Replay:
    """`after_batch` is told the number of records read."""

    def __init__(
        self,
        clients: KafkaClients,
        session: Session,
        counts: Mapping[str, FinalCounts],
        kafka: tuple[Reader, Publisher],
        after_batch: Callable[[int], Awaitable[None]],
    ) -> None:
        self._config, self._session, self._after_batch = clients.config, session, after_batch
        self._reader, self._publisher = kafka
        self.arrivals = Arrivals(session.clock)
        recall_sightings(session.control.state.checkpoint, self.arrivals)
        self._intake = Intake(clients.config, Chooser({}), self.arrivals)
        self._opened_from, self._read_from = {}, {}
        # An experiment that has started since the counts were taken is replayed whole.
        for name in counts.keys() & session.experiments.keys():
            experiment, time = session.experiments[name], counts[name].time
            opened = time - 3 * (experiment.longest_window_since(time) + CLOSING_STEP)
            self._opened_from[name], self._read_from[name] = opened, opened - counts[name].lead
            if experiment.settings.rewards_by == "user":
                # Any decision since an open one was asked for may have taken an order from it.
                self._opened_from[name] = self._read_from[name]
        self._selections: Offsets = {}
        self.positions: Offsets = {}
        self.partitions: list[Partition] = []
        self.newest_selection = 0

    async def start(self) -> list[str]:
        """Returns the topics whose retention has cut into what is needed."""
        reader, topics = self._reader, self._config.input_topics
        self.partitions = await reader.partitions(topics)
        self.arrivals.note_topics(await reader.topic_ids(topics))
        since = min(self._opened_from.values(), default=0) - closing_margin(self._session)
        selections = await reader.partitions([self._config.topics.selections])
        self._selections = await reader.offsets_at(selections, since)
        self.positions = await self.offsets_at(min(self._read_from.values(), default=0))
        oldest, ends = await reader.start_offsets(self.partitions), await self.ends()
        return sorted(
            {p.topic for p, at in self.positions.items() if 0 < oldest[p] == at < ends[p]}
        )

    async def ends(self) -> Offsets:
        return await self._reader.end_offsets(self.partitions)

    async def offsets_at(self, time: int) -> Offsets:
        """Producers' stamps may be anything, so sightings are used where there are some."""
        offsets, ends = await self._reader.offsets_at(self.partitions, time), await self.ends()
        oldest = await self._reader.start_offsets(self.partitions)
        for partition in self.arrivals.sightings().keys() & offsets.keys():
            sighted = self.arrivals.offset_before(partition, time) or 0
            offsets[partition] = max(
                sighted if sighted <= ends[partition] else 0, oldest[partition]
            )
        return offsets

    async def reopen_selections(self) -> None:
        """Those that were published since the last call."""
        ends = await self._reader.end_offsets(self._selections)
        await self._session.catch_up()
        async for _, records in self._reader.scan(self._selections, ends):
            selections, opened_from = [], self._opened_from
            for selection in decode_selections(records):
                opened = to_milliseconds(selection.time)
                if selection.experiment in self._session.experiments:
                    self.newest_selection = max(self.newest_selection, opened)
                    selections += [selection] * (opened >= opened_from.get(selection.experiment, 0))
            await reopen(selections, self._session)
            await self._after_batch(len(records))
        self._selections = ends

    async def read_input(self, ends: Offsets, *, answering: bool) -> None:
        """Unless `answering`, a request only adds its time and its lists to its decision."""
        async for partition, records in self._reader.scan(self.positions, ends):
            for first in range(0, len(records), BATCH_EVENTS):
                await self._step(partition, records[first : first + BATCH_EVENTS], answering)
        self.positions = {key: max(at, ends[key]) for key, at in self.positions.items()}

    async def _step(self, partition: Partition, records: list[Record], answering: bool) -> None:
        session, run = self._session, Run(records[0].offset, records[-1].offset + 1, records)
        await self._intake.decoder.fetch_schemas({partition: run})
        inbox = await self._intake.decode(session, {partition: run})
        if answering and inbox.archived.messages:
            control, topics = session.control.state, self._config.topics
            await self._publisher.publish(archived_answers(inbox.archived, control, topics))
        pile: Pile[Any]
        for pile in inbox.requests, inbox.impressions, inbox.rewards:
            read_from = np.array([self._read_from.get(str(m.experiment), 0) for m in pile.messages])
            pile.keep((self.arrivals.times_of(pile.records, pile.partitions) >= read_from).tolist())
        new, envelope = await self._intake.draft(session, inbox, answering)
        if output := await commit(session, session.from_kafka, new, envelope):
            record_sets = output.record_sets(self._config.topics, session.mirror.numbered)
            await self._publisher.publish(record_sets)
            session.mirror.ledger.delivered(output.entry)
        await self._after_batch(len(records))

    async def match(self, read_through: Mapping[str, int]) -> None:
        """Matches the rewards by user up to these times, and closes nothing."""
        ledger, names = self._session.mirror.ledger, list(map(partition_name, self.partitions))
        await self._commit(Progress(read_through=read_through))
        while (claim := await ledger.waiting(names, self._session.clock(), _CLAIM_BYTES)).waiting:
            await match_waiting(self._session, claim)

    async def close(self, read_through: Mapping[str, int], before: int) -> None:
        session, names = self._session, list(map(partition_name, self.partitions))
        await self._commit(Progress(read_through=read_through))
        while closed := await close_due(session, names, before, _CLAIM_BYTES):
            await self._publisher.publish(closed.record_sets(self._config.topics))
            session.mirror.ledger.delivered(closed.entry)
            await self._after_batch(0)

    async def set_fences(self, fences: Mapping[str, Fence]) -> None:
        await self._commit(Progress({name: (Fence(), fence) for name, fence in fences.items()}))

    async def _commit(self, progress: Progress) -> None:
        await commit(self._session, self._session.from_kafka, NewEvents.joined([]), None, progress)
