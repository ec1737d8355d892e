"""Trains a model on a file or a table, and scores it on another file, with no servers."""

import os
import re
import time
import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from upperhand import factorization
from upperhand.evaluation.arrays import numbered
from upperhand.evaluation.positions import position_exposure
from upperhand.evaluation.ranking import ndcg
from upperhand.factorization import Model, Rows, Settings
from upperhand.files import parse_mapping
from upperhand.files.tables import Table, as_file
from upperhand.history.file_log import open_log
from upperhand.ranking.rated import Rated
from upperhand.ranking.recommender import Recommender, ranker_of
from upperhand.runtime.errors import BadInput
from upperhand.runtime.user_keys import user_keys

_SCORED = ("user", "arm", "reward", "position")


@dataclass(frozen=True, kw_only=True)
class FitReport:
    """What was trained, and how well it predicts the test file, if there is one."""

    method: str
    seed: int
    rows: int
    users: int
    arms: int
    test_rows: int = 0
    unknown_test_rows: int = 0
    """Those whose user or arm is not in the training file. They are scored too."""
    mse: float | None = None
    ndcg_at_5: float | None = None
    training_seconds: float
    left_out: dict[str, int]
    test_left_out: dict[str, int] = field(default_factory=dict)
    """These two count, by reason, the rows of each file that went unused."""
    notes: list[str]


@dataclass(frozen=True)
class UsableRows:
    """The rows of a file that can be learned from or scored, and what became of the others."""

    rows: Rows
    left_out: dict[str, int]
    notes: list[str]


def fit(
    data: str | os.PathLike[str] | Table,
    *,
    columns: Mapping[str, str] | None = None,
    method: str = "anchored",
    seed: int = 0,
) -> Recommender:
    """Trains a model on ratings, clicks or amounts, as `upperhand fit` does. Raises `BadInput`.

    Args:
        data: A file or folder, or a table of pandas, Polars or Arrow, with a user, an arm and a
            reward in each row. Usual names such as `item` and `rating` are recognised.
        columns: The column of each field that has another name: `{"arm": "sku"}`.
        method: `anchored`, `unanchored`, `damf`, `ips` or `naive`.
        seed: Of the random numbers.
    """
    mapping = parse_mapping(f"{name}={column}" for name, column in (columns or {}).items())
    source = (
        nullcontext(Path(data)) if isinstance(data, str | os.PathLike) else as_file(data, mapping)
    )
    try:
        with source as path:
            training = _read_training(path, mapping)
    except BadInput as error:
        raise BadInput(_in_python(str(error))) from None
    left_out = [f"Left out: {count:,} rows ({why})." for why, count in training.left_out.items()]
    for note in [*left_out, *training.notes]:
        warnings.warn(_in_python(note), stacklevel=2)
    settings = _settings(training.rows, method)
    model = factorization.fit(training.rows, settings, np.random.default_rng(seed))
    return _recommender(model, training.rows, settings)


def fit_files(
    path: Path,
    test_path: Path | None,
    mapping: Mapping[str, str],
    method: str,
    seed: int,
    save: Path | None = None,
    with_rated: bool = False,
) -> FitReport:
    training, testing = _read_training(path, mapping), None
    # The test file is read now, so that a bad one is refused before the training and not after.
    # It is scored without times, so it need not have the columns that were mapped for them.
    if test_path:
        testing = read_history(
            test_path, {k: v for k, v in mapping.items() if k in _SCORED or not v}
        )
        if set(training.rows.arm_names).isdisjoint(testing.rows.arm_names):
            raise BadInput(f"{test_path}: none of its arms is in {path}")
    rows, rng = training.rows, np.random.default_rng(seed)
    settings, started = _settings(rows, method), time.perf_counter()
    model = factorization.fit(rows, settings, rng)
    report = FitReport(
        method=method,
        seed=seed,
        rows=len(rows),
        users=len(rows.user_keys),
        arms=len(rows.arm_names),
        training_seconds=round(time.perf_counter() - started, 3),
        left_out=training.left_out,
        notes=[f"{path}: {note}" for note in training.notes],
    )
    if save:
        _recommender(model, rows, settings).save(save, with_rated=with_rated)
    if testing is None:
        return report

    test = testing.rows
    user = model.user_rows(test.user_keys)[test.user]
    arm = model.arm_rows(test.arm_names)[test.arm]
    predictions, rewards = model.predict(user, arm), test.reward.astype(np.float64)
    return replace(
        report,
        test_rows=len(test),
        unknown_test_rows=int(np.count_nonzero((user < 0) | (arm < 0))),
        mse=float(np.mean((predictions * test.exposure_of(np.arange(len(test))) - rewards) ** 2)),
        ndcg_at_5=ndcg(test.user, rewards, predictions, 5, rng),
        test_left_out=testing.left_out,
        notes=report.notes + [f"{test_path}: {note}" for note in testing.notes],
    )


def _read_training(path: Path, mapping: Mapping[str, str]) -> UsableRows:
    training = read_history(path, mapping)
    rewards = training.rows.reward
    if np.ptp(rewards) == 0:
        raise BadInput(
            f"{path}: every reward is {rewards[0]:g}, so there is nothing to learn from. "
            "A file of clicks or purchases also needs the rows that had none, with a reward of 0"
        )
    return training


def _recommender(model: Model, rows: Rows, settings: Settings) -> Recommender:
    places = model.arm_rows(rows.arm_names)[rows.arm]
    # A file of amounts is trained on as ratings are, but its rows of 0 were not bought.
    ratings = settings.reward_type == "rating" and not _is_mostly_zero(rows.reward)
    return Recommender(
        ranker_of(model), Rated.of(rows.user_keys[rows.user], places, rows.reward, ratings)
    )


def _is_mostly_zero(rewards: NDArray[np.float32]) -> bool:
    return bool(rewards.min() == 0 and 2 * np.count_nonzero(rewards) < len(rewards))


def _in_python(message: str) -> str:
    """The reader's advice is worded for the command line."""
    return re.sub(r"--map ([\w.]+)=(\w*)", r'columns={"\1": "\2"}', message)


def read_history(path: Path, mapping: Mapping[str, str]) -> UsableRows:
    """A file's rows in time order. Rows with no time count as the earliest."""
    with open_log(path, mapping, required=["user"], optional=["propensity"]) as source:
        table, repeats = source.read()
    left_out = {"repeated": repeats}
    for column, reason in ("user", "no user"), ("reward", "no rating"):
        left_out[reason] = table[column].null_count
        table = table.filter(table[column].is_valid()) if left_out[reason] else table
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
    if _settings(rows, "").reward_type == "click":
        rows = replace(rows, exposure=position_exposure(table))
    return UsableRows(
        rows, {why: count for why, count in left_out.items() if count}, source.notes()
    )


def _settings(rows: Rows, method: str) -> Settings:
    if ((rows.reward == 0) | (rows.reward == 1)).all():
        return Settings(method, "click")
    return Settings(method, "rating", float(rows.reward.min()), float(rows.reward.max()))
