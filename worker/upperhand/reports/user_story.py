"""What a user's other messages say of a decision: why it kept its arm, and which orders it got."""

from collections.abc import Callable, Hashable
from typing import Any

import msgspec

from upperhand.config import Config
from upperhand.ledger.output import UNAVAILABLE
from upperhand.ledger.users.matching import Candidate, decision_for
from upperhand.messages import Selection, to_milliseconds
from upperhand.reports.message_search import FoundMessage, MessageSearch, Period
from upperhand.streaming.reader import Reader

_FIRST_LOOK_BACK = 3_600_000


class Order(msgspec.Struct):
    """A reward by user, and the id of the decision that got it, if any did."""

    reward: FoundMessage
    decision: str | None


class FieldSearch(MessageSearch):
    """Finds the messages that have some value in another field than `id`."""

    def __init__(
        self, config: Config, reader: Reader, experiment: str, field: str, value: str
    ) -> None:
        super().__init__(config, reader, experiment, value)
        self._field = field

    def _is_ours(self, message: Any) -> bool:
        value = getattr(message, self._field, None)
        return value is not None and (str(message.experiment), str(value)) == self._names


async def earlier_selection(search: FieldSearch, opened: int, sticky: float) -> Selection | None:
    """The user's last one before this time. Most users come back soon, so it looks there first."""
    oldest, until, span = opened - round(1000 * sticky), opened + 1, _FIRST_LOOK_BACK
    while until > oldest:
        since = max(until - span, oldest)
        # Kafka has a selection a moment after its time.
        found = await search.selections((since, until + 60_000))
        if earlier := [s for s in found if s.arm and to_milliseconds(s.time) < opened]:
            return earlier[-1]
        until, span = since, 8 * span
    return None


async def orders_within(
    search: FieldSearch, period: Period, window_at: Callable[[int], int]
) -> list[Order]:
    """The user's, oldest first. Those of the period's first window may lack their decisions."""
    selections, messages = await search.selections(period), await search.messages(period)
    messages = [found for found in messages if not found.rejected]
    openings = [(s.id, s.time) for s in selections if s.arm and s.reason in (None, UNAVAILABLE)]
    shown = [m for m in messages if m.kind == "impression" and "arm" in m.message]
    selected = {id_ for id_, _ in openings}
    openings += [(id_, m.time) for m in shown if (id_ := str(m.message["id"])) not in selected]
    requests: dict[str, list[int]] = {}
    for found in messages:
        if found.kind == "request":
            requests.setdefault(str(found.message["id"]), []).append(to_milliseconds(found.time))

    candidates: dict[Hashable, set[Candidate]] = {"user": set()}
    for id_, time in openings:
        opened = to_milliseconds(time)
        window = window_at(opened)
        asked = min([opened, *(at for at in requests.get(id_, ()) if at >= opened - window)])
        candidates["user"].add(Candidate(asked, opened, id_, opened + window))
    orders = []
    for found in [m for m in messages if m.kind == "reward"]:
        time_ms, fields = to_milliseconds(found.time), found.message
        key = ("order", str(fields["reward_id"])) if "reward_id" in fields else None
        if "id" not in fields:
            decision = decision_for(time_ms, "user", key, candidates)
            orders.append(Order(found, decision.id if decision else None))
        elif key:
            own = {one for one in candidates["user"] if one.id == str(fields["id"])}
            candidates.setdefault(key, set()).update(own)
    return orders
