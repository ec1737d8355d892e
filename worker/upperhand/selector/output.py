"""The messages that an outbox entry stands for. Making them twice gives the same bytes."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from operator import attrgetter

import msgspec

from upperhand.config import Topics
from upperhand.messages import Outcome, Selection, to_time
from upperhand.selector.decoding import Inbox
from upperhand.store.ledger import Openings
from upperhand.store.outbox import Amendments, Entry
from upperhand.store.records import Closed
from upperhand.store.roster import Roster
from upperhand.streaming.publisher import Parcel

Rosters = Mapping[int, Roster]

REASONS = NO_ARM, PAUSED, OVERLOADED, UNAVAILABLE = (
    "no_eligible_arm",
    "paused",
    "overloaded",
    "unavailable",
)

encode = msgspec.json.Encoder().encode
_time = lru_cache(maxsize=1024)(to_time)
_key, _headers = attrgetter("key"), attrgetter("headers")


class Draft(msgspec.Struct, array_like=True):
    """All of a batch's output that the drafted decisions do not hold."""

    experiments: list[int]
    ids: list[str]
    keys: list[bytes | None] = []
    headers: list[list[tuple[str, bytes | None]]] = []
    spreads: list[tuple[int | None, int]] = []
    """Where there are keys: the requests' partition numbers, and how many in a row have each."""
    rejected: list[bytes] = []
    unprompted: dict[str, list[bytes]] = {}
    over_http: bool = False

    @property
    def packed(self) -> bytes:
        return msgspec.msgpack.encode(self) if self.ids or self.rejected or self.unprompted else b""


def draft_of(inbox: Inbox, openings: Openings, unprompted: list[Outcome]) -> Draft:
    draft = Draft(openings.experiments, openings.ids, rejected=list(map(encode, inbox.rejected)))
    requests = inbox.requests
    if (keys := list(map(_key, requests.records))).count(None) < len(keys):
        # Following the request's partition keeps each key in one partition, with no hashing.
        draft.keys = keys
        draft.spreads = [(p.partition, len(list(run))) for p, run in groupby(requests.partitions)]
    if any(map(_headers, requests.records)):
        draft.headers = list(map(list, map(_headers, requests.records)))
    for outcome in unprompted:
        draft.unprompted.setdefault(outcome.experiment, []).append(encode(outcome))
    return draft


def selections_of(
    openings: Openings, amendments: Amendments | None, rosters: Rosters
) -> list[Selection]:
    decisions = openings.decisions
    if amendments and amendments.repeats:
        decisions = decisions.copy()
        for place, original in zip(amendments.repeats, amendments.originals, strict=True):
            decisions[place] = original
    rows = zip(map(rosters.__getitem__, openings.experiments), openings.ids, decisions, strict=True)
    selections = [
        Selection(
            roster.name,
            id_,
            roster.arms[d.arm - 1],
            d.propensity,
            d.policy,
            _time(d.opened),
            d.user or None,
            d.model or None,
            d.holdout,
            d.eligible,
            d.affinity if d.model else None,
        )
        if d.arm
        else Selection(
            roster.name, id_, None, None, d.policy, _time(d.opened), d.user or None, reason=NO_ARM
        )
        for roster, id_, d in rows
    ]
    if amendments:
        for place, paused in zip(amendments.repeats, amendments.paused, strict=True):
            if paused:
                selection = selections[place]
                selection.arm, selection.propensity, selection.reason = None, None, PAUSED
        for place in amendments.overloaded:
            selections[place].reason = OVERLOADED
    return selections


def with_lists(
    selections: list[Selection], openings: Openings, rosters: Rosters
) -> list[Selection]:
    """Copies for the topic, from which a decision made over HTTP can be restored whole."""
    selections = selections.copy()
    for place, d in enumerate(openings.decisions):
        listed, selection = d.only or d.exclude, selections[place]
        # A repeat has the time of its original, whose lists are the ones that count.
        if isinstance(listed, list) and selection.time == _time(d.opened):
            arms = rosters[openings.experiments[place]].arms
            lists = {"arms" if d.only else "exclude": [arms[arm - 1] for arm in listed]}
            selections[place] = msgspec.structs.replace(selection, **lists)
    return selections


def parcels_of(draft: Draft, selections: Sequence[Selection], topics: Topics) -> list[Parcel]:
    values, parcels, first = list(map(encode, selections)), [], 0
    for spread, count in draft.spreads or [(None, len(values))]:
        own = slice(first, first := first + count)
        parcels.append(
            Parcel(topics.selections, values[own], draft.keys[own], draft.headers[own], spread)
        )
    parcels.append(Parcel(topics.rejected, draft.rejected))
    for name, outcomes in draft.unprompted.items():
        parcels.append(Parcel.keyed(topics.outcomes, name.encode(), outcomes))
    return [parcel for parcel in parcels if parcel.values]


def parcels_of_entry(entry: Entry, rosters: Rosters, topics: Topics) -> list[Parcel]:
    if entry.ids:
        return _outcome_parcels(entry, rosters, topics)
    draft = msgspec.msgpack.decode(entry.draft, type=Draft)
    openings = Openings(draft.experiments, draft.ids, entry.drafted())
    selections = selections_of(openings, entry.amendments(), rosters)
    if draft.over_http:
        selections = with_lists(selections, openings, rosters)
    return parcels_of(draft, selections, topics)


def _outcome_parcels(entry: Entry, rosters: Rosters, topics: Topics) -> list[Parcel]:
    experiments, ids, pulls = entry.closed()
    groups: dict[int, list[tuple[str, Closed]]] = {number: [] for number in set(experiments)}
    if len(groups) == 1:
        groups[experiments[0]] += zip(ids, pulls, strict=True)
    else:
        for number, pull in zip(experiments, zip(ids, pulls, strict=True), strict=True):
            groups[number].append(pull)
    return [
        Parcel.keyed(
            topics.outcomes,
            rosters[number].name.encode(),
            list(map(encode, _outcomes(rosters[number], group))),
        )
        for number, group in groups.items()
    ]


def _outcomes(roster: Roster, pulls: list[tuple[str, Closed]]) -> list[Outcome]:
    name, arms = roster.name, roster.arms
    silence = None if roster.scale[0] == "rating" else 0.0
    outcomes = []
    for id_, d in pulls:
        outcome = Outcome(
            name,
            id_,
            arms[d.arm - 1],
            silence,
            _time(d.opened),
            d.user or None,
            d.propensity or None,
            d.policy or None,
            d.model or None,
            d.holdout,
            d.eligible or None,
            d.affinity if d.model else None,
        )
        if d.verdict:
            reward, selected = d.verdict
            outcome.reward = None if reward is False else reward
            if selected and selected != d.arm:
                outcome.selected = arms[selected - 1]
        if d.only:
            outcome.arms = [arms[arm - 1] for arm in d.only]  # type: ignore[union-attr]
        elif d.exclude:
            outcome.exclude = [arms[arm - 1] for arm in d.exclude]  # type: ignore[union-attr]
        outcomes.append(outcome)
    return outcomes
