"""Checks decoded messages against the experiments, and registers the arms that they bring."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from operator import attrgetter

from upperhand.inputs.checks import known, reward_value
from upperhand.inputs.decoding import Inbox
from upperhand.messages import Impression, Message, Request, Reward
from upperhand.runtime import limits
from upperhand.selector.live import Live
from upperhand.store.catalog import register_arms
from upperhand.store.mirror import Mirror

Experiments = Mapping[str, Live]

_experiment, _arm, _arms = attrgetter("experiment"), attrgetter("arm"), attrgetter("arms")


async def admit(inbox: Inbox, experiments: Experiments, mirror: Mirror) -> None:
    """Afterwards each message left in the inbox can be used, and `experiment` is a string."""
    for pile in inbox.requests, inbox.impressions:
        if not experiments.keys() >= set(map(_experiment, pile.messages)):
            inbox.sift(pile, lambda message, _: settle_experiment(message, experiments))  # type: ignore[misc]
    if inbox.rewards.messages:
        inbox.sift(inbox.rewards, lambda reward, _: check_reward(reward, experiments))

    ratings = [reward for reward in inbox.rewards.messages if reward.id is None]
    impressions = inbox.impressions.messages
    if list(map(_arm, impressions)).count(None) == len(impressions):
        impressions = []
    named = _arms_named(inbox.requests.messages, [*impressions, *ratings], experiments)
    if await register_new_arms(named, mirror):
        inbox.sift(inbox.requests, lambda message, _: check_arms(message, experiments))
        inbox.sift(inbox.impressions, lambda message, _: check_arms(message, experiments))
        inbox.sift(inbox.rewards, lambda message, _: check_arms(message, experiments))


async def admit_requests(
    requests: Sequence[Request], experiments: Experiments, mirror: Mirror
) -> None:
    await register_new_arms(_arms_named(requests, [], experiments), mirror)


def settle_experiment(message: Message, experiments: Experiments) -> Live:
    live = known(experiments, message.experiment)
    message.experiment = live.name
    return live


def check_reward(reward: Reward, experiments: Experiments) -> None:
    reward.reward = reward_value(reward, settle_experiment(reward, experiments).settings)


def check_arms(message: Message, experiments: Experiments) -> None:
    """A request may list arms that a fixed experiment lacks: they are simply not eligible."""
    live = known(experiments, message.experiment)
    if isinstance(message, Request):
        arms = message.arms if live.takes_arms else None
    else:
        counts = message.arm is not None and (isinstance(message, Impression) or message.id is None)
        arms = [message.arm] if counts else None  # type: ignore[list-item]
    has_room = live.takes_arms and len(live.roster.arms) < limits.ARMS_IN_EXPERIMENT
    if not has_room:
        for arm in arms or ():
            live.arm_number(arm)


async def register_new_arms(named: Mapping[Live, Iterable[str | int]], mirror: Mirror) -> bool:
    """Returns whether some of the arms are unknown even so."""
    new = {live: names for live, arms in named.items() if (names := live.unknown(arms))}
    if not new:
        return False

    async def register() -> None:
        for live, names in new.items():
            if live.takes_arms and len(live.roster.arms) < limits.ARMS_IN_EXPERIMENT:
                await register_arms(mirror.store, live.number, names)
        await mirror.refresh()

    await mirror.store.patiently(register, seen_by="arms")
    return any(live.unknown(names) for live, names in new.items())


def _arms_named(
    requests: Sequence[Request], feedback: Sequence[Impression | Reward], experiments: Experiments
) -> dict[Live, Iterable[str | int]]:
    lists: dict[str | int, list[Sequence[str | int]]] = {}
    for request in filter(_arms, requests):
        if experiments[request.experiment].takes_arms:  # type: ignore[index]
            lists.setdefault(request.experiment, []).append(_arms(request))
    for experiment, arm in dict.fromkeys(map(attrgetter("experiment", "arm"), feedback)):
        if arm is not None:
            lists.setdefault(experiment, []).append([arm])
    return {experiments[str(name)]: chain.from_iterable(arms) for name, arms in lists.items()}
