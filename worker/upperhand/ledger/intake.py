"""Turns one batch of input records into events, and the envelope of its output."""

import re
from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from itertools import groupby
from operator import attrgetter

import msgspec
import numpy as np

from upperhand.config import Config
from upperhand.inputs.arrivals import Arrivals
from upperhand.inputs.checks import Unusable
from upperhand.inputs.decoding import Decoder, Inbox, Pile
from upperhand.inputs.starts import drop_before_start
from upperhand.ledger.admission import GIVEN_HEADER, admit
from upperhand.ledger.batch import Envelope, set_waiting
from upperhand.ledger.choosing.drafting import Chooser
from upperhand.ledger.feedback import impression_events, reward_events
from upperhand.ledger.output import encode
from upperhand.ledger.rules.events import GIVEN, RATING, NewEvents
from upperhand.ledger.selections import decode_selection, selection_events
from upperhand.ledger.session import Session
from upperhand.ledger.users.erasing import hide_erased
from upperhand.ledger.users.sticky import keep_arms
from upperhand.messages import Outcome, Rejected, Request, Selection, to_milliseconds, to_time
from upperhand.streaming.runs import Partition, Run

ERASED_USER = "upperhand-erased"
"""It stands for an erased user in a forwarded rating, which must name someone."""

_key, _headers = attrgetter("key"), attrgetter("headers")
_WAITING = "waiting", "waiting_since", "waiting_change"
_JSON_VALUES = re.compile(r'"((?:[^"\\]|\\.)*+)"?|(-?\d+)', re.DOTALL)


class Intake:
    """Decodes, checks and drafts, for the selector and for a rebuild alike."""

    def __init__(self, config: Config, chooser: Chooser, arrivals: Arrivals) -> None:
        self._config, self.decoder = config, Decoder(config)
        self._chooser, self._arrivals = chooser, arrivals

    async def decode(self, session: Session, runs: Mapping[Partition, Run]) -> Inbox:
        inbox = self.decoder.decode(runs)
        drop_before_start(inbox, runs, session.control.state, self._arrivals.topic_ids)
        await admit(inbox, session)
        if session.overloaded:
            self._drop_overloaded(inbox.requests, session)
        return inbox

    async def draft(
        self, session: Session, inbox: Inbox, answering: bool = True
    ) -> tuple[NewEvents, Envelope]:
        """The events start with those of the requests that are left in the inbox.

        Unless `answering`, a request only adds its time and its details to its decision.
        """
        arrivals, parts = self._arrivals, []
        experiments = session.experiments
        if given := self._take_given(inbox, session):
            parts.append(await selection_events(GIVEN, given, session))
        if requests := inbox.requests.messages:
            await session.mirror.freshen("agent")
            drafted = self._chooser.draft(experiments, requests, now := session.clock())
            arrived = arrivals.times_of(inbox.requests.records, inbox.requests.partitions)
            drafted.events["lead"] = np.maximum(now - arrived, 0)
            parts.insert(0, drafted)
        if inbox.impressions.messages:
            parts.append(impression_events(inbox.impressions, experiments, arrivals))
        envelope = _envelope_of(inbox.requests)
        if inbox.rewards.messages:
            rewards, by_user = reward_events(inbox.rewards, experiments, arrivals)
            parts.append(rewards)
            set_waiting(envelope, by_user)

        new = NewEvents.joined(parts)
        envelope.rejected = [
            encode(_without_erased(r, session, self.decoder)) for r in inbox.rejected
        ]
        hide_erased(new, session, envelope)
        if not answering:
            new.events["arm"][: envelope.answered] = 0
            waiting = {name: getattr(envelope, name) for name in _WAITING}
            return new, Envelope(**waiting)
        await keep_arms(session, new)
        for place in (new.events["type"] == RATING).nonzero()[0].tolist():
            outcome = _unprompted(new, place, session)
            envelope.unprompted.setdefault(outcome.experiment, []).append(encode(outcome))
        return new, envelope

    def _drop_overloaded(self, requests: Pile[Request], session: Session) -> None:
        """A new answer could name another arm than the visitor saw, and would get the feedback."""
        times, answered = (
            self._arrivals.times_of(requests.records, requests.partitions),
            session.overloaded,
        )
        pairs = zip(requests.messages, times.tolist(), strict=True)
        requests.keep([time > answered.get((str(r.experiment), str(r.id)), 0) for r, time in pairs])
        if session.mirror.closed_before > session.overloaded_until:
            answered.clear()

    def _take_given(self, inbox: Inbox, session: Session) -> list[Selection]:
        """One that reached Kafka after its window is dropped: its decision may have closed."""
        pile, given = inbox.requests, []
        if not any(map(_headers, pile.records)):
            return []
        inbox.requests = Pile[Request]()
        for request, record, partition in zip(
            pile.messages, pile.records, pile.partitions, strict=True
        ):
            is_own = partition.topic == self._config.topics.requests
            if not (is_own and GIVEN_HEADER in record.headers):
                inbox.requests.add([request], [record], partition)
            elif selection := decode_selection(record):
                opened = to_milliseconds(selection.time)
                window = session.experiments[selection.experiment].record.window_at(opened)
                if abs(record.timestamp - opened) <= window:
                    given.append(selection)
        return given


def _unprompted(new: NewEvents, place: int, session: Session) -> Outcome:
    event, user = new.events[place], new.users[place]
    roster, time = session.mirror.numbered[event["experiment"]], event["stamp"] or event["time"]
    return Outcome(
        roster.name,
        new.ids[place],
        roster.arms[event["arm"] - 1],
        float(event["value"]),
        to_time(int(time)),
        None if user == ERASED_USER else user,
        unprompted=True,
    )


def _envelope_of(requests: Pile[Request]) -> Envelope:
    envelope = Envelope(answered=len(requests.messages))
    if (keys := list(map(_key, requests.records))).count(None) < len(keys):
        # Following the request's partition keeps each key in one partition, with no hashing.
        envelope.keys = keys
        envelope.spreads = [(p.partition, len(list(r))) for p, r in groupby(requests.partitions)]
    if any(map(_headers, requests.records)):
        envelope.headers = list(map(list, map(_headers, requests.records)))
    return envelope


def _without_erased(rejected: Rejected, session: Session, decoder: Decoder) -> Rejected:
    """A message that cannot be read has no known user, so any of its values may be one."""
    if len(session.control.state.erased):
        with suppress(Unusable):  # Bytes that do not fit their schema may name anyone.
            event = decoder.as_json(rejected.topic, b64decode(rejected.payload_base64))
            found = _JSON_VALUES.findall(event.decode(errors="replace"))
            values: list[str | None] = [_unescaped(a or b) for a, b in found]
            if session.without_erased(values) is values:
                return rejected
        rejected.payload_base64, rejected.truncated = "", True
    return rejected


def _unescaped(text: str) -> str:
    try:
        return msgspec.json.decode(f'"{text}"', type=str) if "\\" in text else text
    except msgspec.DecodeError:
        return text
