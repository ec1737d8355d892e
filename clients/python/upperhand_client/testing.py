"""Clients for your own unit tests. They need no service, and keep all that they are told."""

import itertools
from collections.abc import Mapping, Sequence

from upperhand_client.async_client import AsyncClient
from upperhand_client.base import BaseClient, Call
from upperhand_client.client import Client
from upperhand_client.errors import Refused, Unavailable
from upperhand_client.messages import Message, Name, Report, decode, encode, names_of

Answers = Mapping[str, Name | Sequence[Name]]


class _Fake(BaseClient):
    """Stands in for the service, behind the real client's own code."""

    def __init__(self, answers: Answers) -> None:
        super().__init__()
        self.answers = dict(answers)
        """For each experiment, the arm that it selects, or a list for a slate or a ranking."""
        self.available = True
        """While it is false, `select` and `rank` act as if their deadline had passed."""
        self.requests: list[Message] = []
        self.impressions: list[Message] = []
        self.rewards: list[Message] = []
        self._ids = itertools.count(1)

    def _fresh_id(self) -> str:
        return f"decision-{next(self._ids)}"

    def _answer(self, call: Call) -> Message:
        self.requests.append(request := decode(encode(call.message)))
        if not self.available:
            raise Unavailable("the fake is not available")
        if (experiment := request["experiment"]) not in self.answers:
            raise Refused(f"unknown experiment {experiment!r}")
        listed = names_of(self.answers[experiment])
        eligible = set(names_of(request.get("arms", listed)))
        eligible -= set(names_of(request.get("exclude", ())))
        arms = [arm for arm in listed if arm in eligible][: request.get("count")]
        if call.route == "rank":
            return {"arms": [{"arm": arm, "score": 1 / n} for n, arm in enumerate(arms, 1)]}
        selection = {"experiment": experiment, "id": request["id"]}
        if not arms:
            return selection | {"arm": None, "propensity": None, "reason": "no_eligible_arm"}
        places = [{"arm": arm, "propensity": 1.0} for arm in arms]
        return selection | places[0] | ({"slate": places} if len(listed) > 1 else {})

    def _report(self, report: Report) -> None:
        message = decode(encode(report.message))
        if report.then:
            self._report(report.then)
        elif report.route == "rewards":
            self.rewards.append(message)
        elif report.route == "impressions" or message.pop("shown", False):
            message.pop("time", None)
            self.impressions.append(message)


class FakeClient(_Fake, Client):
    """A `Client` that selects what `answers` says."""

    def _ask(self, call: Call) -> Message:
        return self._answer(call)


class FakeAsyncClient(_Fake, AsyncClient):
    """An `AsyncClient` that selects what `answers` says."""

    async def _ask(self, call: Call) -> Message:
        return self._answer(call)
