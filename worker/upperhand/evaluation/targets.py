"""What a target policy would have done at each logged pull, and the reward model."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from upperhand.evaluation.clusters import Codes, Floats, clusters_of
from upperhand.evaluation.off_policy import Sample

FOLDS = 5
PRIOR_PULLS = 100


@dataclass(frozen=True)
class Pulls:
    """Pulls with a reward and a propensity. Arms are numbered from 0."""

    arm: Codes
    reward: Floats
    propensity: Floats
    user_keys: NDArray[np.uint64]
    eligible: Floats
    """How many arms could have been drawn."""
    arm_count: int
    exposure: Floats | None = None
    """The bias of each pull's position. None is all ones."""

    @property
    def bias(self) -> Floats | float:
        return 1.0 if self.exposure is None else self.exposure


def even_split(pulls: Pulls) -> Sample:
    clusters = clusters_of(pulls.user_keys)
    fold, means, pooled = arm_means(pulls, clusters)
    # Where only some arms were eligible the log has their number, but not always their names.
    # A guess that is the same for every arm needs no names.
    unrestricted = pulls.eligible == pulls.arm_count
    return Sample(
        pulls.reward,
        pulls.propensity,
        clusters,
        target_probability=1 / pulls.eligible,
        predicted=pulls.bias * np.where(unrestricted, means[fold, pulls.arm], pooled[fold]),
        target_predicted=pulls.bias
        * np.where(unrestricted, means.mean(axis=1)[fold], pooled[fold]),
    )


def chosen_arms(pulls: Pulls, chosen: Codes) -> Sample:
    """The target that would have shown `chosen[i]` at pull i."""
    clusters = clusters_of(pulls.user_keys)
    fold, means, _ = arm_means(pulls, clusters)
    return Sample(
        pulls.reward,
        pulls.propensity,
        clusters,
        target_probability=(pulls.arm == chosen).astype(np.float64),
        predicted=pulls.bias * means[fold, pulls.arm],
        target_predicted=pulls.bias * means[fold, chosen],
    )


def arm_means(pulls: Pulls, clusters: Codes) -> tuple[Codes, Floats, Floats]:
    """The reward model: each arm's mean, shrunk to the pooled one, among the other folds' users."""
    fold = clusters % FOLDS
    cell, shape = fold * pulls.arm_count + pulls.arm, (FOLDS, pulls.arm_count)
    counts, sums = (
        np.bincount(cell, weights, FOLDS * pulls.arm_count).reshape(shape)
        for weights in (pulls.exposure, pulls.reward)
    )
    counts, sums = counts.sum(axis=0) - counts, sums.sum(axis=0) - sums
    pooled = sums.sum(axis=1) / np.maximum(counts.sum(axis=1), 1)
    return fold, (sums + PRIOR_PULLS * pooled[:, None]) / (counts + PRIOR_PULLS), pooled
