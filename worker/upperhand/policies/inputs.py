"""What goes into a choice and what comes out. Arms are rows, and arrays are C-contiguous."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from upperhand.policies.evidence import Evidence

Floats = NDArray[np.float64]
Ints = NDArray[np.int32]
Flags = NDArray[np.bool_]

Totals = Floats
"""[arms, len(Counter)]: exact and cumulative, in raw reward units."""
Affinity = Callable[[Ints, Ints], NDArray[np.float32]]
"""Request rows and arms in; the matrix of their users' affinities out, 1 where unknown."""

NO_ARM = -1


class Counter(IntEnum):
    """The columns of `Totals`. The imported ones are not included in the others."""

    SELECTIONS = 0
    SHOWN = 1  # selections that became a pull of the same arm
    PULLS = 2  # also choices made elsewhere
    OBSERVED = 3  # pulls with a known reward
    EXPOSURE = 4  # the users' affinities, summed over observed pulls
    REWARD_SUM = 5
    REWARD_SQUARES = 6
    IMPORTED_PULLS = 7
    IMPORTED_REWARD_SUM = 8
    IMPORTED_REWARD_SQUARES = 9


class Observed(IntEnum):
    """The columns of an array of observations. A row is a signed change that the ledger counted.

    The last four are in raw reward units, and are already multiplied by the user's weight.
    """

    ARM = 0
    OPENED = 1  # when the decision opened, in ms since 1970
    DELAY = 2  # the ms from then until a change of reward arrived, or else 0
    COUNT = 3  # observed pulls
    EXPOSURE = 4
    REWARD = 5
    SQUARES = 6


@dataclass(frozen=True, slots=True)
class Rules:
    """An experiment's settings, as far as they bear on choosing."""

    policy: str = "ucb"
    low: float = 0.0
    high: float = 1.0
    silence_is_zero: bool = True
    floor: float | None = None
    """The share of traffic spread evenly. None takes the policy's own."""
    half_life: float | None = None
    """In seconds."""
    history_weight: float = 1000.0
    """The most pulls that an arm's imported history may weigh."""
    pull_at_selection: bool = False
    """Whether a selection is a pull at once, with no impression."""


class Placement(NamedTuple):
    """What the places of a slate are worth, and what that means for each arm's record."""

    bias: Floats
    """For each place, what a pull earns there relative to the first. The rest are by arm."""
    reach: Floats
    """How often its places come into view, relative to the average place."""
    doubt: Floats
    """The variance that errors in the bias add to its log rate."""
    history: Floats
    """The exposure of its average imported pull."""


@dataclass(slots=True)
class Statistics:
    """All that is known of an experiment's arms. `totals` may be newer than `evidence`."""

    totals: Totals
    evidence: "Evidence"
    unit_reward: Floats
    in_play: Flags
    placement: Placement | None = None
    """None without slates."""


@dataclass(slots=True)
class Eligibility:
    """Request i lists `arms[offsets[i]:offsets[i + 1]]`; repeats and arms out of play may occur.

    Where `only[i]`, those are its eligible arms. Elsewhere they are the ones that it excludes.
    """

    offsets: Ints
    arms: Ints
    only: Flags


@dataclass(slots=True)
class Batch:
    """The requests that are decided together."""

    size: int
    crowd: float = 1.0
    """How many selectors decide on these same statistics at once."""
    eligibility: Eligibility | None = None
    holdout: Flags | None = None
    affinity: Affinity | None = None
    optimism: Affinity | None = None
    """The affinities raised by the model's own doubt. Choices go by these, if there are any."""


@dataclass(slots=True)
class Choices:
    """The answer to each request of a batch. For slates each array is [requests, places]."""

    arm: Ints
    """`NO_ARM`, with a propensity of 0, where there is nothing to offer."""
    propensity: Floats
    affinity: NDArray[np.float32] | None = None
    """The user's affinity for the chosen arm, if the batch came with affinities."""


class Curves(NamedTuple):
    """Each arm's score for a place: `upper`, which falls toward `mean` as 1 / sqrt(weight)."""

    mean: Floats
    upper: Floats
    weight: Floats
    gains: Floats
    """The weight that a selection adds at each place."""
    look_ahead: float = 0.0
    """An arm has a place to itself if it would keep it with this much more of its own weight."""
    ranked: bool = True
    """Whether better arms get better places."""
