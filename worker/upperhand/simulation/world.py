"""The truth of a simulation. Its clock counts decisions."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from upperhand.policies.inputs import Flags, Floats


class Bot(NamedTuple):
    """One user who makes a share of the requests for a time, and clicks on whatever is shown."""

    share: float
    start: float
    end: float


@dataclass(frozen=True)
class World:
    """How visitors respond to each arm, and how that changes."""

    rates: Floats
    """Each arm's chance that a pull converts."""
    later_rates: Floats | None = None
    """The rates of the second half, if they change."""
    amounts: Floats | None = None
    """Equally likely sizes of a conversion, a row for each arm. None: a conversion is a click."""
    joins: Floats | None = None
    """When each arm comes into play."""
    cycle: float = 0.0
    """All rates rise and fall by this share of themselves, once in each `cycle_length`."""
    cycle_length: float = 1.0
    sale: float = 1.0
    """All rates are multiplied by this from `sale_from` until `sale_until`."""
    sale_from: float = 0.0
    sale_until: float = math.inf
    lateness: Floats | None = None
    """Each arm's mean delay as a multiple of the traffic's."""
    bot: Bot | None = None
    position_bias: Floats | None = None
    """What each position of a slate multiplies the rates by. None: a decision is one arm."""

    @property
    def sizes(self) -> Floats:
        return np.ones((len(self.rates), 1)) if self.amounts is None else self.amounts

    def rates_at(self, now: float, end: float) -> Floats:
        rates = self.rates if self.later_rates is None or 2 * now < end else self.later_rates
        level = 1.0 + self.cycle * math.sin(math.tau * now / self.cycle_length)
        return rates * (level * self.sale if self.sale_from <= now < self.sale_until else level)

    def in_play_at(self, now: float) -> Flags:
        return np.ones(len(self.rates), np.bool_) if self.joins is None else self.joins <= now

    def bot_share_at(self, now: float) -> float:
        return self.bot.share if self.bot and self.bot.start <= now < self.bot.end else 0.0


@dataclass(frozen=True)
class Traffic:
    """How many decisions there are, and how they and their feedback reach the service."""

    pulls: int
    """Expected, in each position: there are `pulls / show_rate` decisions."""
    batch: int = 1
    """The decisions that a selector makes at once."""
    delay: float = 0.0
    """The mean of a reward's exponential delay, in decisions."""
    show_rate: float = 1.0
    selectors: int = 1
    """Each makes one batch on the same statistics before any sees the others' work."""
    per_second: float = 1000.0
    """Decisions a second. It sets how often the evidence is reviewed, and every span of time."""

    @property
    def decisions(self) -> int:
        return round(self.pulls / self.show_rate)
