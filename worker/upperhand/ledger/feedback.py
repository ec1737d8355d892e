"""Impressions and rewards as events."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from upperhand.inputs.arrivals import Arrivals, stamps_of
from upperhand.inputs.decoding import Pile
from upperhand.inputs.records import origin_of
from upperhand.ledger.admission import Experiments
from upperhand.ledger.choosing.drafting import contexts_of, discounts
from upperhand.ledger.choosing.slates import stored_slate
from upperhand.ledger.counters.facets import metric_code
from upperhand.ledger.rules.events import IMPRESSION, INDEXED, RATING, REWARD, Indices, NewEvents
from upperhand.messages import Impression, Place, Reward
from upperhand.runtime.sequences import distinct, grouped, picked
from upperhand.runtime.user_keys import known_users, text_keys

_PARTITIONS = 1024

_experiment, _id, _offset = attrgetter("experiment"), attrgetter("id"), attrgetter("offset")
_details = attrgetter("arm", "user", "propensity", "positions", "slate", "context")
_reward_details = attrgetter("arm", "user", "metric", "position")
_BARE = (None,) * 6


def impression_events(
    pile: Pile[Impression], experiments: Experiments, arrivals: Arrivals
) -> NewEvents:
    impressions, names = pile.messages, list(map(_experiment, pile.messages))
    new = _blank(IMPRESSION, pile, names, experiments, arrivals)
    details = list(map(_details, impressions))
    if details.count(_BARE) == len(details):
        return new
    arms, users, propensities, positions, slates, contexts = zip(*details, strict=True)
    pairs, places = distinct(list(zip(names, arms, strict=True)))
    numbers = [0 if arm is None else experiments[name].arm_number(arm) for name, arm in pairs]
    events, new.users = new.events, known_users(users)
    events["arm"], events["order"] = np.take(numbers, places), _orders(pile)
    _keep_stamps(new, pile)
    if any(propensities):
        events["value"] = [propensity or 0 for propensity in propensities]
    if positions.count(None) < len(positions):
        # Bit 0 stands for no position, so that an empty list does not mean all of them.
        events["positions"] = [
            0 if p is None else sum({1, *(1 << n for n in p)}) for p in positions
        ]
    if any(slates):
        new.details["slate"] = [_slate_of(one, experiments) for one in impressions]
    if any(contexts):
        new.details["context"] = contexts_of(impressions)
    for name, own in grouped(names).items() if any(new.users) else ():
        experiment, is_by_user = experiments[name], experiments[name].settings.rewards_by == "user"
        if any(numbers) or is_by_user:
            keys = text_keys(picked(new.users, own))
            if any(numbers) and not experiment.settings.sticky:
                events["discount"][own] = discounts(experiment, keys)
            if is_by_user:
                events["user"][own], events["flags"][own] = keys, INDEXED * (keys > 0)
    return new


def _slate_of(impression: Impression, experiments: Experiments) -> bytes | None:
    if not (arms := impression.slate):
        return None
    propensity = (impression.propensity or 0) if len(arms) == 1 else 0
    places = (Place(arm, propensity) for arm in arms)
    return stored_slate(experiments[str(impression.experiment)], places)


def reward_events(
    pile: Pile[Reward], experiments: Experiments, arrivals: Arrivals
) -> tuple[NewEvents, NewEvents]:
    """Those that can be appended, and those that must wait because they name only a user."""
    rewards = pile.messages
    new = _blank(REWARD, pile, list(map(_experiment, rewards)), experiments, arrivals)
    events, by_user = new.events, []
    events["order"], events["value"] = _orders(pile), [reward.reward for reward in rewards]
    ids = [None if r.reward_id is None else str(r.reward_id) for r in rewards]
    if any(ids):
        events["reward_id"] = text_keys(ids)
    new.users = known_users([reward.user for reward in rewards])
    keys = text_keys(new.users)

    for place, reward in enumerate(rewards):
        if _reward_details(reward) == _BARE[:4] and reward.id is not None:
            continue
        event, experiment = events[place], experiments[str(reward.experiment)]
        settings = experiment.settings
        if reward.metric is not None:
            metric = settings.metrics.get(reward.metric)
            event["metric"] = metric_code(reward.metric)
            event["cap"] = metric.high if metric and metric.reward_type == "amount" else 0
        if reward.id is None:
            # It gets an id that reading it again would give it too.
            new.ids[place] = origin_of(pile.records[place], pile.partitions[place])
        if reward.id is None and settings.reward_type == "rating":
            event["type"], event["window"] = RATING, 0
            event["arm"] = experiment.arm_number(str(reward.arm))
        elif reward.position is not None:
            event["positions"] = 1 << reward.position
        elif settings.slate and reward.arm is not None:
            event["arm"] = experiment.roster.numbers.get(str(reward.arm), 0)
        if reward.id is None and event["type"] == REWARD:
            event["user"], new.users[place] = keys[place], None
            by_user.append(place)
        elif settings.rewards_by == "user" and keys[place] and event["reward_id"]:
            event["user"], event["flags"] = keys[place], INDEXED
    _keep_stamps(new, pile)
    if not by_user:
        return new, NewEvents.joined([])
    waiting = np.array(by_user)
    return new.only(np.delete(np.arange(len(rewards)), waiting)), new.only(waiting)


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
