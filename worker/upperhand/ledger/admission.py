"""Checks decoded messages against the experiments, and registers the arms that they bring."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from operator import attrgetter

from upperhand.inputs.checks import known, reward_value
from upperhand.inputs.decoding import Inbox
from upperhand.ledger.experiments import ServedExperiment
from upperhand.ledger.session import Session
from upperhand.messages import Impression, Message, Request, Reward

Experiments = Mapping[str, ServedExperiment]
_Named = dict[ServedExperiment, Iterable[str | int]]

_experiment, _arm, _arms = attrgetter("experiment"), attrgetter("arm"), attrgetter("arms")


async def admit(inbox: Inbox, session: Session) -> None:
    """Afterwards each message left in the inbox can be used, and `experiment` is a string.

    Raises `Unreachable` if it must ask Kafka about an experiment, and cannot.
    """
    await session.follow_control()
    messages = inbox.requests.messages, inbox.impressions.messages, inbox.rewards.messages
    names = set(map(_experiment, chain(*messages)))
    if not session.running.keys() >= set(map(str, names)):
        # Another selector may have been started with a newer file a moment ago.
        await session.catch_up()
    experiments = session.running
    if not experiments.keys() >= names:
        for pile in inbox.requests, inbox.impressions:
            inbox.sift(pile, lambda message, _: settle_experiment(message, experiments))  # type: ignore[misc]
    if inbox.rewards.messages:
        inbox.sift(inbox.rewards, lambda reward, _: check_reward(reward, experiments))

    ratings = [reward for reward in inbox.rewards.messages if reward.id is None]
    impressions = inbox.impressions.messages
    if list(map(_arm, impressions)).count(None) == len(impressions):
        impressions = []
    named = _arms_named(inbox.requests.messages, [*impressions, *ratings], experiments)
    if await _register_new_arms(named, session):
        inbox.sift(inbox.requests, lambda message, _: check_arms(message, experiments))
        inbox.sift(inbox.impressions, lambda message, _: check_arms(message, experiments))
        inbox.sift(inbox.rewards, lambda message, _: check_arms(message, experiments))


async def admit_requests(requests: Sequence[Request], session: Session) -> None:
    await _register_new_arms(_arms_named(requests, [], session.experiments), session)


def check_message(message: Message, experiments: Experiments) -> None:
    """All the checks of `admit`, for one message. Raises `Unusable`."""
    settle_experiment(message, experiments)
    if isinstance(message, Reward):
        check_reward(message, experiments)
    check_arms(message, experiments)


def settle_experiment(message: Message, experiments: Experiments) -> ServedExperiment:
    experiment = known(experiments, message.experiment)
    message.experiment = experiment.name
    return experiment


def check_reward(reward: Reward, experiments: Experiments) -> None:
    reward.reward = reward_value(reward, settle_experiment(reward, experiments).settings)


def check_arms(message: Message, experiments: Experiments) -> None:
    """A request may list arms that a fixed experiment lacks: they are simply not eligible."""
    experiment = known(experiments, message.experiment)
    if isinstance(message, Request):
        arms = message.arms if experiment.takes_arms else None
    else:
        counts = message.arm is not None and (isinstance(message, Impression) or message.id is None)
        arms = [message.arm] if counts else None  # type: ignore[list-item]
    if not experiment.has_room_for_arms:
        for arm in arms or ():
            experiment.arm_number(arm)


async def _register_new_arms(named: _Named, session: Session) -> bool:
    """Returns whether some of the arms are unknown even so."""
    new = {one: names for one, arms in named.items() if (names := one.unknown(arms))}
    if not new:
        return False
    mirror = session.mirror

    async def register() -> None:
        await mirror.refresh()  # another selector may know them
        await mirror.register_arms({e.roster: n for e, n in new.items() if e.has_room_for_arms})

    await mirror.store.patiently(register, seen_by="arms")
    return any(experiment.unknown(names) for experiment, names in new.items())


def _arms_named(
    requests: Sequence[Request], feedback: Sequence[Impression | Reward], experiments: Experiments
) -> _Named:
    lists: dict[str | int, list[Sequence[str | int]]] = {}
    for request in filter(_arms, requests):
        if experiments[request.experiment].takes_arms:  # type: ignore[index]
            lists.setdefault(request.experiment, []).append(_arms(request))
    for experiment, arm in dict.fromkeys(map(attrgetter("experiment", "arm"), feedback)):
        if arm is not None:
            lists.setdefault(experiment, []).append([arm])
    return {experiments[str(name)]: chain.from_iterable(arms) for name, arms in lists.items()}
