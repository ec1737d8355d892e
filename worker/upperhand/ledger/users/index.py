"""The index by which a reward by user finds the records that may hold its decision.

It has an entry for each stored event that is `INDEXED`: a key, a time and the record's id, which
sort in that order. The key is the user's, and for a reward it stands for its `reward_id` as well.
"""

from collections.abc import Sequence
from operator import add
from typing import Any

import numpy as np

from upperhand.ledger.rules.events import INDEXED, Events, Indices, rows_at
from upperhand.runtime.sequences import picked
from upperhand.store.writer import IndexEntries

_HEAD = np.dtype([("key", ">u8"), ("time", ">u8")])


def index_keys(events: Events, *, by_reward_id: bool = True) -> Any:
    keys = events["user"] + events["experiment"].astype(np.uint64)
    return keys ^ events["reward_id"] if by_reward_id else keys


def heads(keys: Any, times: Indices) -> list[bytes]:
    """What the entries with these keys and times start with."""
    rows = np.empty(len(keys), _HEAD)
    rows["key"], rows["time"] = keys, np.maximum(times, 0)
    found: list[bytes] = rows.view(f"V{_HEAD.itemsize}").tolist()
    return found


def id_in(entry: bytes) -> str:
    return entry[_HEAD.itemsize :].decode()


def time_in(entry: bytes) -> int:
    return int(np.frombuffer(entry, _HEAD, 1)["time"][0])


def index_entries(events: Events, ids: Sequence[str], records: Indices) -> IndexEntries:
    """`ids` and `records` have an item for each event."""
    places = (events["flags"] & INDEXED).nonzero()[0]
    if not len(places):
        return IndexEntries()
    own = rows_at(events, places)
    starts = heads(index_keys(own), own["time"] - own["lead"])
    entries = map(add, starts, map(str.encode, picked(ids, places.tolist())))
    return IndexEntries(records[places].tolist(), list(entries))
