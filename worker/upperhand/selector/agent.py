"""What the selector does with each fetch."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping

from upperhand import metrics
from upperhand.config import Config
from upperhand.inputs.decoding import Decoder
from upperhand.messages import Outcome
from upperhand.runtime.clock import milliseconds
from upperhand.runtime.errors import Unreachable
from upperhand.runtime.health import health
from upperhand.selector.admission import admit
from upperhand.selector.choosing import Chooser
from upperhand.selector.feedback import count_messages, feedback_of, take_unprompted, times_of
from upperhand.selector.fences import name_of
from upperhand.selector.output import draft_of, parcels_of
from upperhand.selector.recovery import Keeper
from upperhand.selector.rendering import Answers, answers_of
from upperhand.selector.session import Session
from upperhand.selector.watermarks import Watermarks
from upperhand.store.batch import Commit
from upperhand.store.mirror import LedgerChanged, Stale
from upperhand.store.records import ARMS, Tally
from upperhand.streaming.fetch import Fetch
from upperhand.streaming.publisher import Publisher
from upperhand.streaming.runs import Partition, Run

# Redis does nothing else while it commits a batch.
BATCH_EVENTS = 4000
_SAME_INCIDENT = 30.0


class Agent:
    def __init__(
        self,
        config: Config,
        keeper: Keeper,
        chooser: Chooser,
        publisher: Publisher,
        watermarks: Watermarks,
    ) -> None:
        self._topics, self._decoder = config.topics, Decoder(config)
        self._keeper, self._chooser = keeper, chooser
        self._publisher, self._watermarks = publisher, watermarks
        self.leading = {
            config.topics.requests,
            *(source.topic for source in config.inputs if source.kind == "request"),
        }

    async def step(self, session: Session, runs: Mapping[Partition, Run]) -> None:
        """Decode, choose, commit, publish. Returning acknowledges."""
        experiments, ledger = session.experiments, session.from_kafka
        inbox = self._decoder.decode(runs)
        await admit(inbox, experiments, session.mirror)
        if inbox.requests.messages:
            await session.freshen("agent")

        now = milliseconds()
        leads = [now - at if at < now else 0 for at in times_of(inbox.requests.records, now)]
        openings = self._chooser.draft(experiments, inbox.requests.messages, leads, now)
        unprompted = take_unprompted(inbox, now)
        draft, moves = draft_of(inbox, openings, unprompted), session.fences.moves(runs)

        entry = await ledger.commit(
            Commit(
                openings,
                feedback_of(inbox, experiments, now),
                draft.packed,
                fences={name_of(partition): move for partition, move in moves.items()},
                read_through=self._read_through(runs),
                additions=_tally(unprompted, session),
            )
        )
        session.fences.moved(moves)

        if entry:
            answers = answers_of(openings, entry.amendments(), session.mirror.numbered)
            parcels = parcels_of(draft, answers.encoded(), self._topics)
            await self._publisher.publish_patiently(parcels)
            ledger.delivered(entry)
            count_fallbacks(answers)
        count_messages(inbox, unprompted, experiments)
        if leads:
            metrics.LATENCY.observe((milliseconds() - now + max(leads)) / 1000)

    async def handle(self, fetch: Fetch) -> None:
        """Takes the fetch through `step` in batches, each record once, whatever Redis does."""
        leading = self.leading
        runs = dict(sorted(fetch.runs.items(), key=lambda item: item[0].topic not in leading))
        while runs:
            session = self._keeper.session
            try:
                for partition, offset in (await self._align(session, runs)).items():
                    fetch.seek(partition, offset)
                    del runs[partition]
                batch = _first_records(runs, BATCH_EVENTS)
                await self.step(session, batch)
            except Stale:
                session.fences.forget()
            except LedgerChanged:
                await self._keeper.renew(session)
            else:
                _finish(runs, batch)
        metrics.LAST_PROGRESS.set_to_current_time()

    async def _align(self, session: Session, runs: dict[Partition, Run]) -> dict[Partition, int]:
        try:
            missed = await session.fences.align(runs)
        except Unreachable as error:
            health.down("Kafka", str(error), seen_by="fences")
            await asyncio.sleep(0.5)
            # Asking again would never end if a partition is gone, and fetching again finds out.
            return {partition: run.start for partition, run in runs.items()}
        health.up("Kafka", seen_by="fences")
        restored = session.restored_at
        went_back = any(session.fences.is_behind(key, runs[key]) for key in missed)
        if went_back and (restored is None or time.monotonic() - restored > _SAME_INCIDENT):
            raise LedgerChanged
        return missed

    def _read_through(self, runs: Mapping[Partition, Run]) -> dict[str, int]:
        times = ((key, self._watermarks.passed(key, run)) for key, run in runs.items())
        return {name_of(partition): time for partition, time in times if time}


def count_fallbacks(answers: Answers) -> None:
    for labels, count in Counter(answers.reasons()).items():
        metrics.FALLBACKS.labels(*labels).inc(count)


def _tally(unprompted: list[Outcome], session: Session) -> list[tuple[int, int, float]]:
    counts = Counter(session.experiments[outcome.experiment].number for outcome in unprompted)
    return [(number * ARMS, Tally.OUTCOMES, count) for number, count in counts.items()]


def _first_records(runs: Mapping[Partition, Run], most: int) -> dict[Partition, Run]:
    batch = {}
    for partition, run in runs.items():
        if most > 0:
            batch[partition] = run.head(most)
            most -= len(run.records)
    return batch


def _finish(runs: dict[Partition, Run], batch: Mapping[Partition, Run]) -> None:
    count = 0
    for partition, done in batch.items():
        count += len(done.records)
        if done is runs[partition]:
            del runs[partition]
        else:
            runs[partition] = runs[partition].tail(len(done.records))
    if count:
        metrics.BATCH_EVENTS.observe(count)
