"""Checks decoded messages against the experiments, and registers the arms that they bring."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from itertools import chain, filterfalse
from operator import attrgetter
from typing import Any

from upperhand.inputs.checks import known
from upperhand.inputs.decoding import Inbox, Pile
from upperhand.inputs.features import need_reading, read_features
from upperhand.ledger.experiments.activity import ALL_OFFERED, REQUESTED
from upperhand.ledger.experiments.served import ServedExperiment
from upperhand.ledger.rules.verdicts import NEVER
from upperhand.ledger.session import Session
from upperhand.messages import Impression, Message, Request, Reward
from upperhand.streaming.runs import Record

GIVEN_HEADER = "upperhand-given", b""
"""It marks a record of the requests topic as a selection that a caller was given already."""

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
    if over := [name for name in map(str, names) if not _takes_feedback(name, session)]:
        # It may have been created or reopened a moment ago, through another selector.
        await session.catch_up(over)
        _set_aside_ended(inbox, session)
    experiments = session.running
    settings = (experiments[str(name)].settings for name in names if str(name) in experiments)
    if need_reading(*messages[:2], settings) or not experiments.keys() >= names:
        for pile in _piles(inbox)[:2]:
            inbox.sift(pile, lambda m, r: read_fields(m, experiments, GIVEN_HEADER in r.headers))
    if inbox.rewards.messages:
        inbox.sift(inbox.rewards, lambda reward, _: read_fields(reward, experiments))

    feedback: list[Impression | Reward] = [*inbox.impressions.messages, *inbox.rewards.messages]
    if list(map(_arm, feedback)).count(None) == len(feedback):
        feedback = []
    named = _arms_named(inbox.requests.messages, feedback, experiments)
    _note_requests(inbox.requests.messages, inbox.impressions.messages, names, session)
    if await _register_new_arms(named, session):
        for pile in _piles(inbox):
            inbox.sift(pile, lambda m, _: check_arms(m, session.experiments, session.clock()))


async def admit_requests(requests: Sequence[Request], session: Session) -> None:
    _note_requests(requests, [], set(map(_experiment, requests)), session)
    await _register_new_arms(_arms_named(requests, [], session.experiments), session)


def _piles(inbox: Inbox) -> list[Pile[Any]]:
    return [inbox.requests, inbox.impressions, inbox.rewards]


def _takes_feedback(name: str, session: Session) -> bool:
    experiment = session.running.get(name)
    return experiment is not None and (experiment.ends_at or NEVER) > session.clock()


def _set_aside_ended(inbox: Inbox, session: Session) -> None:
    """Feedback for answers that opened no decision is expected, so it is dropped in silence."""
    requests, running = inbox.requests, session.running
    archived = [session.is_archived(str(request.experiment)) for request in requests.messages]
    inbox.archived = copy(requests)
    inbox.archived.keep(archived)
    requests.keep([not own for own in archived])

    def is_wanted(message: Impression | Reward, record: Record) -> bool:
        if not (experiment := running.get(name := str(message.experiment))):
            return not session.is_archived(name)
        is_unprompted = message.id is None and experiment.settings.reward_type == "rating"
        return is_unprompted or record.timestamp <= (experiment.ends_at or NEVER)

    def check_known(message: Message, _: Record) -> None:
        if str(message.experiment) not in running:
            raise session.creator.refusal(message.experiment)

    for pile in _piles(inbox)[1:]:
        pile.keep(list(map(is_wanted, pile.messages, pile.records)))
    for pile in _piles(inbox):
        if not running.keys() >= set(map(_experiment, pile.messages)):
            inbox.sift(pile, check_known)


def _note_requests(
    requests: Sequence[Request],
    impressions: Sequence[Impression],
    names: set[Any],
    session: Session,
) -> None:
    """Only for the experiments whose rules ask."""
    own = [e for name in names if (e := session.running.get(str(name)))]
    if timed := [experiment for experiment in own if experiment.settings.archive_after]:
        requested = set(map(_experiment, chain(requests, impressions)))
        for experiment in timed:
            if experiment.name in requested:
                session.activity.add(experiment, session.clock(), REQUESTED)
    if open_ := [experiment for experiment in own if experiment.takes_arms]:
        unlisted = set(map(_experiment, filterfalse(_arms, requests)))
        for experiment in open_:
            if experiment.name in unlisted:
                session.activity.add(experiment, session.clock(), ALL_OFFERED)


def check_message(message: Message, experiments: Experiments, now: int) -> None:
    """All the checks of `admit`, for one message. Raises `Unusable`."""
    read_fields(message, experiments)
    check_arms(message, experiments, now)


def read_fields(message: Message, experiments: Experiments, is_answered: bool = False) -> None:
    experiment = known(experiments, message.experiment)
    message.experiment = experiment.name
    read_features(message, experiment.settings, is_answered)


def check_arms(message: Message, experiments: Experiments, now: int) -> None:
    """An arm that a request lists, and that cannot be had, is simply not eligible."""
    experiment = known(experiments, message.experiment)
    if not (experiment.takes_arms and isinstance(message, Request)):
        for arm in _arms_shown(message, experiment):
            experiment.check_arm(str(arm), now)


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
    """Returns whether some of the arms may be unusable even so."""
    mirror, new, are_doubtful = session.mirror, {}, False
    for experiment, arms in named.items():
        names = list(map(str, dict.fromkeys(arms)))
        if experiment.takes_arms:
            session.activity.add(experiment, session.clock(), arms=names)
        if unknown := experiment.unknown(names):
            new[experiment] = unknown
        are_doubtful |= bool(experiment.refused or experiment.roster.retired)

    async def register() -> None:
        await mirror.refresh()  # another selector may know them
        await mirror.register_arms({e.roster: n for e, n in new.items() if e.takes_arms})

    if new:
        await mirror.store.patiently(register, seen_by="arms")
    for experiment, names in new.items():
        if unknown := experiment.unknown(names):
            experiment.refuse(unknown)
            are_doubtful = True
    return are_doubtful


def _arms_named(
    requests: Sequence[Request], feedback: Iterable[Impression | Reward], experiments: Experiments
) -> _Named:
    lists: dict[ServedExperiment, list[Sequence[str | int]]] = {}
    for request in filter(_arms, requests):
        experiment = experiments[request.experiment]  # type: ignore[index]
        if experiment.takes_arms and experiment.winner is None:
            lists.setdefault(experiment, []).append(_arms(request))
    for message in chain(filter(_default, requests), feedback):
        experiment = experiments[message.experiment]  # type: ignore[index]
        lists.setdefault(experiment, []).append(_arms_shown(message, experiment))
    return {experiment: chain.from_iterable(arms) for experiment, arms in lists.items()}
