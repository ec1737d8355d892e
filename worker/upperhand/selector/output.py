"""The records that an outbox entry stands for. Making them twice gives the same bytes."""

from itertools import groupby
from operator import attrgetter

import msgspec

from upperhand.config import Topics
from upperhand.inputs.decoding import Inbox
from upperhand.messages import Outcome
from upperhand.runtime.sequences import picked
from upperhand.selector.rendering import Rosters, answers_of, encode, outcomes_of
from upperhand.store.batch import Openings
from upperhand.store.outbox import Entry
from upperhand.streaming.publisher import Parcel

_key, _headers = attrgetter("key"), attrgetter("headers")


class Draft(msgspec.Struct, array_like=True):
    """All of a batch's output that the drafted decisions do not hold."""

    ids: list[str] = []
    users: list[str | None] = []
    kinds: list[int] = []
    experiments: list[int] = []
    keys: list[bytes | None] = []
    headers: list[list[tuple[str, bytes | None]]] = []
    spreads: list[tuple[int | None, int]] = []
    """Where there are keys: the requests' partition numbers, and how many in a row have each."""
    rejected: list[bytes] = []
    unprompted: dict[str, list[bytes]] = {}
    over_http: bool = False

    @classmethod
    def of(cls, openings: Openings, *, over_http: bool = False) -> "Draft":
        columns = openings.ids, openings.users, openings.kinds, openings.experiments
        return cls(*columns, over_http=over_http)

    @property
    def packed(self) -> bytes:
        return msgspec.msgpack.encode(self) if self.ids or self.rejected or self.unprompted else b""


def draft_of(inbox: Inbox, openings: Openings, unprompted: list[Outcome]) -> Draft:
    draft, requests = Draft.of(openings), inbox.requests
    draft.rejected = list(map(encode, inbox.rejected))
    if (keys := list(map(_key, requests.records))).count(None) < len(keys):
        # Following the request's partition keeps each key in one partition, with no hashing.
        draft.keys = keys
        draft.spreads = [(p.partition, len(list(run))) for p, run in groupby(requests.partitions)]
    if any(map(_headers, requests.records)):
        draft.headers = list(map(list, map(_headers, requests.records)))
    for outcome in unprompted:
        draft.unprompted.setdefault(outcome.experiment, []).append(encode(outcome))
    return draft


def parcels_of(draft: Draft, selections: list[bytes], topics: Topics) -> list[Parcel]:
    parcels, first = [], 0
    for spread, count in draft.spreads or [(None, len(selections))]:
        own = slice(first, first := first + count)
        parcels.append(
            Parcel(topics.selections, selections[own], draft.keys[own], draft.headers[own], spread)
        )
    parcels.append(Parcel(topics.rejected, draft.rejected))
    for name, outcomes in draft.unprompted.items():
        parcels.append(Parcel.keyed(topics.outcomes, name.encode(), outcomes))
    return [parcel for parcel in parcels if parcel.values]


def parcels_of_entry(entry: Entry, rosters: Rosters, topics: Topics) -> list[Parcel]:
    if entry.ids:
        return _outcome_parcels(entry, rosters, topics)
    draft = msgspec.msgpack.decode(entry.draft, type=Draft)
    openings = Openings(draft.ids, draft.users, draft.kinds, draft.experiments, entry.drafted())
    answers = answers_of(openings, entry.amendments(), rosters, with_lists=draft.over_http)
    return parcels_of(draft, answers.encoded(), topics)


def _outcome_parcels(entry: Entry, rosters: Rosters, topics: Topics) -> list[Parcel]:
    pulls = entry.pulls()
    outcomes = outcomes_of(pulls, rosters)
    groups: dict[int, list[bytes]] = {number: [] for number in set(pulls.experiments)}
    if len(groups) == 1:
        groups[pulls.experiments[0]] = outcomes
    else:
        for number, outcome in zip(picked(pulls.experiments, pulls.kinds), outcomes, strict=True):
            groups[number].append(outcome)
    return [
        Parcel.keyed(topics.outcomes, rosters[number].name.encode(), own)
        for number, own in groups.items()
    ]
