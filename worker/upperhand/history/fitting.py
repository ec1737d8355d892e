"""Trains on one file of ratings and scores the model on another, with no servers."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from upperhand.evaluation.arrays import numbered
from upperhand.evaluation.ranking import ndcg
from upperhand.factorization import Rows, Settings, fit
from upperhand.history.file_log import open_log
from upperhand.runtime.errors import BadInput
from upperhand.runtime.user_keys import user_keys

_SCORED = ("user", "arm", "reward")


@dataclass(frozen=True)
class FitReport:
    """What was trained, and how well it predicts the test file."""

    method: str
    seed: int
    rows: int
    users: int
    arms: int
    test_rows: int
    unknown_test_rows: int
    """Those whose user or arm is not in the training file. They are scored too."""
    mse: float
    ndcg_at_5: float
    training_seconds: float
    left_out: dict[str, int]
    test_left_out: dict[str, int]
    """These two count, by reason, the rows of each file that went unused."""
    notes: list[str]


@dataclass(frozen=True)
class UsableRows:
    """The rows of a file that can be learned from or scored, and what became of the others."""

    rows: Rows
    left_out: dict[str, int]
    notes: list[str]


def fit_files(
    path: Path, test_path: Path, mapping: Mapping[str, str], method: str, seed: int
) -> FitReport:
    training = read_history(path, mapping)
    # The test file is read now, so that a bad one is refused before the training and not after.
    # It is scored without times, so it need not have the columns that were mapped for them.
    testing = read_history(test_path, {k: v for k, v in mapping.items() if k in _SCORED or not v})
    rows, test = training.rows, testing.rows
    if np.ptp(rows.reward) == 0:
        raise BadInput(
            f"{path}: every reward is {rows.reward[0]:g}, so there is nothing to learn from. "
            "A file of clicks or purchases also needs the rows that had none, with a reward of 0"
        )
    rng = np.random.default_rng(seed)
    started = time.perf_counter()
    model = fit(rows, _settings(rows, method), rng)
    seconds = time.perf_counter() - started

    user = model.user_rows(test.user_keys)[test.user]
    arm = model.arm_rows(test.arm_names)[test.arm]
    if (arm < 0).all():
        raise BadInput(f"{test_path}: none of its arms is in {path}")
    predictions, rewards = model.predict(user, arm), test.reward.astype(np.float64)
    return FitReport(
        method=method,
        seed=seed,
        rows=len(rows),
        users=len(rows.user_keys),
        arms=len(rows.arm_names),
        test_rows=len(test),
        unknown_test_rows=int(np.count_nonzero((user < 0) | (arm < 0))),
        mse=float(np.mean((predictions - rewards) ** 2)),
        ndcg_at_5=ndcg(test.user, rewards, predictions, 5, rng),
        training_seconds=round(seconds, 3),
        left_out=training.left_out,
        test_left_out=testing.left_out,
        notes=[
            f"{file}: {note}"
            for file, read in [(path, training), (test_path, testing)]
            for note in read.notes
        ],
    )


def read_history(path: Path, mapping: Mapping[str, str]) -> UsableRows:
    """A file's rows in time order. Rows with no time count as the earliest."""
    with open_log(path, mapping, required=["user"], optional=["propensity"]) as source:
        table, repeats = source.read()
    left_out = {"repeated": repeats}
    for field, reason in ("user", "no user"), ("reward", "no rating"):
        left_out[reason] = table[field].null_count
        table = table.filter(table[field].is_valid()) if left_out[reason] else table
    if not len(table):
        raise BadInput(f"{path}: no row has both a user and a reward")
    if "time" in source.file.fields:
        table = table.take(pc.sort_indices(table["time"]))
    propensities = np.float32(np.nan)
    if "propensity" in table.column_names:
        propensities = table["propensity"].to_numpy().astype(np.float32)
    user, users = numbered(table["user"])
    arm, arms = numbered(table["arm"])
    rows = Rows(
        user=user.astype(np.int32),
        arm=arm.astype(np.int32),
        reward=table["reward"].to_numpy().astype(np.float32),
        propensity=np.broadcast_to(propensities, len(table)),
        time=table["time"].to_numpy(),
        chosen_elsewhere=np.broadcast_to(True, len(table)),
        user_keys=user_keys(users),
        arm_names=arms,
    )
    return UsableRows(
        rows, {why: count for why, count in left_out.items() if count}, source.notes()
    )


def _settings(rows: Rows, method: str) -> Settings:
    if ((rows.reward == 0) | (rows.reward == 1)).all():
        return Settings(method, "click")
    return Settings(method, "rating", float(rows.reward.min()), float(rows.reward.max()))
