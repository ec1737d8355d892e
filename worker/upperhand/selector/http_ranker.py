"""Rankings for callers that wait. They are worked out in a thread, so selections go on."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from upperhand.inputs.checks import Unusable, known
from upperhand.inputs.features import read_context
from upperhand.ledger.choosing.ranking import live_ranker, warm_up
from upperhand.ledger.experiments.served import ServedExperiment, ServedModel
from upperhand.ledger.session import Session
from upperhand.messages import Ranking, RankRequest
from upperhand.ranking.ranker import Ranker
from upperhand.recovery.supervisor import Supervisor
from upperhand.runtime.health import health
from upperhand.runtime.user_keys import known_users
from upperhand.selector.http_backend import catch_up
from upperhand.store.ledger import LedgerChanged

# The means of a large experiment are read less often, as its arms and this many a second allow.
_ARMS_A_SECOND = 20_000


class _Kept(NamedTuple):
    """A ranker, what it was made from, and the timer that drops it."""

    ranker: Ranker
    source: tuple[ServedExperiment, int, ServedModel | None]
    expiry: asyncio.TimerHandle


class HttpRanker:
    """Answers from the selector's memory, records nothing, and goes on while a server is away."""

    def __init__(
        self, supervisor: Supervisor, models: Mapping[str, ServedModel], deadline: float
    ) -> None:
        self._supervisor, self._models, self._deadline = supervisor, models, deadline
        self._thread = ThreadPoolExecutor(1, "rank")
        self._kept: dict[str, _Kept] = {}
        self._is_warm = False
        self._freshening: asyncio.Task[None] | None = None

    async def rank(self, request: RankRequest) -> Ranking:
        """Raises `Unusable` for an unknown experiment or a bad context."""
        loop = asyncio.get_running_loop()
        if not self._is_warm:
            await loop.run_in_executor(self._thread, warm_up)
            self._is_warm = True
        await self._freshen()
        session = self._supervisor.session
        if session.control.state.stage_of(name := str(request.experiment)).state == "archived":
            raise Unusable("unknown_experiment", f"experiment {name!r} is archived")
        if name not in session.running:
            await catch_up(session)
        experiment = known(session.running, request.experiment)
        context = read_context(request.context, experiment.settings.context)
        ranker = self._ranker(experiment)
        [user] = session.without_erased(known_users([request.user]))
        arguments = user, request.count, request.arms, request.exclude or (), context
        return await loop.run_in_executor(self._thread, ranker.rank, *arguments)

    def _ranker(self, experiment: ServedExperiment) -> Ranker:
        name, roster = experiment.name, experiment.roster
        served, kept = self._models.get(name), self._kept.get(name)
        source = experiment, roster.edition, served
        if kept is None or kept.source != source:
            if kept:
                kept.expiry.cancel()
            lifetime = len(roster.arms) / _ARMS_A_SECOND
            ranker = live_ranker(experiment, served)
            expiry = asyncio.get_running_loop().call_later(lifetime, self._kept.pop, name)
            kept = self._kept[name] = _Kept(ranker, source, expiry)
        return kept.ranker

    async def _freshen(self) -> None:
        """So that an arm that was just paused is left out. All callers share one read."""
        if self._freshening is None or self._freshening.done():
            self._freshening = asyncio.create_task(_read_changes(self._supervisor.session))
        if health.is_up("Redis"):
            await asyncio.wait([self._freshening], timeout=self._deadline)


async def _read_changes(session: Session) -> None:
    with suppress(LedgerChanged):  # The selector's chores see it too, and renew the session.
        await session.follow_control()
        await session.mirror.freshen("http")
