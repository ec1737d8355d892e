"""One decision's story, from Redis while it is open and from Kafka's topics."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Literal

import msgspec
import numpy as np

from upperhand.config import Experiment
from upperhand.control.follower import read_control
from upperhand.control.seeding import find_experiment, record_of
from upperhand.control.state import ControlState
from upperhand.inputs.checks import Unusable
from upperhand.inputs.features import read_context
from upperhand.ledger.counters.mirror import Mirror
from upperhand.ledger.output import UNAVAILABLE
from upperhand.ledger.rules import events
from upperhand.ledger.rules.judge import judge
from upperhand.ledger.rules.keys import record_keys
from upperhand.ledger.rules.verdicts import DECISION, Judgement
from upperhand.log import outcomes_of, read_log
from upperhand.messages import Context, Outcome, Selection, check_name, to_milliseconds, to_time
from upperhand.reports.influences import Influences, influences_on
from upperhand.reports.message_search import FoundMessage, MessageSearch, Period
from upperhand.reports.user_story import FieldSearch, Order, earlier_selection, orders_within
from upperhand.runtime.clock import milliseconds
from upperhand.runtime.errors import BadInput, Unreachable
from upperhand.runtime.user_keys import user_keys
from upperhand.store.connection import Store
from upperhand.streaming.clients import KafkaClients

# How far beyond a decision's window its messages are looked for.
MARGIN = 10 * 60_000

State = Literal["open", "closed", "never shown", "not recorded", "no decision"]

_OPENING = {"arm", "slate"}
_TYPES = {"request": events.REQUEST, "impression": events.IMPRESSION, "reward": events.REWARD}


class Story(msgspec.Struct):
    """What is known of one decision. Its `events` leave out those of others with the same id."""

    experiment: str
    id: str
    state: State = "no decision"
    opened: datetime | None = None
    closes: datetime | None = None
    selection: Selection | None = None
    outcome: Outcome | None = None
    events: list[FoundMessage] = []
    earlier_outcomes: int = 0
    """Of decisions that had the same id before."""
    places: list[Outcome] = []
    """The outcomes of a slate, by position. `outcome` is the first of them."""
    kept_from: Selection | None = None
    """The user's selection before this one, whose arm they kept."""
    orders: list[Order] = []
    """The user's rewards with no `id` that came while this decision was open."""
    influences: Influences | None = None


async def explain(
    clients: KafkaClients, name: str, id_: str, period: Period = (None, None)
) -> Story:
    """The latest decision with this id in the period, or the one that got the order with it."""
    control, config = await read_control(clients), clients.config
    experiment, record = (
        find_experiment(control, config, name),
        control.experiment_records.get(name),
    )
    window_at = (record if record and record.windows else record_of(name, experiment, 0)).window_at
    check_name(id_, "an id")
    story = Story(name, id_)
    with suppress(Unreachable):  # Kafka alone tells nearly all.
        await _look_in_redis(clients, story, period)
    if not story.opened:
        await _look_in_log(clients, story, period)
    if not (story.outcome and story.outcome.imported):
        if story.opened:
            opened, (since, until) = to_milliseconds(story.opened), period
            reach = window_at(opened) + MARGIN
            # Past `until` too, since a later decision may be what a message belongs to.
            searched: Period = since or opened - reach, max(until or 0, opened + reach)
        else:
            searched = period
        async with clients.reader() as reader:
            search = MessageSearch(config, reader, name, id_)
            selections, messages = (
                await search.selections(searched),
                await search.messages(searched),
            )
        _tell_apart(story, selections, messages, period, window_at)
    if not story.opened and not story.events:
        if experiment.rewards_by == "user" and (
            decision := await _decision_of_order(clients, story, period, window_at)
        ):
            return await explain(clients, name, decision, period)
        raise BadInput(f"no message of {name!r} that Kafka still holds has the id {id_!r}")
    if experiment.sticky or experiment.rewards_by == "user":
        await _look_at_user(clients, story, experiment, control, window_at)
    if story.selection and user_keys([story.selection.user])[0] in control.erased:
        story.selection.user = story.selection.context = None
    for found in story.events:
        if "user" in found.message and user_keys([str(found.message["user"])])[0] in control.erased:
            del found.message["user"]
            found.message.pop("context", None)
    choice = story.outcome if story.outcome and story.outcome.model else story.selection
    if choice and choice.model and choice.arm and (context := _context_of(story, experiment)):
        story.influences = await influences_on(
            clients, control, name, choice.model, choice.arm, context
        )
    return story


def _context_of(story: Story, experiment: Experiment) -> Context | None:
    for own in story.outcome, story.selection:
        if own and own.context:
            return own.context
    requests = (m.message for m in story.events if m.kind == "request" and not m.rejected)
    with suppress(Unusable):
        return read_context(next(requests, {}).get("context"), experiment.context)
    return None


def _within(time: int, period: Period) -> bool:
    since, until = period
    return (since is None or since <= time) and (until is None or time < until)


async def _look_in_redis(clients: KafkaClients, story: Story, period: Period) -> None:
    async with Store(clients.config) as store:
        with store.reaching():
            mirror = await Mirror.load_if_any(store)
            if not mirror or not (roster := mirror.rosters.get(story.experiment)):
                return
            found = await mirror.ledger.read(record_keys([roster.number], [story.id]).joined)
    records = events.unpack(np.array([roster.number]), found)
    verdicts = judge(records.events, records.starts, records.ends, mirror.scales).verdicts
    decisions = verdicts[verdicts["type"] == DECISION][["opened", "due"]].tolist()
    if own := [(opened, due) for opened, due in decisions if _within(opened, period)]:
        story.state, (story.opened, story.closes) = "open", map(to_time, max(own))


async def _look_in_log(clients: KafkaClients, story: Story, period: Period) -> None:
    log = await read_log(clients, story.experiment, only_id=story.id)
    outcomes = outcomes_of(story.experiment, log.sort_by("time"))
    if outcomes := [found for found in outcomes if _within(to_milliseconds(found.time), period)]:
        story.state, story.opened = "closed", outcomes[-1].time
        latest = [outcome for outcome in outcomes if outcome.time == story.opened]
        story.places = sorted((o for o in latest if o.position), key=lambda o: o.position or 0)
        story.outcome = (story.places or latest)[0]
        story.earlier_outcomes = len({outcome.time for outcome in outcomes}) - 1


async def _look_at_user(
    clients: KafkaClients,
    story: Story,
    experiment: Experiment,
    control: ControlState,
    window_at: Callable[[int], int],
) -> None:
    told = story.selection or story.outcome
    named = (found.message.get("user") for found in story.events)
    user = next(filter(None, [told and told.user, *named]), None)
    if not (user and story.opened) or user_keys([str(user)])[0] in control.erased:
        return
    opened = to_milliseconds(story.opened)
    async with clients.reader() as reader:
        search = FieldSearch(clients.config, reader, story.experiment, "user", str(user))
        if experiment.sticky and told and told.sticky:
            story.kept_from = await earlier_selection(search, opened, experiment.sticky)
        if experiment.rewards_by == "user":
            due = opened + (window := window_at(opened))
            orders = await orders_within(search, (opened - window - MARGIN, due + 1), window_at)
            story.orders = [
                order
                for order in orders
                if order.decision == story.id or order.reward.time >= story.opened
            ]


async def _decision_of_order(
    clients: KafkaClients, story: Story, period: Period, window_at: Callable[[int], int]
) -> str | None:
    """For the reward by user whose `reward_id` is the story's id. None if there is no such."""
    async with clients.reader() as reader:
        arguments = clients.config, reader, story.experiment
        found = await FieldSearch(*arguments, "reward_id", story.id).messages(period)
        if not (rewards := [m for m in found if "user" in m.message and not m.rejected]):
            return None
        time, user = to_milliseconds(rewards[0].time), str(rewards[0].message["user"])
        span = time - 2 * window_at(time) - MARGIN, time + MARGIN
        orders = await orders_within(FieldSearch(*arguments, "user", user), span, window_at)
    for order in orders:
        if order.reward == rewards[0] and not order.decision:
            raise BadInput(f"order {story.id!r} is unmatched: its user had no open decision then")
    own = (order.decision for order in orders if order.reward == rewards[0])
    return next(own, str(rewards[0].message.get("id", "")))


def _tell_apart(
    story: Story,
    selections: list[Selection],
    messages: list[FoundMessage],
    period: Period,
    window_at: Callable[[int], int],
) -> None:
    """Asks the judge which decision each message belongs to, and keeps those of the story's."""
    given = [s for s in selections if s.arm and s.reason in (None, UNAVAILABLE)]
    verdicts, owners, _ = _judged(given, messages, window_at)
    rows = [row for row, verdict in enumerate(verdicts) if verdict["type"] == DECISION]
    openings = {row: to_time(int(verdicts["opened"][row])) for row in rows}
    eligible = [row for row in rows if _within(verdicts["opened"][row], period)]
    latest = max(eligible, key=openings.__getitem__, default=None)
    if latest is not None and (not story.opened or openings[latest] > story.opened):
        story.earlier_outcomes += story.outcome is not None
        story.outcome, story.places, story.opened, story.closes = None, [], openings[latest], None
        story.state = "open" if milliseconds() < verdicts["due"][latest] else "never shown"
    if not story.opened:
        story.selection, story.events = selections[-1] if selections else None, messages
        if story.selection:
            story.opened, story.state = story.selection.time, "not recorded"
        return

    opened = to_milliseconds(story.opened)
    story.closes = story.closes or to_time(opened + window_at(opened))
    own = next((row for row in rows if openings[row] == story.opened), None)
    if own is not None and verdicts["selection"][own] >= 0:
        story.selection = given[verdicts["selection"][own]]
    times = sorted({*openings.values(), story.opened})
    for found, owner in zip(messages, owners[len(given) :].tolist(), strict=True):
        # A message of no decision goes with the last one that opened before it, or the first.
        nearest = max((time for time in times if time <= found.time), default=times[0])
        if openings.get(owner, nearest) == story.opened:
            found.late = found.time > story.closes
            story.events.append(found)


def _judged(
    selections: list[Selection], messages: list[FoundMessage], window_at: Callable[[int], int]
) -> Judgement:
    arms = {name: number for number, name in enumerate({s.arm for s in selections}, 1)}
    types = [events.GIVEN if s.reason else events.PUBLISHED for s in selections]
    # A rejected message takes the part of a request that opens nothing, and its verdict is unused.
    types += [events.REQUEST if m.rejected else _TYPES[m.kind] for m in messages]
    rows = np.zeros(len(types), events.EVENT)
    rows["type"] = types
    moments = [s.time for s in selections] + [m.time for m in messages]
    rows["time"] = times = list(map(to_milliseconds, moments))
    rows["window"] = list(map(window_at, times))
    names_arm = [
        m.kind == "impression" and bool(_OPENING & m.message.keys()) and not m.rejected
        for m in messages
    ]
    rows["arm"] = [*(arms[s.arm] for s in selections), *names_arm]
    judgement = judge(rows, np.array([0]), np.array([len(rows)]), np.zeros((1, 2)))
    judgement.owners[len(selections) :][[bool(m.rejected) for m in messages]] = -1
    return judgement
