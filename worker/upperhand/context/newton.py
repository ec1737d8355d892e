"""The loops of the fit. Each row keeps its odds, its weighted residual and its curvature."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from upperhand.runtime.compiled import kernel

Floats = NDArray[np.float64]

ODDS, RESIDUAL, CURVATURE = range(3)
LONGEST_STEP = 1.0
_LEAST_ODDS, _MOST_ODDS = 1e-9, 1e6


@kernel
def sums_by_cell(cells: Any, arm: Any, places: Any, state: Any, sums: Floats) -> None:
    """Adds residuals and curvatures to `sums[cell, place of the arm]`."""
    for row in range(len(arm)):
        cell, place = cells[row], places[arm[row]]
        sums[cell, place, 0] += state[row, RESIDUAL]
        sums[cell, place, 1] += state[row, CURVATURE]


@kernel
def move(
    cells: Any, arm: Any, places: Any, factors: Floats, reward: Any, weight: Any, state: Any
) -> None:
    """Multiplies each row's odds by `factors[cell, place of the arm]`."""
    for row in range(len(arm)):
        odds = state[row, ODDS] * factors[cells[row], places[arm[row]]]
        odds = min(max(odds, _LEAST_ODDS), _MOST_ODDS)
        miss = 1.0 / (1.0 + odds)
        state[row, ODDS] = odds
        state[row, RESIDUAL] = weight[row] * (reward[row] - odds * miss)
        state[row, CURVATURE] = weight[row] * odds * miss * miss


@kernel
def gather(sums: Floats, index: Any, value: Floats, effects: Floats, centre: Floats) -> Floats:
    """A term's score and information for each of its effects, as if they were all 0.

    Cell c takes `(value[c] - centre) * effects[index[c]]`.
    """
    found = np.zeros((2, effects.shape[0], effects.shape[1]))
    for cell in range(len(index)):
        at = index[cell]
        for place in range(effects.shape[1]):
            size = value[cell] - centre[place]
            information = sums[cell, place, 1] * size * size
            found[0, at, place] += sums[cell, place, 0] * size + information * effects[at, place]
            found[1, at, place] += information
    return found


@kernel
def weigh(found: Floats, own: Floats, shared: Floats) -> tuple[Floats, Floats]:
    """For each variance of an arm's own effect and of the effect that all arms share, the log
    Bayes factor against no effect, and the shared effects that would follow.
    """
    nats = np.zeros((len(own), len(shared)))
    common = np.zeros((found.shape[1], len(own), len(shared)))
    for at in range(found.shape[1]):
        for i in range(len(own)):
            score = information = fit = 0.0
            volume = 1.0
            for place in range(found.shape[2]):
                kept = 1.0 / (1.0 + found[1, at, place] * own[i])
                score += found[0, at, place] * kept
                information += found[1, at, place] * kept
                fit += found[0, at, place] ** 2 * own[i] * kept
                volume *= kept
                if volume < 1e-200:
                    fit, volume = fit + math.log(volume), 1.0
            for j in range(len(shared) if information else 0):
                kept = 1.0 / (1.0 + information * shared[j])
                common[at, i, j] = score * shared[j] * kept
                nats[i, j] += 0.5 * (fit + score * common[at, i, j] + math.log(volume * kept))
    return nats, common


@kernel
def improve(
    found: Floats, common: Floats, own: Floats, chances: Floats, effects: Floats
) -> tuple[Floats, Floats]:
    """Moves the effects toward their posterior means. Returns the steps, and their variances."""
    steps, variances = np.zeros(effects.shape), np.zeros(effects.shape)
    for at in range(effects.shape[0]):
        for i in range(len(own)):
            chance = base = 0.0
            for j in range(chances.shape[1]):
                chance += chances[i, j]
                base += chances[i, j] * common[at, i, j]
            for place in range(effects.shape[1] if chance > 1e-3 else 0):
                kept = 1.0 / (1.0 + found[1, at, place] * own[i])
                steps[at, place] += kept * (base + chance * own[i] * found[0, at, place])
                variances[at, place] += kept * chance * own[i]
        for place in range(effects.shape[1]):
            wanted = steps[at, place] - effects[at, place]
            steps[at, place] = min(max(wanted, -LONGEST_STEP), LONGEST_STEP)
            effects[at, place] += steps[at, place]
    return steps, variances


@kernel
def spread(
    steps: Floats,
    variances: Floats,
    index: Any,
    value: Floats,
    centre: Floats,
    sums: Floats,
    change: Floats,
) -> None:
    """Adds a term's steps and variances to its cells' `change`, and allows for them in `sums`."""
    for cell in range(len(index)):
        for place in range(steps.shape[1]):
            size = value[cell] - centre[place]
            moved = steps[index[cell], place] * size
            sums[cell, place, 0] -= sums[cell, place, 1] * moved
            change[0, cell, place] += moved
            change[1, cell, place] += variances[index[cell], place] * size * size
