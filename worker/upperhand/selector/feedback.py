"""Lays impressions and rewards out for the ledger."""

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from upperhand.inputs.decoding import Inbox, Pile
from upperhand.inputs.records import origin_of
from upperhand.messages import Impression, Outcome, Reward, to_time
from upperhand.runtime.sequences import distinct, picked
from upperhand.selector.admission import Experiments
from upperhand.store.batch import Feedback
from upperhand.store.records import REWARD
from upperhand.streaming.runs import Partition, Record

# A producer's clock can be anywhere, and feedback from the far future would wait for ever.
_CLOCK_TOLERANCE = 60_000
_PARTITIONS = 1024

_experiment, _id, _timestamp = attrgetter("experiment"), attrgetter("id"), attrgetter("timestamp")
_details = attrgetter("arm", "user", "propensity")
_BARE = (None, None, None)


def times_of(records: Sequence[Record], now: int) -> list[int]:
    times: list[int] = list(map(_timestamp, records))
    if times and not 0 < min(times) <= max(times) <= now + _CLOCK_TOLERANCE:
        return [time if 0 < time <= now + _CLOCK_TOLERANCE else now for time in times]
    return times


def take_unprompted(inbox: Inbox, now: int) -> list[Outcome]:
    """Takes out the ratings with no decision. Each gets an id that a replay would give it again."""
    pile, outcomes = inbox.rewards, []
    if all(reward.id is not None for reward in pile.messages):
        return []
    inbox.rewards = Pile[Reward]()
    rows = zip(
        pile.messages, pile.records, pile.partitions, times_of(pile.records, now), strict=True
    )
    for reward, record, partition, time in rows:
        if reward.id is None:
            id_ = origin_of(record, partition)
            names = str(reward.experiment), id_, str(reward.arm)
            user = str(reward.user)
            outcomes.append(Outcome(*names, reward.reward, to_time(time), user, unprompted=True))
        else:
            inbox.rewards.add([reward], [record], partition)
    return outcomes


def feedback_of(inbox: Inbox, experiments: Experiments, now: int) -> Feedback:
    feedback = Feedback()
    pile: Pile[Any]
    for pile in inbox.impressions, inbox.rewards:
        if pile.messages:
            names = list(map(_experiment, pile.messages))
            numbers = {name: experiments[name].number for name in set(names)}
            feedback.experiments += map(numbers.__getitem__, names)
            feedback.ids += map(str, map(_id, pile.messages))
            feedback.times += times_of(pile.records, now)
            feedback.orders += _orders(pile.records, pile.partitions)
    _add_impressions(feedback, inbox.impressions.messages, experiments)
    for reward in inbox.rewards.messages:
        feedback.named.append(REWARD)
        feedback.texts.append("" if reward.reward_id is None else str(reward.reward_id))
        feedback.numbers.append(reward.reward or 0)
    return feedback


def _orders(records: Sequence[Record], partitions: Sequence[Partition]) -> list[int]:
    """Breaks ties between equal timestamps, which all records of a producer's batch have."""
    pairs = zip(records, partitions, strict=True)
    return [record.offset * _PARTITIONS + number % _PARTITIONS for record, (_, number) in pairs]


def _add_impressions(
    feedback: Feedback, impressions: Sequence[Impression], experiments: Experiments
) -> None:
    count, details = len(impressions), list(map(_details, impressions))
    if details.count(_BARE) == count:
        feedback.named += [0] * count
        feedback.texts += [""] * count
        feedback.numbers += [0] * count
        return
    arms, users, propensities = zip(*details, strict=True)
    pairs, places = distinct(zip(map(_experiment, impressions), arms, strict=True))
    numbers = [0 if arm is None else experiments[name].arm_number(arm) for name, arm in pairs]
    feedback.named += picked(numbers, places)
    feedback.texts += ["" if user is None else str(user) for user in users]
    feedback.numbers += [propensity or 0 for propensity in propensities]


def count_messages(inbox: Inbox, unprompted: list[Outcome], experiments: Experiments) -> None:
    inbox.count_rejections()
    rewards: list[Any] = [*inbox.rewards.messages, *unprompted]
    kinds: list[list[Any]] = [inbox.requests.messages, inbox.impressions.messages, rewards]
    for counter, messages in zip(("requests", "impressions", "rewards"), kinds, strict=True):
        if messages:
            for name, count in Counter(map(_experiment, messages)).items():
                getattr(experiments[name], counter).inc(count)
