"""Shares for the policies that sample: how often an arm is among the highest of a round."""

import numpy as np

from upperhand.policies.inputs import Floats, Ints
from upperhand.policies.slates.dealing import Line, Requests, bar_excluded, deal, lay_out
from upperhand.policies.slates.leaders import find_leaders, insert
from upperhand.runtime.compiled import kernel


def leading(samples: Floats, playing: Ints, count: int) -> Ints:
    """[rounds, count]: each round's highest arms, best first."""
    samples = samples[:, playing]
    top = np.argpartition(samples, -count, axis=1)[:, -count:]
    order = np.argsort(-np.take_along_axis(samples, top, axis=1), axis=1)
    return playing[np.take_along_axis(top, order, axis=1)]


def plan(samples: Floats, playing: Ints, count: int, line: Line) -> int:
    """Writes the arms' shares to the line, by their mean rank, and returns its length."""
    arms, index, times = np.unique(
        leading(samples, playing, count).ravel(), return_inverse=True, return_counts=True
    )
    order = np.argsort(np.bincount(index, np.arange(len(index)) % count) / times)
    line.arms[: len(arms)], line.shares[: len(arms)] = arms[order], times[order] / len(samples)
    return len(arms)


@kernel
def deal_each(
    requests: Requests, pool: Ints, samples: Floats, line: Line, arm: Ints, propensity: Floats
) -> None:
    rounds, arms = samples.shape
    liking, column = np.ones(1, np.float32), np.zeros(arms, np.int32)
    times, ranks = np.zeros(arms), np.zeros(arms)
    leaders, found, scores = np.empty(arms, np.int32), np.empty(arms, np.int32), np.empty(arms)
    for row in range(len(arm)):
        count, length = requests.counts[row], 0
        bar_excluded(requests, row)
        if count > 0 and requests.even[row] < 1.0:
            for score in samples:
                find_leaders(requests, row, pool, score, liking, column, count, leaders, scores)
                for rank in range(count):
                    one = leaders[rank]
                    if not times[one]:
                        found[length], length = one, length + 1
                    times[one] += 1.0
                    ranks[one] += rank
            for at in range(length):
                insert(found[at], -ranks[found[at]] / times[found[at]], at, line.arms, scores)
            for at in range(length):
                one = line.arms[at]
                line.shares[at], times[one], ranks[one] = times[one] / rounds, 0.0, 0.0
            lay_out(line, length)
        deal(requests, row, line, length, arm, propensity)
