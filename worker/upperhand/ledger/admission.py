"""Checks decoded messages against the experiments, and registers the arms that they bring."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from operator import attrgetter

from upperhand.inputs.checks import known
from upperhand.inputs.decoding import Inbox
from upperhand.inputs.features import need_reading, read_features
from upperhand.ledger.experiments import ServedExperiment
from upperhand.ledger.session import Session
from upperhand.messages import Impression, Message, Request, Reward

Experiments = Mapping[str, ServedExperiment]
_Named = dict[ServedExperiment, Iterable[str | int]]

_experiment, _arm, _arms, _default = map(attrgetter, ("experiment", "arm", "arms", "default"))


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
    settings = (experiments[str(name)].settings for name in names if str(name) in experiments)
    if need_reading(*messages[:2], settings) or not experiments.keys() >= names:
        for pile in inbox.requests, inbox.impressions:
            inbox.sift(pile, lambda message, _: read_fields(message, experiments))  # type: ignore[misc]
    if inbox.rewards.messages:
        inbox.sift(inbox.rewards, lambda reward, _: read_fields(reward, experiments))

    feedback: list[Impression | Reward] = [*inbox.impressions.messages, *inbox.rewards.messages]
    if list(map(_arm, feedback)).count(None) == len(feedback):
        feedback = []
    named = _arms_named(inbox.requests.messages, feedback, experiments)
    if await _register_new_arms(named, session):
        inbox.sift(inbox.requests, lambda message, _: check_arms(message, experiments))
        inbox.sift(inbox.impressions, lambda message, _: check_arms(message, experiments))
        inbox.sift(inbox.rewards, lambda message, _: check_arms(message, experiments))


async def admit_requests(requests: Sequence[Request], session: Session) -> None:
    await _register_new_arms(_arms_named(requests, [], session.experiments), session)


def check_message(message: Message, experiments: Experiments) -> None:
    """All the checks of `admit`, for one message. Raises `Unusable`."""
    read_fields(message, experiments)
    check_arms(message, experiments)


def read_fields(message: Message, experiments: Experiments) -> None:
    experiment = known(experiments, message.experiment)
    message.experiment = experiment.name
    read_features(message, experiment.settings)


def check_arms(message: Message, experiments: Experiments) -> None:
    """A request may list arms that a fixed experiment lacks: they are simply not eligible."""
    experiment = known(experiments, message.experiment)
    if not experiment.has_room_for_arms:
        listed = message.arms if isinstance(message, Request) and experiment.takes_arms else None
        for arm in chain(listed or (), _arms_shown(message, experiment)):
            experiment.arm_number(arm)


def _arms_shown(message: Message, experiment: ServedExperiment) -> Sequence[str | int]:
    """The arms that a message says were shown, or are to be."""
    if isinstance(message, Request):
        return () if message.default is None else [message.default]
    if message.arm is None:
        return ()
    if isinstance(message, Impression):
        return message.slate or [message.arm]
    settings = experiment.settings
    is_rating = message.id is None and settings.reward_type == "rating"
    return [message.arm] if is_rating or (settings.slate and not message.position) else ()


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
    requests: Sequence[Request], feedback: Iterable[Impression | Reward], experiments: Experiments
) -> _Named:
    lists: dict[ServedExperiment, list[Sequence[str | int]]] = {}
    for request in filter(_arms, requests):
        if (experiment := experiments[request.experiment]).takes_arms:  # type: ignore[index]
            lists.setdefault(experiment, []).append(_arms(request))
    for message in chain(filter(_default, requests), feedback):
        experiment = experiments[message.experiment]  # type: ignore[index]
        lists.setdefault(experiment, []).append(_arms_shown(message, experiment))
    return {experiment: chain.from_iterable(arms) for experiment, arms in lists.items()}
