"""A Gamma prior over the arms' rates, whose shape says how alike they are."""

import math

import numpy as np

from upperhand.policies.inputs import Floats

SHAPES, USUAL_SHAPE = 2.0 ** np.arange(-2.0, 5.5, 0.5), 2.0

_log_gamma = np.vectorize(math.lgamma, otypes=[float])


def likeliest_shape(clicks: Floats, due: Floats) -> float:
    """For arms that got `clicks` where an average arm would expect `due`."""
    clicks, shapes = np.rint(clicks), SHAPES[:, None]
    counts, arms = np.unique(clicks, return_counts=True)
    fit = _log_gamma(counts + shapes) @ arms - ((clicks + shapes) * np.log(due + shapes)).sum(
        axis=1
    )
    fit += len(clicks) * (SHAPES * np.log(SHAPES) - _log_gamma(SHAPES))
    return float(SHAPES[(fit - np.log(SHAPES / USUAL_SHAPE) ** 2 / 2).argmax()])


def prior_of(clicks: Floats, exposure: Floats) -> tuple[float, float]:
    """The mean of the arms' rates, and the shape."""
    mean, shape = float(clicks.sum() / exposure.sum()), USUAL_SHAPE
    for turn in range(8):
        shape = likeliest_shape(clicks, mean * exposure) if turn == 4 else shape
        trust = 1.0 / (mean * exposure + shape)
        mean = float(trust @ clicks / (trust @ exposure))
    return mean, shape
