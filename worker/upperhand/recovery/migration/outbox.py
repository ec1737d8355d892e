"""The Kafka records that an outbox entry of format 1 stands for."""

from collections.abc import Mapping
from typing import Any

from msgspec import msgpack

from upperhand.config import Topics
from upperhand.ledger.counters.roster import Roster
from upperhand.ledger.output import NO_ARM, OVERLOADED, PAUSED, encode, keyed_outcomes
from upperhand.messages import Outcome, Selection, to_time
from upperhand.recovery.migration.format1 import ClosedRecord, Decision, Draft
from upperhand.streaming.publisher import RecordSet

_Rosters = Mapping[int, Roster]


def record_sets_of(entry: list[bytes], rosters: _Rosters, topics: Topics) -> list[RecordSet]:
    result, packed_draft, records, ids = entry
    draft = msgpack.decode(packed_draft, type=Draft) if packed_draft else Draft()
    outcomes = _outcomes(result, ids, rosters) if ids else draft.unprompted
    record_sets = keyed_outcomes(outcomes, topics)
    values, first = _selections(result, draft, records, rosters) if draft.ids else [], 0
    for spread, count in draft.spreads or [(None, len(values))]:
        own = slice(first, first := first + count)
        keys, headers = draft.keys[own], draft.headers[own]
        record_sets.append(RecordSet(topics.selections, values[own], keys, headers, spread))
    return [*record_sets, RecordSet(topics.rejected, draft.rejected)]


def _details(d: Decision, roster: Roster, with_lists: bool) -> dict[str, Any]:
    """The fields that a selection and its outcome share."""
    lists = {"arms": d.only, "exclude": d.exclude} if with_lists else {}
    return {
        "arm": roster.names[d.arm],
        "time": to_time(d.opened),
        "propensity": d.propensity or None,
        "policy": d.policy or None,
        "holdout": d.holdout,
        "eligible": d.eligible or None,
        **({"model": d.model, "affinity": d.affinity} if d.model else {}),
        **{
            k: [roster.names[n] for n in arms]
            for k, arms in lists.items()
            if isinstance(arms, list)
        },
    }


def _selections(result: bytes, draft: Draft, records: bytes, rosters: _Rosters) -> list[bytes]:
    drafted = msgpack.decode(records, type=list[Decision])
    amendments = tuple[list[int], list[bool], list[int], list[Decision]]
    repeats, paused, overloaded, originals = msgpack.decode(result, type=amendments)
    first = dict(zip(repeats, originals, strict=True))
    reasons = dict.fromkeys(overloaded, OVERLOADED)
    reasons |= {
        place: PAUSED for place, is_paused in zip(repeats, paused, strict=True) if is_paused
    }
    values = []
    for place, (id_, user, kind) in enumerate(
        zip(draft.ids, draft.users, draft.kinds, strict=True)
    ):
        decision, roster = first.get(place, drafted[kind]), rosters[draft.experiments[kind]]
        reason = reasons.get(place) if decision.arm else NO_ARM
        details = _details(decision, roster, draft.over_http and reason not in (NO_ARM, PAUSED))
        if reason in (NO_ARM, PAUSED):
            details["arm"] = details["propensity"] = None
        values.append(encode(Selection(roster.name, id_, user=user, reason=reason, **details)))
    return values


def _outcomes(result: bytes, listed: bytes, rosters: _Rosters) -> dict[str, list[bytes]]:
    _, ids, users = msgpack.decode(listed, type=tuple[Any, list[str], list[str | None]])
    pulls = tuple[list[int], list[int], list[int], list[ClosedRecord]]
    places, kinds, experiments, decisions = msgpack.decode(result, type=pulls)
    outcomes: dict[str, list[bytes]] = {}
    for place, kind in zip(places, kinds, strict=True):
        decision, roster = decisions[kind], rosters[experiments[kind]]
        silence = roster.scale[0] != "rating" and 0.0
        reward, selected, shown_to = decision.verdict or (silence, decision.arm, "")
        outcome = Outcome(
            roster.name,
            ids[place],
            reward=None if reward is False else reward,
            user=(users[place] if selected else None) or shown_to or None,
            selected=None if selected == decision.arm else roster.names[selected],
            **_details(decision, roster, with_lists=True),
        )
        outcomes.setdefault(roster.name, []).append(encode(outcome))
    return outcomes
