"""Turns what a web page reports with a ticket into an impression or a reward."""

import asyncio
from collections import OrderedDict
from collections.abc import Sequence

from upperhand.config import Experiment, Topics
from upperhand.inputs.checks import Unusable, known
from upperhand.ledger.tickets import Claims, read_ticket
from upperhand.messages import Impression, PageEvent, Reward
from upperhand.recovery.supervisor import Supervisor
from upperhand.selector.http_backend import HttpBackend

CLICK_METRIC = "click"
"""Where the reward is not a click, a page's click counts toward the metric of this name."""
_REMEMBERED = 100_000

_Identity = tuple[Claims, str, int | None]


class BadTicket(Exception):
    """The ticket is not one that a selector made."""


class ExpiredTicket(Exception):
    """The window of the ticket's decision has ended."""


class Tracker:
    """Checks the events of web pages, and forwards each one once.

    The messages name no arm and no amount, so no copy of one can open a decision or add to it.
    Copies are held back all the same, since a flood would crowd out the decision's other feedback.
    """

    def __init__(self, topics: Topics, supervisor: Supervisor, backend: HttpBackend) -> None:
        self._topics, self._supervisor, self._backend = topics, supervisor, backend
        self._sent = OrderedDict[_Identity, None]()
        self._sending: dict[_Identity, asyncio.Task[None]] = {}

    async def track(self, events: Sequence[PageEvent]) -> None:
        """Returns once Kafka has them. One event that cannot be used refuses them all."""
        messages = dict([await self._message_for(event) for event in events])
        for identity, message in messages.items():
            if identity not in self._sent and identity not in self._sending:
                self._sending[identity] = asyncio.create_task(self._send(identity, message))
        # Other calls may wait for the same tasks, so this one must not cancel them.
        await asyncio.shield(asyncio.gather(*filter(None, map(self._sending.get, messages))))

    async def _message_for(self, event: PageEvent) -> tuple[_Identity, Impression | Reward]:
        claims = read_ticket(event.ticket, self._supervisor.session.control)
        if claims is None:
            raise BadTicket("the ticket is not one that this service gave out")
        impression = Impression(claims.experiment, claims.id)
        await self._backend.check([impression])
        session = self._supervisor.session
        if session.is_archived(claims.experiment):
            raise ExpiredTicket("the ticket's experiment is archived")
        experiment = known(session.experiments, claims.experiment)
        if session.clock() > claims.opened + experiment.record.window_at(claims.opened):
            raise ExpiredTicket("the window of the ticket's decision has ended")

        position = _position(event, claims, experiment.settings)
        identity = claims, event.event, position
        if event.event == "click":
            metric = _click_metric(experiment.settings)
            return identity, Reward(
                claims.experiment, claims.id, 1, metric=metric, position=position
            )
        impression.positions = position and [position]
        return identity, impression

    async def _send(self, identity: _Identity, message: Impression | Reward) -> None:
        topic = self._topics.rewards if isinstance(message, Reward) else self._topics.impressions
        try:
            await self._backend.forward(topic, [message])
        finally:
            del self._sending[identity]
        self._sent[identity] = None
        if len(self._sent) > _REMEMBERED:
            self._sent.popitem(last=False)


def _position(event: PageEvent, claims: Claims, settings: Experiment) -> int | None:
    if event.position and event.position > claims.positions:
        raise Unusable("malformed", f"the decision's last `position` is {claims.positions}")
    if settings.slate and event.event == "click" and not event.position:
        raise Unusable("malformed", "a click on a slate needs its `position`")
    return event.position if settings.slate else None


def _click_metric(settings: Experiment) -> str | None:
    if settings.reward_type == "click":
        return None
    if (metric := settings.metrics.get(CLICK_METRIC)) and metric.reward_type == "click":
        return CLICK_METRIC
    raise Unusable(
        "bad_reward",
        f"a page cannot report this experiment's reward, which is of the type "
        f"{settings.reward_type}; to count its clicks, add a click metric named `{CLICK_METRIC}`",
    )
