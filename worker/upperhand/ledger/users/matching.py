"""Finds the decision of each reward that names a user in place of an id.

Such a reward waits in Redis until all input up to its time is in the records, and closing waits for
it in turn. So it is matched once, and to the same decision in whatever order the input was read.
It is then appended to that decision's record, like any other reward.
"""

from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from upperhand.ledger.batch import Envelope, StoredBatch, set_waiting
from upperhand.ledger.rules.events import INDEXED, Events, NewEvents, rows_at, unpack
from upperhand.ledger.rules.judge import judge
from upperhand.ledger.rules.keys import record_keys
from upperhand.ledger.rules.verdicts import DECISION
from upperhand.ledger.session import Session
from upperhand.ledger.step import commit
from upperhand.ledger.users.index import heads, id_in, index_keys, time_in
from upperhand.store.ledger import Claim, Progress, Stale

_LATEST_ENTRIES = 16, 256
"""How far back to look in the index: at first, and where repeats and strays fill those."""
_ENTRIES_AT_ONCE = 100_000


class Candidate(NamedTuple):
    """A decision that a reward may go to. They sort from the earliest to the latest."""

    asked: int
    opened: int
    id: str
    due: int


def decision_for(
    time: int, user: Hashable, order: Hashable | None, candidates: dict[Hashable, set[Candidate]]
) -> Candidate | None:
    """The user's latest decision that is open at this time. Call it in order of time.

    `order` stands for the user and the `reward_id`, if there is one. A copy or a correction of an
    order goes where the order went, for as long as that decision is open.
    """
    for key in order, user:
        if found := [one for one in candidates.get(key, ()) if one.asked <= time <= one.due]:
            if order is not None:
                candidates.setdefault(order, set()).add(max(found))
            return max(found)
    return None


async def match_waiting(session: Session, claim: Claim) -> None:
    """Matches the claim's rewards that are ready, unless another selector does it first."""
    rewards = NewEvents.joined(list(map(_rewards_in, claim.waiting.values())))
    times, envelope = rewards.events["time"], Envelope()
    order = np.lexsort((rewards.events["order"], times))
    is_ready = times[order] < claim.ready_before
    ready = rewards.only(order[is_ready])
    set_waiting(envelope, rewards.only(order[~is_ready]))
    counts = Counter(ready.events["experiment"].tolist())
    envelope.waiting_change = {number: -count for number, count in counts.items()}
    await _match(session, ready)
    with suppress(Stale):
        progress = Progress(takes=list(claim.waiting))
        if output := await commit(session, session.closing, ready, envelope, progress):
            session.mirror.ledger.delivered(output.entry)


def _rewards_in(content: bytes) -> NewEvents:
    batch = msgspec.msgpack.decode(content, type=StoredBatch)
    events = batch.records(None).events
    events = rows_at(events, events["message"].argsort())
    return NewEvents(events, batch.ids, batch.users)


async def _match(session: Session, rewards: NewEvents) -> None:
    """Gives them their decisions' ids. The others keep ids of their own, and end as unmatched."""
    events = rewards.events
    users, orders = index_keys(events, by_reward_id=False), index_keys(events)
    decisions = await _decisions_under(session, events, users, orders)
    columns = events["time"], users, orders, events["reward_id"]
    rows = zip(*(column.tolist() for column in columns), strict=True)
    for place, (time, user, order, reward_id) in enumerate(rows):
        if decision := decision_for(time, user, order if reward_id else None, decisions):
            rewards.ids[place] = decision.id
            events["flags"][place] |= INDEXED * bool(reward_id)
        else:
            events["window"][place] = 0


async def _decisions_under(
    session: Session, rewards: Events, users: np.ndarray, orders: np.ndarray
) -> dict[Hashable, set[Candidate]]:
    """The open decisions that each key of the index leads to."""
    has_id = rewards["reward_id"] > 0
    keys = np.append(users, orders[has_id])
    times, numbers = (np.append(rewards[n], rewards[n][has_id]) for n in ("time", "experiment"))
    decisions: dict[Hashable, set[Candidate]] = {}
    for most in _LATEST_ENTRIES:
        entries = await _latest_entries(session, keys, times, most)
        pairs = zip(numbers.tolist(), entries, strict=True)
        if named := list({(number, id_in(entry)) for number, own in pairs for entry in own}):
            await _add_candidates(session, named, decisions)
        unsure = [
            place
            for place, (key, time) in enumerate(zip(keys.tolist(), times.tolist(), strict=True))
            if len(entries[place]) == most
            if not (best := decision_for(time, key, None, decisions))
            or best.asked < time_in(entries[place][-1])
        ]
        if not unsure:
            break
        keys, times, numbers = keys[unsure], times[unsure], numbers[unsure]
    return decisions


async def _latest_entries(
    session: Session, keys: np.ndarray, times: np.ndarray, most: int
) -> list[list[bytes]]:
    mirror, step, entries = session.mirror, _ENTRIES_AT_ONCE // most, []
    spans = list(zip(heads(keys, 0 * times), heads(keys, times + 1), strict=True))
    for first in range(0, len(spans), step):
        look_up = partial(mirror.ledger.look_up, spans[first : first + step], most)
        entries += await mirror.store.patiently(look_up, seen_by="users")
    return entries


async def _add_candidates(
    session: Session, named: list[tuple[int, str]], decisions: dict[Hashable, set[Candidate]]
) -> None:
    """`named` has the experiment and the id of each record to read."""
    mirror = session.mirror
    joined, experiments, _ = record_keys([n for n, _ in named], [id_ for _, id_ in named])
    found = await mirror.store.patiently(lambda: mirror.ledger.read(joined), seen_by="users")
    events, starts, _, ends, texts = unpack(experiments, found)
    verdicts, owners, _ = judge(events, starts, ends, mirror.scales, texts)
    places = ((events["flags"] & INDEXED > 0) & (owners >= 0)).nonzero()[0]
    own = verdicts[["type", "record", "asked", "opened", "due"]][owners[places]].tolist()
    for key, row in zip(index_keys(rows_at(events, places)).tolist(), own, strict=True):
        verdict_type, record, asked, opened, due = row
        if verdict_type == DECISION:
            decisions.setdefault(key, set()).add(Candidate(asked, opened, named[record][1], due))
