"""Trains on one file of ratings and scores the model on another, with no servers."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from upperhand.evaluation.ranking import ndcg
from upperhand.factorization import Rows, Settings, fit
from upperhand.files import read_rows
from upperhand.runtime.errors import BadInput
from upperhand.runtime.user_keys import user_keys

_REQUIRED = ("user", "arm", "reward")


@dataclass(frozen=True)
class FitReport:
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


def fit_files(
    path: Path, test_path: Path, mapping: Mapping[str, str], method: str, seed: int
) -> FitReport:
    rows = read_history(path, mapping, ("propensity", "time"))
    # Read now, so that a bad file is refused before the training and not after it.
    test = read_history(test_path, {k: v for k, v in mapping.items() if k in _REQUIRED}, ())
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
    )


def read_history(path: Path, mapping: Mapping[str, str], optional: tuple[str, ...]) -> Rows:
    """A file's rows in time order. Rows with no time count as the earliest."""
    table = read_rows(path, mapping, required=_REQUIRED, optional=optional)
    times, propensities = np.int64(0), np.float32(np.nan)
    if "time" in table.column_names:
        table = table.take(pc.sort_indices(table["time"].fill_null(0)))
        times = table["time"].fill_null(0).to_numpy() // 1000
    if "propensity" in table.column_names:
        propensities = table["propensity"].to_numpy().astype(np.float32)
    user, users = _numbered(table["user"])
    arm, arms = _numbered(table["arm"])
    return Rows(
        user=user,
        arm=arm,
        reward=table["reward"].to_numpy().astype(np.float32),
        propensity=np.broadcast_to(propensities, len(table)),
        time=np.broadcast_to(times, len(table)),
        chosen_elsewhere=np.broadcast_to(True, len(table)),
        user_keys=user_keys(users),
        arm_names=arms,
    )


def _numbered(names: pa.ChunkedArray) -> tuple[NDArray[np.int32], list[str]]:
    encoded = names.dictionary_encode().combine_chunks()
    return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()


def _settings(rows: Rows, method: str) -> Settings:
    if ((rows.reward == 0) | (rows.reward == 1)).all():
        return Settings(method, "click")
    low, high = float(rows.reward.min()), float(rows.reward.max())
    return Settings(method, "rating", low, high if high > low else low + max(abs(low), 1))
