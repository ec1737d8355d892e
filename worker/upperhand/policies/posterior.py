"""The chance that each of many Beta-distributed arms is the best, with numpy alone."""

import math

import numpy as np

from upperhand.policies.inputs import Floats

_FAR = 7.0  # standard deviations beyond which nothing happens
_STEPS = 200  # in the table, for each standard deviation
_LOG_NORMAL = np.log(
    [
        math.erfc(-z / math.sqrt(2)) / 2
        for z in np.arange(-_FAR * _STEPS, _FAR * _STEPS + 2) / _STEPS
    ]
)
_MOST_CELLS = 500_000  # slices times arms, unless the fewest slices need more


def chance_of_best(wins: Floats, losses: Floats, unit: Floats) -> Floats:
    """For worths `unit` times Beta(wins, losses), both at least 1/2. Good to about 0.01.

    The range of the best worth is cut into slices, none of them likely, and each slice's chance
    goes to the arms by how fast their own distribution functions rise across it.
    """
    mean = wins / (wins + losses)
    margin = _FAR * np.sqrt(mean * (1 - mean) / (wins + losses)) + _FAR / (wins + losses)
    lowest = max((unit * (mean - margin)).max(), 0.0)
    highest = unit * np.minimum(mean + margin, 1.0)
    arms = (highest >= lowest).nonzero()[0]
    wins, losses, unit = wins[arms], losses[arms], np.maximum(unit[arms], 1e-300)

    cuts = np.array([lowest, max(highest.max(), 1e-300)])
    logs = np.stack([_log_below(cuts[:1], wins, losses, unit)[0], np.zeros(len(arms))])
    slices = min(max(_MOST_CELLS // len(arms), 8), 40)
    parts = min(max(2000 // len(arms), 2), 32)
    for _ in range(50):
        widths = np.diff(cuts)
        likely = np.diff(np.exp(logs.sum(axis=1))) > 1 / slices
        wide = (likely & (widths > 1e-9 * cuts[-1])).nonzero()[0]
        if not len(wide):
            break
        more = (cuts[wide, None] + widths[wide, None] * np.arange(1, parts) / parts).ravel()
        cuts = np.concatenate([cuts, more])
        order = cuts.argsort()
        cuts, logs = (
            cuts[order],
            np.concatenate([logs, _log_below(more, wins, losses, unit)])[order],
        )
        # Slices in which the best cannot lie need no keeping.
        start = max(int((logs.sum(axis=1) < -15.0).sum()) - 1, 0)
        cuts, logs = cuts[start:], logs[start:]

    rises = np.maximum(np.diff(logs, axis=0), 1e-300)
    chance = np.maximum(np.diff(np.exp(logs.sum(axis=1))), 1e-12)
    chances = np.zeros(len(mean))
    chances[arms] = (rises * (chance / rises.sum(axis=1))[:, None]).sum(axis=0)
    return chances / float(chances.sum())


def _log_below(worths: Floats, wins: Floats, losses: Floats, unit: Floats) -> Floats:
    """ln P(an arm is worth less), a row for each worth, by Paulson's normal approximation."""
    rate = np.minimum(worths[:, None] / unit, 1.0)
    root = np.cbrt(rate * losses / np.maximum((1.0 - rate) * wins, 1e-30))
    a, b = 1 / (9 * wins), 1 / (9 * losses)
    z = ((1 - b) * root - (1 - a)) / np.sqrt(b * root * root + a)
    place = (np.clip(z, -_FAR, _FAR) + _FAR) * _STEPS
    below = place.astype(np.intp)
    logs = _LOG_NORMAL[below] + (place - below) * (_LOG_NORMAL[below + 1] - _LOG_NORMAL[below])
    return np.where(rate < 1.0, logs, 0.0)
