"""Impressions and rewards as events."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from upperhand.inputs.arrivals import Arrivals, stamps_of
from upperhand.inputs.decoding import Pile
from upperhand.inputs.records import origin_of
from upperhand.ledger.admission import Experiments
from upperhand.ledger.drafting import discounts
from upperhand.ledger.events import IMPRESSION, RATING, REWARD, Indices, NewEvents
from upperhand.messages import Impression, Reward
from upperhand.runtime.sequences import distinct, grouped
from upperhand.runtime.user_keys import known_users, text_keys

_PARTITIONS = 1024

_experiment, _id, _offset = attrgetter("experiment"), attrgetter("id"), attrgetter("offset")
_details = attrgetter("arm", "user", "propensity")
_BARE = (None, None, None)


def impression_events(
    pile: Pile[Impression], experiments: Experiments, arrivals: Arrivals
) -> NewEvents:
    impressions, names = pile.messages, list(map(_experiment, pile.messages))
    new = _blank(IMPRESSION, pile, names, experiments, arrivals)
    details = list(map(_details, impressions))
    if details.count(_BARE) == len(details):
        return new
    arms, users, propensities = zip(*details, strict=True)
    pairs, places = distinct(list(zip(names, arms, strict=True)))
    numbers = [0 if arm is None else experiments[name].arm_number(arm) for name, arm in pairs]
    events, new.users = new.events, known_users(users)
    events["arm"], events["order"] = np.take(numbers, places), _orders(pile)
    _keep_stamps(new, pile)
    if any(propensities):
        events["value"] = [propensity or 0 for propensity in propensities]
    if any(numbers) and any(new.users):
        keys = text_keys(new.users)
        for name, own in grouped(names).items():
            events["discount"][own] = discounts(experiments[name], keys[own])
    return new


def reward_events(pile: Pile[Reward], experiments: Experiments, arrivals: Arrivals) -> NewEvents:
    rewards = pile.messages
    new = _blank(REWARD, pile, list(map(_experiment, rewards)), experiments, arrivals)
    events = new.events
    events["order"], events["value"] = _orders(pile), [reward.reward for reward in rewards]
    ids = [None if r.reward_id is None else str(r.reward_id) for r in rewards]
    if any(ids):
        events["reward_id"] = text_keys(ids)

    for place in [place for place, reward in enumerate(rewards) if reward.id is None]:
        # A rating with no decision gets an id that reading it again would give it too.
        rating = rewards[place]
        new.ids[place] = origin_of(pile.records[place], pile.partitions[place])
        [new.users[place]] = known_users([rating.user])
        event, arm = events[place], str(rating.arm)
        event["type"], event["window"] = RATING, 0
        event["arm"] = experiments[str(rating.experiment)].arm_number(arm)
    _keep_stamps(new, pile)
    return new


def _keep_stamps(new: NewEvents, pile: Pile[Any]) -> None:
    """For the events that name an arm, since only those can give an outcome its time."""
    if new.events["arm"].any():
        stamps = stamps_of(pile.records)
        new.events["stamp"] = stamps * ((stamps != new.events["time"]) & (new.events["arm"] > 0))


def _blank(
    event_type: int, pile: Pile[Any], names: list[str], experiments: Experiments, arrivals: Arrivals
) -> NewEvents:
    ids = list(map(str, map(_id, pile.messages)))
    new = NewEvents.blank(event_type, ids, [None] * len(ids))
    new.events["time"] = arrivals.times_of(pile.records, pile.partitions)
    set_experiments(new, names, experiments)
    return new


def set_experiments(new: NewEvents, names: Sequence[str], experiments: Experiments) -> None:
    """Gives each event its experiment's number, and the window that was in force at its time."""
    events, (own, places) = new.events, distinct(names)
    served = [experiments[name] for name in own]
    latest = np.array([(e.number, *e.record.windows[-1]) for e in served]).reshape(-1, 3)
    events["experiment"], since, events["window"] = latest.take(places, axis=0).T
    if any(len(experiment.record.windows) > 1 for experiment in served):
        for place in (events["time"] < since).nonzero()[0].tolist():
            events["window"][place] = served[places[place]].record.window_at(events["time"][place])


def _orders(pile: Pile[Any]) -> Indices:
    """They break ties between equal timestamps, which all records of a producer's batch have."""
    offsets = np.array(list(map(_offset, pile.records)), np.int64)
    numbers = np.array([partition.partition for partition in pile.partitions], np.int64)
    return offsets * _PARTITIONS + numbers % _PARTITIONS
