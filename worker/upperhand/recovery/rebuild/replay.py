"""Makes the decisions since the cuts again, through the ledger's own scripts.

It starts a window early, so that feedback for the last decisions before a cut finds them and is
not taken for unmatched. What those decisions add to the counters is taken back as they close.
"""

from collections import Counter
from collections.abc import Callable
from itertools import compress
from typing import Any

import msgspec

from upperhand.config import Config
from upperhand.inputs.decoding import Decoder, Inbox, Pile
from upperhand.log import table_of
from upperhand.log.omissions import Omissions
from upperhand.messages import Impression, Outcome, to_milliseconds
from upperhand.recovery.rebuild.history import History
from upperhand.runtime.clock import milliseconds
from upperhand.selector.admission import admit
from upperhand.selector.checkpoints import STRADDLE, Checkpoint
from upperhand.selector.choosing import Chooser
from upperhand.selector.closing import clock_margin
from upperhand.selector.feedback import feedback_of, take_unprompted, times_of
from upperhand.selector.fences import name_of
from upperhand.selector.output import Draft, parcels_of, parcels_of_entry
from upperhand.selector.rendering import encode
from upperhand.selector.restoring import anonymise, decode_selections, reopen
from upperhand.selector.session import Session
from upperhand.store.batch import Commit, Fence
from upperhand.store.lifecycle import count_open, note_oldest_request
from upperhand.store.records import ARMS, Tally
from upperhand.streaming.publisher import Parcel, Publisher
from upperhand.streaming.reader import Offsets, Reader
from upperhand.streaming.runs import Partition, Record, Run

_BATCH = 5000
_CLAIM_BYTES = 128 * 1024
# Feedback is read and closed in this many steps, so that Redis never holds all of it.
_STEPS = 8
_decode_outcome = msgspec.json.Decoder(Outcome).decode


class Replay:
    def __init__(
        self,
        config: Config,
        session: Session,
        checkpoint: Checkpoint,
        omissions: Omissions,
        history: History,
        kafka: tuple[Reader, Publisher],
    ) -> None:
        self._config, self._session, self._checkpoint = config, session, checkpoint
        self._omissions, self._history = omissions, history
        self._reader, self._publisher = kafka
        self._decoder, self._chooser = Decoder(config), Chooser({})
        windows = {name: live.window for name, live in session.experiments.items()}
        self.cuts = {name: checkpoint.time - STRADDLE - w for name, w in windows.items()}
        self.reopened_from = {name: self.cuts[name] - w for name, w in windows.items()}
        self._read_from = {name: at - checkpoint.lead for name, at in self.reopened_from.items()}
        self._fences: dict[Partition, Fence] = {}
        self._stopped_at: dict[Partition, int] = {}
        """The time of a partition's first record that is left to the service."""

    async def reopen_selections(self, advance: Callable[[int], None]) -> None:
        since, topic = min(self.reopened_from.values(), default=0), self._config.topics.selections
        async for _, records in self._reader.scan_topic(topic, since - clock_margin(self._config)):
            selections = [
                s
                for s in decode_selections(records)
                if s.experiment in self.cuts
                and to_milliseconds(s.time) >= self.reopened_from[s.experiment]
            ]
            await reopen(selections, self._session, self._omissions)
            advance(len(records))

    async def read_input(self, advance: Callable[[int], None]) -> list[str]:
        """Returns the topics whose retention has cut into what was needed."""
        reader, checkpoint = self._reader, self._checkpoint
        now = milliseconds() - clock_margin(self._config)
        partitions = await reader.partitions(self._config.input_topics)
        async with Reader(self._config, committed_only=False) as uncommitted:
            written = await uncommitted.end_offsets(partitions)
        ends, since = await reader.end_offsets(partitions), min(self._read_from.values(), default=0)
        starts, oldest = (
            await reader.offsets_at(partitions, since),
            await reader.start_offsets(partitions),
        )
        cut_short = {key.topic for key in partitions if 0 < oldest[key] == starts[key] < ends[key]}
        self._fences = {key: Fence(min(starts[key], ends[key]), max(since, 0)) for key in ends}

        first = min(self.reopened_from.values(), default=0)
        for step in range(_STEPS + 1) if checkpoint.time else ():
            until = first + (checkpoint.time - first) * step // _STEPS
            offsets = await reader.offsets_at(partitions, until)
            await self._read({key: min(offsets[key], ends[key]) for key in ends}, advance)
            await self._close(dict.fromkeys(partitions, until))
        await self._set_unmatched()

        await self._read(ends, advance)
        # A transaction that is still open may hold anything since the checkpoint.
        times = {key: now if ends[key] >= written[key] else checkpoint.time for key in ends}
        await self._close(times | self._stopped_at)
        fences = {name_of(key): (Fence(), fence) for key, fence in self._fences.items()}
        await self._session.from_kafka.commit(Commit(fences=fences))
        await note_oldest_request(self._session.mirror.store, max(since, 0))
        return sorted(cut_short)

    async def _read(self, ends: Offsets, advance: Callable[[int], None]) -> None:
        starts = {key: fence.offset for key, fence in self._fences.items()}
        async for partition, records in self._reader.scan(starts, ends):
            for first in range(0, len(records), _BATCH):
                if partition not in self._stopped_at:
                    await self._step(partition, records[first : first + _BATCH])
            advance(len(records))
            if len(self._stopped_at) == len(ends):
                break
        for partition in ends.keys() - self._stopped_at.keys():
            fence = self._fences[partition]
            self._fences[partition] = Fence(max(ends[partition], fence.offset), fence.time)

    async def _step(self, partition: Partition, records: list[Record]) -> None:
        session, settled = self._session, self._checkpoint.time
        inbox = await self._decode(partition, records)
        stop = await self._first_unanswered(inbox)
        if records[0].timestamp >= settled and (
            await count_open(session.mirror.store) > 2 * self._config.max_open
        ):
            stop = records[0]
        if stop:
            self._stopped_at[partition] = max(stop.timestamp - clock_margin(self._config), settled)
            records = [record for record in records if record.offset < stop.offset]
            inbox = await self._decode(partition, records)
        if not records:
            return

        now = milliseconds()
        ratings = [rating for rating in take_unprompted(inbox, now) if self._is_new(rating)]
        anonymise(ratings, self._omissions)
        counts = Counter(session.experiments[rating.experiment].number for rating in ratings)
        additions = [(number * ARMS, Tally.OUTCOMES, count) for number, count in counts.items()]
        feedback = feedback_of(inbox, session.experiments, now)
        await session.from_kafka.commit(Commit(feedback=feedback, additions=additions))
        # Output since the checkpoint may have been lost with the outbox.
        recent = {record.offset for record in records if record.timestamp >= settled}
        draft = Draft(rejected=[encode(r) for r in inbox.rejected if r.offset in recent])
        for rating in ratings:
            if to_milliseconds(rating.time) >= settled:
                draft.unprompted.setdefault(rating.experiment, []).append(encode(rating))
        await self._publisher.publish(parcels_of(draft, [], self._config.topics))
        newest = max(self._fences[partition].time, *(record.timestamp for record in records))
        self._fences[partition] = Fence(records[-1].offset + 1, newest)

    async def _decode(self, partition: Partition, records: list[Record]) -> Inbox:
        inbox = self._decoder.decode({partition: Run(0, 0, records)})
        await admit(inbox, self._session.experiments, self._session.mirror)
        pile: Pile[Any]
        for pile in inbox.requests, inbox.impressions, inbox.rewards:
            wanted = list(map(self._is_wanted, pile.messages, pile.records))
            columns: list[list[Any]] = [pile.messages, pile.records, pile.partitions]
            for column in columns:
                column[:] = compress(column, wanted)
        anonymise(inbox.impressions.messages, self._omissions)
        return inbox

    def _is_wanted(self, message: Any, record: Record) -> bool:
        time = record.timestamp
        opens = isinstance(message, Impression) and message.arm is not None
        excluded = opens and self._omissions.excludes(time)
        return time >= self._read_from[message.experiment] and not excluded

    def _is_new(self, outcome: Outcome) -> bool:
        time = to_milliseconds(outcome.time)
        return time >= self.cuts[outcome.experiment] and not self._omissions.excludes(time)

    async def _first_unanswered(self, inbox: Inbox) -> Record | None:
        """Shows the requests to their restored decisions, which take the rest from them."""
        session, requests, now = self._session, inbox.requests, milliseconds()
        if not requests.messages:
            return None
        leads = [max(now - time, 0) for time in times_of(requests.records, now)]
        openings = self._chooser.draft(session.experiments, requests.messages, leads, now)
        for decision in openings.decisions:
            decision.arm = 0  # which opens nothing
        entry = await session.from_kafka.commit(Commit(openings, draft=b"wanted for its result"))
        assert entry is not None
        session.from_kafka.delivered(entry)
        answered, excludes = set(entry.amendments().repeats), self._omissions.excludes
        for place, record in enumerate(requests.records):
            time = record.timestamp
            is_over = time < self._checkpoint.time or excludes(time) or excludes(time + 1000)
            if not (is_over or place in answered):
                return record
        return None

    async def _close(self, times: dict[Partition, int]) -> None:
        ledger, topics = self._session.closing, self._config.topics
        read_through = {name_of(partition): max(time, 0) for partition, time in times.items()}
        await ledger.commit(Commit(read_through=read_through))
        while True:
            claim = await ledger.claim(list(read_through), milliseconds(), _CLAIM_BYTES)
            # Even with nothing to close, since this tells the ledger how far closing has got.
            if entry := await ledger.close(claim):
                for parcel in parcels_of_entry(entry, self._session.mirror.numbered, topics):
                    await self._pass_on(parcel)
                ledger.delivered(entry)
            if not claim.chunks:
                return

    async def _pass_on(self, parcel: Parcel) -> None:
        outcomes = [_decode_outcome(value or b"") for value in parcel.values]
        experiment, new = outcomes[0].experiment, list(map(self._is_new, outcomes))
        if old := [outcome for outcome, is_new in zip(outcomes, new, strict=True) if not is_new]:
            self._history.take_back(experiment, table_of(old))
        values = list(compress(parcel.values, new))
        await self._publisher.publish([Parcel.keyed(parcel.topic, experiment.encode(), values)])

    async def _set_unmatched(self) -> None:
        mirror, counts = self._session.mirror, self._checkpoint.unmatched
        additions = [
            (r.number * ARMS, Tally.UNMATCHED, counts.get(r.name, 0) - r.tally(Tally.UNMATCHED))
            for r in mirror.rosters.values()
        ]
        await mirror.add_once("unmatched", additions)
