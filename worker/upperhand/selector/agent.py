"""What the selector does with each fetch."""

import asyncio
import time
from collections.abc import Mapping

from upperhand import metrics
from upperhand.config import Config
from upperhand.ledger.choosing.drafting import Chooser
from upperhand.ledger.experiments.archived import archived_answers
from upperhand.ledger.intake import Intake
from upperhand.ledger.partitions import partition_name
from upperhand.ledger.step import commit
from upperhand.recovery.restoring import BATCH_EVENTS
from upperhand.recovery.supervisor import Supervisor
from upperhand.runtime.errors import Unreachable
from upperhand.runtime.health import health
from upperhand.selector.counting import count_fallbacks, count_inbox
from upperhand.selector.fences import Fences
from upperhand.selector.holding import hold_back_unreadable
from upperhand.selector.input_ends import InputEnds
from upperhand.store.ledger import LedgerChanged, Progress, Stale
from upperhand.streaming.fetch import Fetch
from upperhand.streaming.publisher import Publisher
from upperhand.streaming.reader import Reader
from upperhand.streaming.runs import Partition, Run

# For this many seconds after a recovery, a fence that is behind is part of the same loss.
_SAME_INCIDENT = 30.0


class Agent:
    """Takes each fetch through the ledger, a batch at a time."""

    def __init__(
        self,
        config: Config,
        supervisor: Supervisor,
        chooser: Chooser,
        ends: InputEnds,
        kafka: tuple[Reader, Publisher],
    ) -> None:
        self._config, self._topics, self._supervisor = config, config.topics, supervisor
        self._ends, self._intake = ends, Intake(config, chooser, ends.arrivals)
        self._reader, self._publisher = kafka
        self._fences = Fences(config, supervisor.session, self._reader, ends)
        self.leading = {
            config.topics.requests,
            *(source.topic for source in config.inputs if source.kind == "request"),
        }

    async def step(self, fences: Fences, runs: Mapping[Partition, Run]) -> None:
        """Decode, choose, commit, publish. Returning acknowledges."""
        session, moves = fences.session, fences.moves(runs)
        inbox = await self._intake.decode(session, runs)
        if answers := archived_answers(inbox.archived, session.control.state, self._topics):
            await self._publisher.publish_patiently(answers)
        new, envelope = await self._intake.draft(session, inbox)

        named = {partition_name(partition): move for partition, move in moves.items()}
        progress = Progress(named, self._read_through(runs))
        output = await commit(session, session.from_kafka, new, envelope, progress)
        fences.moved(moves)

        if output:
            if record_sets := output.record_sets(self._topics, session.mirror.numbered):
                await self._publisher.publish_patiently(record_sets)
            session.mirror.ledger.delivered(output.entry)
            count_fallbacks(output.selections)
        count_inbox(inbox)
        if envelope.answered:
            requests = new.events[: envelope.answered]
            oldest = (requests["time"] - requests["lead"]).min()
            metrics.LATENCY.observe((session.clock() - oldest) / 1000)

    async def handle(self, fetch: Fetch) -> None:
        """Takes the fetch through `step` in batches, each record once, whatever Redis does."""
        await hold_back_unreadable(fetch, self._intake.decoder.schemas)
        leading = self.leading
        runs = dict(sorted(fetch.runs.items(), key=lambda item: item[0].topic not in leading))
        while runs:
            if (session := self._supervisor.session) is not self._fences.session:
                self._fences = Fences(self._config, session, self._reader, self._ends)
            try:
                for partition, offset in (await self._align(runs)).items():
                    fetch.seek(partition, offset)
                    del runs[partition]
                batch = _first_records(runs, BATCH_EVENTS)
                await self.step(self._fences, batch)
            except Stale:
                self._fences.forget()
            except LedgerChanged:
                await self._supervisor.renew(session)
            except Unreachable as error:
                health.down("Kafka", str(error), seen_by="agent")
                await asyncio.sleep(0.5)
                # Asking again would never end if a partition is gone, and fetching again finds out.
                for partition, run in runs.items():
                    fetch.seek(partition, run.start)
                self._fences.forget()
                return
            else:
                health.up("Kafka", seen_by="agent")
                _finish(runs, batch)
        metrics.LAST_PROGRESS.set_to_current_time()

    async def _align(self, runs: dict[Partition, Run]) -> dict[Partition, int]:
        seeks, restored = await self._fences.align(runs), self._supervisor.restored_at
        is_new = restored is None or time.monotonic() - restored > _SAME_INCIDENT
        if self._fences.are_behind and is_new:
            raise LedgerChanged
        return seeks

    def _read_through(self, runs: Mapping[Partition, Run]) -> dict[str, int]:
        times = ((key, self._ends.watermarks.passed(key, run)) for key, run in runs.items())
        return {partition_name(partition): time for partition, time in times if time}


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
