"""The selector, as the HTTP routes use it."""

import asyncio
from collections.abc import Collection, Sequence

import msgspec

from upperhand.inputs.checks import Unusable
from upperhand.ledger.admission import check_message
from upperhand.ledger.experiments.archived import archived_selection
from upperhand.ledger.intake import ERASED_USER
from upperhand.ledger.output import encode
from upperhand.ledger.session import Session
from upperhand.messages import Fallback, Impression, Message, Request, Reward
from upperhand.recovery.supervisor import Supervisor
from upperhand.runtime.errors import Unreachable
from upperhand.runtime.health import health
from upperhand.runtime.user_keys import known_users
from upperhand.selector.counting import count_archived
from upperhand.selector.forwarding import Forwarder
from upperhand.selector.http_batcher import HttpBatcher
from upperhand.store.ledger import LedgerChanged

_CATCH_UP_WITHIN = 2.0


class HttpBackend:
    """Checks messages, answers requests and forwards feedback."""

    def __init__(self, supervisor: Supervisor, batcher: HttpBatcher, forwarder: Forwarder) -> None:
        self._supervisor, self._batcher, self._forwarder = supervisor, batcher, forwarder

    async def check(self, messages: Sequence[Message]) -> None:
        try:
            self._check(messages)
        except Unusable as error:
            if error.cause not in ("unknown_experiment", "unknown_arm", "too_many_experiments"):
                raise
            # It may have been made a moment ago through another selector, or be new.
            await catch_up(self._supervisor.session, {str(m.experiment) for m in messages})
            self._check(messages)

    def _check(self, messages: Sequence[Message]) -> None:
        session = self._supervisor.session
        now = session.clock()
        for place, message in enumerate(messages):
            try:
                if (name := str(message.experiment)) in session.running:
                    check_message(message, session.running, now)
                elif not session.is_archived(name):
                    raise session.creator.refusal(message.experiment)
            except Unusable as error:
                error.place = place
                raise

    async def select(self, requests: list[Request]) -> list[bytes]:
        session = self._supervisor.session
        if session.running.keys() >= {request.experiment for request in requests}:
            return await self._batcher.select(requests)
        archived = {
            place: encode(archived_selection(request, session.control.state, session.clock()))
            for place, request in enumerate(requests)
            if session.is_archived(str(request.experiment))
        }
        count_archived([requests[place] for place in archived])
        live = [request for place, request in enumerate(requests) if place not in archived]
        answers = iter(await self._batcher.select(live) if live else ())
        return [archived.get(place) or next(answers) for place in range(len(requests))]

    def impressions_of(self, fallbacks: Sequence[Fallback]) -> list[Impression]:
        """One that is older than its window would open its decision a second time."""
        experiments, impressions = self._supervisor.session.experiments, []
        for fallback in fallbacks:
            if not (experiment := experiments.get(str(fallback.experiment))):
                continue  # It is archived.
            settings = experiment.settings
            is_pull = fallback.shown or settings.count_on == "selection"
            if is_pull and fallback.age < settings.window:
                impressions.append(msgspec.convert(fallback, Impression, from_attributes=True))
        return impressions

    async def forward(self, topic: str, messages: Sequence[Impression | Reward]) -> None:
        session = self._supervisor.session
        if len(session.control.state.erased):
            users = known_users([message.user for message in messages])
            for message, user, kept in zip(
                messages, users, session.without_erased(users), strict=True
            ):
                if user and not kept:
                    message.user = ERASED_USER if message.id is None else None
                    if isinstance(message, Impression):
                        message.context = None
        await self._forwarder.send(topic, messages)


async def catch_up(session: Session, names: Collection[str] = ()) -> None:
    """While a server is away, messages are checked against what is known."""
    if health.is_up("Kafka") and health.is_up("Redis"):
        catching_up = asyncio.ensure_future(session.catch_up(names))
        # Cancelling it would break the reads that other callers share.
        await asyncio.wait([catching_up], timeout=_CATCH_UP_WITHIN)
        catching_up.add_done_callback(lambda task: task.cancelled() or task.exception())
        if not catching_up.done() or isinstance(catching_up.exception(), LedgerChanged):
            raise Unreachable("cannot tell yet whether the experiment or arm is known")
        catching_up.result()
    elif any(map(session.creator.can_create, names)):
        raise Unreachable("cannot create an experiment while Kafka or Redis is away")
