"""All that the clients and their fakes share. Nothing here waits or touches the network."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, SupportsFloat, Unpack

from upperhand_client.answers import FALLBACK, Decision, Ranking, ScoredArm
from upperhand_client.errors import Unavailable, UpperhandError
from upperhand_client.log import warn
from upperhand_client.messages import (
    Context,
    Message,
    Name,
    RankOptions,
    Report,
    RewardOptions,
    SelectOptions,
    fallback_of,
    finite,
    message_of,
    names_of,
    without_none,
)


class Call(NamedTuple):
    """A message whose answer the caller waits for. It is safe to send twice."""

    route: str
    message: Message
    deadline: float | None
    fallback: tuple[str, ...] = ()


class BaseClient(ABC):
    """Words each call, and reads its answer. The methods for feedback return at once."""

    dropped = 0
    """How many impressions and rewards the client has given up on."""

    def impression(self, decision: Decision, *, positions: Iterable[int] | None = None) -> None:
        """Reports that the decision was shown. A slate's `positions` count from 1."""
        if decision.fallback:
            self._report(_shown(decision.fallback, positions))
        elif decision.is_recorded:
            fields = {"experiment": decision.experiment, "id": decision.id, "positions": positions}
            self._report(Report("impressions", without_none(**fields)))

    def reward(
        self,
        decision: Decision,
        value: SupportsFloat | None = None,
        **options: Unpack[RewardOptions],
    ) -> None:
        """Reports what the decision earned. A click needs no `value`."""
        reward = _reward(decision.experiment, value, options, id=decision.id)
        if decision.fallback:
            # On its own, the reward would go to whatever the service selected too late.
            shown = _shown(decision.fallback, _rewarded_positions(decision, options))
            self._report(shown._replace(then=reward))
        elif decision.is_recorded:
            self._report(reward)

    def reward_user(
        self,
        experiment: str,
        user: Name,
        value: SupportsFloat | None = None,
        **options: Unpack[RewardOptions],
    ) -> None:
        """Rewards the user's latest decision, in an experiment with `rewards_by = "user"`."""
        self._report(_reward(experiment, value, options, user=user))

    def rating(self, experiment: str, user: Name, arm: Name, value: SupportsFloat) -> None:
        """Reports a rating that followed no decision."""
        message = {"experiment": experiment, "user": user, "arm": arm, "reward": finite(value)}
        self._report(Report("rewards", message, is_repeatable=False))

    def record(
        self,
        experiment: str,
        arm: Name | Sequence[Name],
        *,
        user: Name | None = None,
        context: Context | None = None,
        propensity: float | None = None,
        id: Name | None = None,
    ) -> Decision:
        """Reports that an arm or a slate of your own choosing was shown."""
        arms, id = names_of(arm), self._fresh_id() if id is None else str(id)
        details = {"user": user, "context": context, "propensity": propensity}
        self._report(_shown(fallback_of(arms, experiment=experiment, id=id, **details), None))
        return Decision(experiment, id, arms[0], arms)

    @abstractmethod
    def _report(self, report: Report) -> None: ...

    def _count_dropped(self, count: int) -> None:
        self.dropped += count

    def _fresh_id(self) -> str:
        return str(uuid.uuid4())

    def _select_call(self, experiment: str, options: SelectOptions) -> Call:
        request = message_of(options, SelectOptions, experiment=experiment)
        request["id"] = str(request["id"]) if "id" in request else self._fresh_id()
        fallback = names_of(request.pop("fallback", request.get("default", ())))
        deadline = request.pop("deadline", None)
        return Call("select", request, deadline, fallback[: request.get("count")])

    def _decision(self, call: Call, selection: Message) -> Decision:
        arm, places = selection["arm"], selection.get("slate") or [selection]
        if arm is None and selection.get("reason") == "unavailable":
            raise Unavailable("the service cannot look up the user's arm just now")
        arms = call.fallback if arm is None else tuple(place["arm"] for place in places)
        return Decision(
            selection["experiment"],
            selection["id"],
            arms[0] if arms else None,
            arms,
            selection.get("reason"),
            selection.get("ticket"),
            selection,
        )

    def _fall_back(self, call: Call, error: UpperhandError) -> Decision:
        """The decision keeps the request's id, so that it replaces a selection that came late."""
        request, arms = call.message, call.fallback
        if not arms:
            raise error
        warn("showing a fallback", error)
        kept = {name: request.get(name) for name in ("experiment", "id", "user", "context")}
        fallback = fallback_of(arms, **kept)
        self._report(Report("fallbacks", fallback))
        experiment, id = request["experiment"], request["id"]
        return Decision(
            experiment, id, arms[0], arms, FALLBACK, error=str(error), fallback=fallback
        )

    def _rank_call(self, experiment: str, options: RankOptions) -> Call:
        query = message_of(options, RankOptions, experiment=experiment)
        return Call("rank", query, query.pop("deadline", None))

    def _ranking(self, answer: Message) -> Ranking:
        arms = [ScoredArm(entry["arm"], entry["score"]) for entry in answer["arms"]]
        return Ranking(arms, answer.get("model"), answer.get("known_user", False))


def _shown(fallback: Any, positions: Iterable[int] | None) -> Report:
    return Report("fallbacks", without_none(**fallback, shown=True, positions=positions))


def _reward(
    experiment: str, value: SupportsFloat | None, options: RewardOptions, **owner: Name
) -> Report:
    fields = {"experiment": experiment, **owner, "reward": finite(value)}
    return Report("rewards", message_of(options, RewardOptions, **fields))


def _rewarded_positions(decision: Decision, options: RewardOptions) -> list[int] | None:
    """A reward shows only that its own place was seen."""
    if position := options.get("position"):
        return [position]
    arm = str(options.get("arm"))
    return [decision.slate.index(arm) + 1] if arm in decision.slate else None
