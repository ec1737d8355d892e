from pathlib import Path

import numpy as np
import pytest

import upperhand
from upperhand.factorization import validation


@pytest.fixture(scope="session")
def clicks_model():
    """Clicks of users "0" to "19" on arms "0" to "3": 0.5 if both are odd or even, else 0.1."""
    return (Path(__file__).parents[1] / "factorization/model-v1.bin").read_bytes()


@pytest.fixture(scope="module", autouse=True)
def _one_split():
    """A file with no times is otherwise split five ways, which these tests do not need."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(validation, "_MOST_ROWS_TO_FOLD", 0)
        yield


@pytest.fixture(scope="module")
def ratings():
    """Each of 80 users rates 12 of 20 items. Even users like even items, and odd users odd ones."""
    rng = np.random.default_rng(0)
    user = np.repeat(np.arange(80), 12)
    item = np.concatenate([rng.permutation(20)[:12] for _ in range(80)])
    rating = np.where(user % 2 == item % 2, 4, 1) + rng.integers(2, size=len(user))
    return {"user": user, "item": item, "rating": rating}


@pytest.fixture(scope="module")
def ratings_file(ratings, tmp_path_factory):
    path = tmp_path_factory.mktemp("ratings") / "ratings.csv"
    rows = np.column_stack(list(ratings.values()))
    np.savetxt(path, rows, "%d", ",", header=",".join(ratings), comments="")
    return path


@pytest.fixture(scope="module")
def model(ratings_file, _one_split):
    return upperhand.fit(ratings_file)
