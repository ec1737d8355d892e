"""Visitors who answer each selection with the events that the ledger would record."""

import math
from typing import Any

import numpy as np

from upperhand.ledger.rules.events import (
    EVENT,
    FULL_WEIGHT,
    IMPRESSION,
    PULLED,
    REQUEST,
    REWARD,
    Events,
    Indices,
)
from upperhand.policies import UserWeights
from upperhand.policies.inputs import Floats, Ints
from upperhand.runtime.compiled import kernel, step
from upperhand.simulation.world import Traffic, World

CURVE_POINTS = 100
_WINDOW = 2**50  # no decision closes
_LATE = np.dtype(
    [("arrives", "f8"), ("opened", "f8"), ("arm", "i8"), ("size", "f8"), ("discount", "i8")]
)


class Visitors:
    """The visitors of one run, and what they have earned and lost so far."""

    def __init__(
        self, world: World, traffic: Traffic, rng: np.random.Generator, place: int = 0
    ) -> None:
        """In a slate they see one `place`, counted from 0, which the arm of that rank deserves."""
        arms, self._place = len(world.rates), place
        self._bias = 1.0 if world.position_bias is None else world.position_bias[place]
        self.earned = np.zeros((3, arms))
        """Each arm's pulls, conversions and rewards, with those still on their way."""
        self.curve = np.zeros((2, min(CURVE_POINTS, traffic.decisions)))
        """The pulls and the regret in each part of the run. A bot's pulls count in neither."""
        self._world, self._rng, self._users = world, rng, UserWeights()
        self._decisions, self._sizes = traffic.decisions, world.sizes
        self._worth = self._sizes.mean(axis=1)
        self._delays = traffic.delay * (np.ones(arms) if world.lateness is None else world.lateness)
        self._setting = self._decisions, float(traffic.show_rate), 1000.0 / traffic.per_second
        self._late, self._late_count = np.empty(0, _LATE), 0
        _seed(int(rng.integers(2**32)))

    def respond(self, chosen: Ints, done: int) -> tuple[Events, Indices, Indices]:
        """The records that these selections open, and the earlier ones that now get a reward.

        Record i is `events[bounds[0, i]:bounds[1, i]]`. The last array has the bounds that the
        earlier records had before.
        """
        world, size = self._world, len(chosen)
        rates = self._bias * world.rates_at(done + (size - 1) / 2, self._decisions)
        worth = rates * self._worth
        gaps = np.sort(worth[world.in_play_at(done)])[-1 - self._place] - worth
        is_bot, discounts = np.zeros(size, np.bool_), np.zeros(size, np.int64)
        if world.bot:
            is_bot = self._rng.random(size) < world.bot_share_at(done)
            weights = self._users.weigh(is_bot.astype(np.uint64))
            discounts = FULL_WEIGHT - np.rint(FULL_WEIGHT * weights).astype(np.int64)
        if self._late_count + size > len(self._late):
            self._late = np.resize(self._late, 2 * (self._late_count + size))
        due = int(np.count_nonzero(self._late["arrives"][: self._late_count] < done + size))
        events, bounds = np.zeros(3 * (due + size), EVENT), np.empty((2, due + size), np.int64)
        self._late_count = _respond(
            chosen, is_bot, discounts, done, self._setting, rates, gaps, self._sizes, self._delays,
            self._late, self._late_count, events, bounds, self.earned, self.curve,
        )  # fmt: skip
        return events[: bounds[1, -1]], bounds, bounds[:, :due] - np.array([[0], [1]])


@kernel
def _seed(seed: int) -> None:
    # Numba's own generator: handing it numpy's would cost more than a small batch does.
    np.random.seed(seed)


@step
def _record(
    events: Any, at: int, time: int, arm: int, discount: int, shown: bool, at_once: bool
) -> int:
    """Writes a selection, and its impression if it needs and gets one."""
    event = events[at]
    event.type, event.time, event.window, event.arm = REQUEST, time, _WINDOW, arm + 1
    event.flags, event.discount = PULLED * at_once, discount
    if at_once or not shown:
        return at + 1
    events[at + 1].type, events[at + 1].time = IMPRESSION, time
    return at + 2


@step
def _reward(events: Any, at: int, time: int, size: float) -> int:
    events[at].type, events[at].time, events[at].value = REWARD, time, size
    return at + 1


@kernel
def _respond(
    chosen: Ints,
    is_bot: Any,
    discounts: Indices,
    done: int,
    setting: tuple[int, float, float],
    rates: Floats,
    gaps: Floats,
    sizes: Floats,
    delays: Floats,
    late: Any,
    late_count: int,
    events: Any,
    bounds: Indices,
    earned: Floats,
    curve: Floats,
) -> int:
    decisions, show_rate, ms = setting
    end, at_once, at, record = done + len(chosen), show_rate == 1.0, 0, 0
    for place in range(late_count - 1, -1, -1):
        one = late[place]
        if one.arrives < end:
            bounds[0, record] = at
            at = _record(events, at, int(one.opened * ms), one.arm, one.discount, True, at_once)
            at = bounds[1, record] = _reward(events, at, int(one.arrives * ms), one.size)
            record, late_count = record + 1, late_count - 1
            late[place] = late[late_count]

    for row in range(len(chosen)):
        arm, now, luck = int(chosen[row]), done + row, np.random.random()
        shown, bounds[0, record] = luck < show_rate, at
        at = _record(events, at, int(now * ms), arm, discounts[row], shown, at_once)
        if shown and not is_bot[row]:
            point = int((now + 0.5) * curve.shape[1] / decisions)
            earned[0, arm] += 1.0
            curve[0, point] += 1.0
            curve[1, point] += gaps[arm]
        if luck < show_rate * (1.0 if is_bot[row] else rates[arm]):
            size = sizes[arm, int(np.random.random() * sizes.shape[1])]
            earned[1, arm] += not is_bot[row]
            earned[2, arm] += size * (not is_bot[row])
            arrives = now - math.log(1.0 - np.random.random()) * delays[arm]
            if arrives < end:
                at = _reward(events, at, int(arrives * ms), size)
            elif arrives < decisions:
                one, late_count = late[late_count], late_count + 1
                one.arrives, one.opened, one.arm = arrives, now, arm
                one.size, one.discount = size, discounts[row]
        bounds[1, record], record = at, record + 1
    return late_count
