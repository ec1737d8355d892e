"""Selections for callers that wait. Concurrent calls share one batch."""

import asyncio
import random
from contextlib import suppress
from dataclasses import dataclass, field

from upperhand import metrics
from upperhand.config import Config
from upperhand.ledger.admission import GIVEN_HEADER, admit_requests
from upperhand.ledger.batch import Envelope
from upperhand.ledger.choosing.drafting import Chooser
from upperhand.ledger.experiments.catalog import is_removed
from upperhand.ledger.output import (
    CONCLUDED,
    NO_ARM,
    UNAVAILABLE,
    copies_for_kafka,
    encode,
    selections_of,
)
from upperhand.ledger.rules.events import STICKY, NewEvents
from upperhand.ledger.session import Session
from upperhand.ledger.step import Output, commit
from upperhand.ledger.tickets import add_tickets
from upperhand.ledger.users.erasing import hide_erased
from upperhand.ledger.users.sticky import keep_arms
from upperhand.messages import Place, Request, Selection
from upperhand.recovery.restoring import BATCH_EVENTS
from upperhand.recovery.supervisor import Supervisor
from upperhand.runtime.health import health
from upperhand.selector.counting import count_fallbacks, count_messages
from upperhand.store.ledger import LedgerChanged, LedgerStore, Progress, Stale
from upperhand.streaming.publisher import Publisher, RecordSet

# Past this, while Kafka is away, selections are left to the outbox and not held in memory too.
_MOST_UNPUBLISHED = 100_000
_PUBLISH_EVERY = 0.02


@dataclass(slots=True)
class _Calls:
    """The requests of one batch, and the answers that their callers wait for."""

    session: Session
    requests: list[Request] = field(default_factory=list)
    drafted: tuple[NewEvents, Envelope] | None = None
    has_kept_arms: bool = False
    answers: asyncio.Future[list[bytes]] = field(default_factory=asyncio.Future)


@dataclass(slots=True)
class _Delivery:
    """An entry leaves the outbox once it is both settled and published, in either order."""

    ledger: LedgerStore
    entry: str = ""
    steps_left: int = 2

    def step_done(self) -> None:
        self.steps_left -= 1
        if not self.steps_left:
            self.ledger.delivered(self.entry)


class HttpBatcher:
    """Answers within the deadline. An answer given without the ledger reaches it through Kafka."""

    def __init__(
        self, config: Config, supervisor: Supervisor, chooser: Chooser, publisher: Publisher
    ) -> None:
        self._config, self._topics, self._supervisor = config, config.topics, supervisor
        self._chooser, self._publisher = chooser, publisher
        self._queue: asyncio.Queue[_Calls] = asyncio.Queue()
        self._gathering: _Calls | None = None
        self._unpublished: list[RecordSet] = []
        self._deliveries: list[_Delivery] = []
        self._held = self._unconfirmed = 0
        """The selections in `_unpublished`, and all those since Kafka last confirmed any."""
        self._to_publish = asyncio.Event()

    async def select(self, requests: list[Request]) -> list[bytes]:
        """The selections as JSON."""
        calls = self._gathering
        if calls is None or len(calls.requests) > BATCH_EVENTS:
            calls = self._gathering = _Calls(self._supervisor.session)
            patience = self._config.http.deadline if self._may_use_ledger() else 0
            timer = asyncio.get_running_loop().call_later(patience, self._give_up, calls)
            calls.answers.add_done_callback(lambda _: timer.cancel())
            if patience:
                self._queue.put_nowait(calls)
        first = len(calls.requests)
        calls.requests += requests
        return (await calls.answers)[first : first + len(requests)]

    def _may_use_ledger(self) -> bool:
        """While Kafka is away the outbox only grows, so it is held to the ledger's capacity."""
        capacity = self._supervisor.session.capacity
        is_full = capacity.is_short_of_memory or self._unconfirmed > capacity.max_open
        return health.is_up("Redis") and (not is_full or health.is_up("Kafka"))

    async def commit_forever(self) -> None:
        while True:
            calls = await self._queue.get()
            try:
                with suppress(Stale):  # it has waited for Redis until its decisions were due
                    if not calls.answers.done():
                        await self._commit(calls)
                self._give_up(calls)
            except LedgerChanged:
                self._give_up(calls)
                await self._supervisor.renew(calls.session)
            finally:
                self._queue.task_done()

    async def idle(self) -> None:
        """Waits until every batch that has been gathered is in the ledger, or was given up."""
        await self._queue.join()

    async def _commit(self, calls: _Calls) -> None:
        session = calls.session
        await session.follow_control()
        await session.mirror.freshen("http")
        self._stop_gathering(calls)
        await admit_requests(calls.requests, session)
        if calls.answers.done():
            return
        new, envelope = self._draft(calls)
        await keep_arms(session, new)
        if calls.answers.done():
            return
        calls.has_kept_arms = True
        progress = Progress(due_from=int((new.events["time"] + new.events["window"]).min()))
        delivery = _Delivery(session.mirror.ledger)

        def answer(output: Output) -> None:
            # Kafka must get what callers have got, even if Redis is lost before the settling.
            self._answer(calls, output.selections, output.encoded)
            if self._publish_soon(output.record_sets(self._topics, session.mirror.numbered)):
                self._deliveries.append(delivery)
            delivery.entry = output.entry

        await commit(session, session.from_http, new, envelope, progress, on_judged=answer)
        delivery.step_done()

    def _give_up(self, calls: _Calls) -> None:
        """Unless they have their answers, the callers get the drafts, marked `unavailable`."""
        if calls.answers.done():
            return
        self._stop_gathering(calls)
        (new, envelope), session = self._draft(calls), calls.session
        events, rosters = new.events, session.mirror.numbered
        users = envelope.echoes or new.users
        # Only Redis knows a sticky user's arm, and a guess might show them a second one.
        is_unknown = (events["flags"] & STICKY > 0) & (not calls.has_kept_arms)
        events["arm"][is_unknown] = 0
        slates = new.details.get("slate")
        selections = selections_of(events, events["time"], new.ids, users, slates, rosters)
        for selection, request, unknown in zip(selections, calls.requests, is_unknown, strict=True):
            if selection.reason == NO_ARM and not unknown:
                _offer_a_new_arm(selection, request, session)
            if unknown or (selection.arm and selection.reason != CONCLUDED):
                selection.reason = UNAVAILABLE
        add_tickets(selections, session.control)
        self._answer(calls, selections, list(map(encode, selections)))

        copies = copies_for_kafka(selections, events["experiment"], new.users, new.details, rosters)
        given = [
            copy
            for copy, s in zip(copies, selections, strict=True)
            if s.arm and s.reason == UNAVAILABLE
        ]
        for_the_ledger = RecordSet(
            self._topics.requests, given, headers=[[GIVEN_HEADER]] * len(given)
        )
        self._publish_soon([for_the_ledger, RecordSet(self._topics.selections, copies)])

    def _stop_gathering(self, calls: _Calls) -> None:
        if self._gathering is calls:
            self._gathering = None

    def _draft(self, calls: _Calls) -> tuple[NewEvents, Envelope]:
        if calls.drafted is None:
            session = calls.session
            new = self._chooser.draft(session.experiments, calls.requests, session.clock())
            calls.drafted = new, Envelope(answered=len(new.ids), over_http=True)
            hide_erased(new, session, calls.drafted[1])
        return calls.drafted

    def _answer(self, calls: _Calls, selections: list[Selection], encoded: list[bytes]) -> None:
        if not calls.answers.done():
            calls.answers.set_result(encoded)
            count_fallbacks(selections)
            count_messages(metrics.REQUESTS, calls.requests)

    def _publish_soon(self, record_sets: list[RecordSet]) -> bool:
        count = len(record_sets[-1].values)
        self._unconfirmed += count
        if self._held >= _MOST_UNPUBLISHED:
            return False
        self._unpublished += record_sets
        self._held += count
        self._to_publish.set()
        return True

    async def publish_forever(self) -> None:
        while True:
            await self._to_publish.wait()
            await self.publish()
            await asyncio.sleep(_PUBLISH_EVERY)

    async def publish(self) -> None:
        self._to_publish.clear()
        record_sets, deliveries = self._unpublished, self._deliveries
        self._unpublished, self._deliveries, self._held = [], [], 0
        spread = random.getrandbits(16)  # one partition a topic, so that they share one write
        for record_set in record_sets:
            record_set.spread = spread
        await self._publisher.publish_patiently(record_sets)
        self._unconfirmed = self._held
        for delivery in deliveries:
            delivery.step_done()


def _offer_a_new_arm(selection: Selection, request: Request, session: Session) -> None:
    """Only Redis can number an arm, but one that nobody has seen is as good as any other such."""
    experiment = session.experiments[selection.experiment]
    excluded = set(map(str, request.exclude or ()))
    new = [arm for arm in experiment.unknown(request.arms or ()) if arm not in excluded]
    new = [arm for arm in new if not is_removed(session.control.state, experiment.name, arm)]
    if new and experiment.has_room_for_arms:
        selection.arm, selection.propensity = random.choice(new), 1 / len(new)
        selection.eligible, selection.arms = len(new), new
        if most := experiment.settings.slate:
            arms = random.sample(new, min(request.count or most, most, len(new)))
            selection.arm, selection.slate = arms[0], [Place(arm, 1 / len(new)) for arm in arms]
