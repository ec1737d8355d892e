"""Selections for callers that wait: concurrent calls share one commit to the ledger."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field

from upperhand.config import Config
from upperhand.messages import Request
from upperhand.runtime.clock import milliseconds
from upperhand.runtime.health import health
from upperhand.runtime.sequences import picked
from upperhand.selector.admission import admit_requests
from upperhand.selector.agent import BATCH_EVENTS, count_fallbacks
from upperhand.selector.choosing import Chooser
from upperhand.selector.output import Draft
from upperhand.selector.recovery import Keeper
from upperhand.selector.rendering import Answers, answers_of
from upperhand.selector.session import Session
from upperhand.store.batch import Commit, Openings
from upperhand.store.ledger import Ledger
from upperhand.store.mirror import LedgerChanged
from upperhand.store.outbox import Entry
from upperhand.streaming.publisher import Parcel, Publisher

# Past this, while Kafka is away, selections are left to the outbox and not held in memory too.
_MOST_UNPUBLISHED = 100_000
_PUBLISH_EVERY = 0.02


@dataclass(slots=True)
class _Gathering:
    session: Session
    requests: list[Request] = field(default_factory=list)
    openings: Openings | None = None
    answers: asyncio.Future[list[bytes]] = field(default_factory=asyncio.Future)


class Direct:
    def __init__(
        self, config: Config, keeper: Keeper, chooser: Chooser, publisher: Publisher
    ) -> None:
        self._config, self._keeper = config, keeper
        self._chooser, self._publisher = chooser, publisher
        self._queue: asyncio.Queue[_Gathering] = asyncio.Queue()
        self._gathering: _Gathering | None = None
        self._unpublished: list[bytes] = []
        self._entries: list[tuple[Entry, Session]] = []
        self._to_publish = asyncio.Event()

    async def select(self, requests: list[Request]) -> list[bytes]:
        """The selections as JSON. Answers within the deadline, without the ledger if it must."""
        gathering = self._gathering
        if gathering is None or len(gathering.requests) > BATCH_EVENTS:
            gathering = self._gathering = _Gathering(self._keeper.session)
            patience = self._config.http.deadline if health.is_up("Redis") else 0
            timer = asyncio.get_running_loop().call_later(patience, self._give_up, gathering)
            gathering.answers.add_done_callback(lambda _: timer.cancel())
            if patience:
                self._queue.put_nowait(gathering)
        first = len(gathering.requests)
        gathering.requests += requests
        return (await gathering.answers)[first : first + len(requests)]

    async def commit_forever(self) -> None:
        while True:
            gathering = await self._queue.get()
            if not gathering.answers.done():
                try:
                    await self._commit(gathering, gathering.session.from_http)
                except LedgerChanged:
                    self._give_up(gathering)
                    await self._keeper.renew(gathering.session)

    async def _commit(self, gathering: _Gathering, ledger: Ledger) -> None:
        session = gathering.session
        await session.freshen("http")
        self._stop_gathering(gathering)
        await admit_requests(gathering.requests, session.experiments, session.mirror)
        openings = self._draft(gathering)
        draft = Draft.of(openings, over_http=True)
        entry = await ledger.commit(Commit(openings, draft=draft.packed))
        if entry is None:  # the first reply was lost, and another selector has published it
            self._give_up(gathering)
            return
        amendments, rosters = entry.amendments(), session.mirror.numbered
        selections = self._answer(gathering, answers_of(openings, amendments, rosters))
        if any(decision.only or decision.exclude for decision in openings.decisions):
            selections = answers_of(openings, amendments, rosters, with_lists=True).encoded()
        self._publish_soon(selections, (entry, session))

    def _give_up(self, gathering: _Gathering) -> None:
        """A commit that lands after all holds these same arms, so feedback is credited rightly."""
        if gathering.answers.done():
            return
        self._stop_gathering(gathering)
        in_flight = gathering.openings is not None
        answers = answers_of(self._draft(gathering), None, gathering.session.mirror.numbered)
        selections = self._answer(gathering, answers)
        if not in_flight:
            self._publish_soon(selections, None)

    def _stop_gathering(self, gathering: _Gathering) -> None:
        if self._gathering is gathering:
            self._gathering = None

    def _draft(self, gathering: _Gathering) -> Openings:
        if gathering.openings is None:
            requests, experiments = gathering.requests, gathering.session.experiments
            leads = [0] * len(requests)
            gathering.openings = self._chooser.draft(experiments, requests, leads, milliseconds())
        return gathering.openings

    def _answer(self, gathering: _Gathering, answers: Answers) -> list[bytes]:
        selections = answers.encoded()
        if not gathering.answers.done():
            gathering.answers.set_result(selections)
            count_fallbacks(answers)
            for name, count in Counter(picked(answers.experiments, answers.kinds)).items():
                gathering.session.experiments[name].requests.inc(count)
        return selections

    def _publish_soon(self, selections: list[bytes], entry: tuple[Entry, Session] | None) -> None:
        if len(self._unpublished) < _MOST_UNPUBLISHED:
            self._unpublished += selections
            self._entries += [entry] if entry else []
            self._to_publish.set()

    async def publish_forever(self) -> None:
        while True:
            await self._to_publish.wait()
            await self.publish()
            await asyncio.sleep(_PUBLISH_EVERY)

    async def publish(self) -> None:
        self._to_publish.clear()
        selections, entries = self._unpublished, self._entries
        self._unpublished, self._entries = [], []
        await self._publisher.publish_patiently(
            [Parcel(self._config.topics.selections, selections)]
        )
        for entry, session in entries:
            # The closing writer makes a call soon even when no more requests come.
            session.closing.delivered(entry)
