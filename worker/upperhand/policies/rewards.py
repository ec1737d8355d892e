"""Arithmetic on sums of rewards. It takes arrays under numpy, and one arm's sums when compiled."""

from typing import Any

import numpy as np

from upperhand.policies.inputs import Rules

# A few orders say little about how large the next can be, so their spread is taken to be wider.
UNSEEN_ORDERS = 4.0
# An amount's dispersion comes mostly from its largest values, but an arm looks bad for lack of
# ordinary ones. So the prior and the probes count in smaller clicks.
AMOUNT_CLICK = 0.5

Scale = tuple[float, float, float]


def scale_of(rules: Rules) -> Scale:
    return float(rules.low), float(rules.high - rules.low), float(rules.history_weight)


def scaled(count: Any, total: Any, squares: Any, scale: Scale) -> tuple[Any, Any]:
    """The sum and the sum of squares that these rewards have on the range from 0 to 1."""
    low, span, _ = scale
    return (total - low * count) / span, (squares - 2.0 * low * total + low * low * count) / span**2


def scatter(count: Any, reward: Any, squares: Any) -> tuple[Any, Any]:
    """The rewards' squared deviations, and what they would be if the rewards were clicks.

    Their ratio is the dispersion. The extra pull keeps a few equal rewards from looking certain.
    """
    reward = np.minimum(np.maximum(reward, 0.0), np.maximum(count, 0.0))
    explained = reward * reward / (np.maximum(count, 0.0) + 1.0)
    return np.maximum(np.minimum(squares, reward) - explained, 0.0), reward - explained


def dispersion_of(deviations: Any, click_deviations: Any) -> Any:
    """1 for clicks. Dividing an amount's or a rating's sums by it makes them count like clicks."""
    measured = (deviations + 1e-12) / (click_deviations + 1e-12)
    widened = measured * (1.0 + UNSEEN_ORDERS * measured / (click_deviations + 1e-12))
    return np.minimum(np.maximum(widened, 1e-9), 1.0)


def click_size(silence_is_zero: bool, dispersion: float) -> float:
    """1 for clicks and ratings, and less for amounts that are well below their maximum."""
    return AMOUNT_CLICK + (1.0 - AMOUNT_CLICK) * dispersion if silence_is_zero else 1.0


def in_first_place(pulls: Any, mean: Any, square: Any, exposure: Any) -> tuple[Any, Any, Any]:
    """History, restated as if each pull had had an exposure of 1."""
    exposure = np.maximum(exposure, mean)
    return pulls * exposure, mean / exposure, square / exposure


def history_pulls(most: Any, mean: Any, square: Any, exposure: Any, reward: Any) -> Any:
    """The pulls that history with this mean is worth, given the arm's live exposure and reward.

    Whoever chose the old pulls may have favoured an arm with keen users. The part of the gap to
    the live mean that chance does not explain is taken as that bias, and the weight falls with it.
    """
    both = (most * mean + reward) / (most + exposure + 1e-12)
    dispersion = (np.maximum(square - mean * mean, 0.0) + 1e-12) / (mean * (1.0 - mean) + 1e-12)
    variance = np.maximum(dispersion * both * (1.0 - both), 1e-12)
    gap = mean - reward / (exposure + 1e-12)
    chance = 2.0 * (1.0 / (exposure + 1e-12) + 1.0 / (most + 1e-12))
    return most / (1.0 + most * np.maximum(gap * gap / variance - chance, 0.0))
