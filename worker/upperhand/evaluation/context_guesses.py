"""A context model as the reward model of the doubly robust estimate."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from upperhand.context.model import ContextModel
from upperhand.context.rows import Rows
from upperhand.context.training import train
from upperhand.evaluation.clusters import Codes, Floats
from upperhand.evaluation.contexts import cells_of, vocabulary_of
from upperhand.evaluation.off_policy import Sample
from upperhand.evaluation.targets import Pulls
from upperhand.runtime.sequences import grouped

FITTED_ROWS = 500_000
AVERAGED_ARMS = 100
_ROWS_AT_ONCE = 20_000


def with_context(
    sample: Sample, log: pa.Table, pulls: Pulls, chosen: Codes | None, units: Floats
) -> Sample:
    """Each half of the users gets its guesses from a model of the other half, if there is one.

    `log` has the `pulls`. With no `chosen` arms the target is an even split.
    """
    rng, names = np.random.default_rng(0), list(map(str, range(pulls.arm_count)))
    reward, vocabulary = pulls.reward / units[pulls.arm], vocabulary_of(log)
    low, high = min(float(reward.min()), 0.0), float(reward.max())
    guesses = np.array([sample.predicted, sample.target_predicted])
    for half in range(2 if high > low else 0):
        own, other = (np.flatnonzero(sample.clusters % 2 == side) for side in (half, 1 - half))
        other = other[:: len(other) // FITTED_ROWS + 1]
        rows = Rows(
            vocabulary,
            cells_of(_rows_of(log["context"], other), vocabulary),
            pulls.arm[other].astype(np.int32),
            ((reward[other] - low) / (high - low)).astype(np.float32),
            np.zeros(len(other), np.int64),
            names,
            user_key=pulls.user_keys[other],
            exposure=None if pulls.exposure is None else pulls.exposure[other].astype(np.float32),
            is_targeted=True,  # what moves all arms alike also narrows the interval
        )
        if model := train(rows, "reward", low, high, rng).model:
            cells = cells_of(_rows_of(log["context"], own), model)
            guesses[:, own] = _guesses(model, cells, pulls, own, chosen, units)
    return replace(sample, predicted=guesses[0], target_predicted=guesses[1])


def _rows_of(column: pa.ChunkedArray, rows: Codes) -> pa.ChunkedArray:
    wanted = np.zeros(len(column), bool)
    wanted[rows] = True
    return column.filter(pa.array(wanted))


def _guesses(
    model: ContextModel, cells: Any, pulls: Pulls, own: Codes, chosen: Codes | None, units: Floats
) -> Any:
    """For these pulls' own arms, and for the target's choices."""
    arms, low, high = model.arm_rows(model.labels.arm_names), model.labels.low, model.labels.high

    def rewards(rows: Any, some: Any) -> Any:
        return (low + (high - low) * model.rates(cells, rows, arms[some])) * units[some]

    def of_each(arm: Codes) -> Floats:
        found = np.empty(len(arm))
        for number, rows in grouped(arm.tolist()).items():
            found[rows] = rewards(rows, [number])[:, 0]
        return found

    logged, bias = of_each(pulls.arm[own]), 1.0 if pulls.exposure is None else pulls.exposure[own]
    if chosen is not None:
        return np.array([logged, of_each(chosen[own])]) * bias
    common = np.argsort(-np.bincount(pulls.arm, minlength=len(arms)))[:AVERAGED_ARMS]
    parts = np.array_split(np.arange(len(own)), len(own) // _ROWS_AT_ONCE + 1)
    average = np.concatenate([rewards(rows, common).mean(axis=1) for rows in parts])
    # Unless that is the average over just the eligible arms, it must stand for each of them.
    is_exact = (pulls.eligible[own] == len(arms)) & (len(common) == len(arms))
    return np.array([np.where(is_exact, logged, average), average]) * bias
