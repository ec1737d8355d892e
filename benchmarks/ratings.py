"""Each method, and a tuned plain factorization, on real ratings.

python -m benchmarks.ratings --coat DATA/coat --movielens ml-100k.inter

Coat's folder holds train.csv and test.csv, of user,item,rating. MovieLens 100K is GroupLens's
u.data, or ml-100k.inter from the recbole package.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import plain_factorization, worlds
from upperhand.evaluation.ranking import ndcg
from upperhand.factorization import METHODS, Settings, fit

SPLITS = (
    "random split",
    "test uniform over films",
    "liked films logged more",
    "high ratings logged more",
)
PLAIN = "plain"


def coat(folder, rng):
    """The ratings that users chose to give, and those of random coats."""
    files = folder / "train.csv", folder / "test.csv"
    return [np.loadtxt(file, delimiter=",", skiprows=1).astype(int) for file in files]


def movielens(ratings, split, rng):
    """Training and test rows. All splits but the first make the two differ, as a log does."""
    _, film, rating = ratings.T
    popularity = np.bincount(film)[film]
    weights = 1 / popularity if split == "test uniform over films" else np.ones(len(ratings))
    tested = np.zeros(len(ratings), bool)
    tested[rng.choice(len(ratings), len(ratings) // 10, False, weights / weights.sum())] = True
    liking = {
        "liked films logged more": np.bincount(film, rating)[film] / popularity - 4,
        "high ratings logged more": (rating - 5) / 2,
    }.get(split, 0)
    logged = ~tested & (rng.random(len(ratings)) < np.exp(liking))
    return ratings[logged], ratings[tested]


def scores(method, make, seeds):
    """The MSE and nDCG@5 of each seed. The plain factorization is tuned on the first one's log."""
    tuned = None
    for seed in seeds:
        rng = np.random.default_rng(seed)
        train, test = make(rng)
        shape = tuple(np.r_[train, test][:, :2].max(0) + 1)
        if method == PLAIN:
            tuned = tuned or plain_factorization.tune(*train.T, shape, rng)
            predictions = plain_factorization.fit(*train.T, shape, *tuned, rng)
        else:
            rows = worlds.rows_of(*train.T, elsewhere=True, shape=shape)
            predictions = worlds.predict_all(
                fit(rows, Settings(method, "rating", 1, 5), rng), shape
            )
        user, arm, rating = test.T
        predicted = predictions[user, arm]
        yield np.mean((predicted - rating) ** 2), ndcg(user, rating * 1.0, predicted, 5, rng)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coat", type=Path)
    parser.add_argument("--movielens", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--methods", default=",".join([*METHODS, PLAIN]))
    arguments = parser.parse_args()
    data = {"Coat": partial(coat, arguments.coat)} if arguments.coat else {}
    if arguments.movielens:
        lines = [line.split()[:3] for line in arguments.movielens.read_text().splitlines()]
        ratings = np.array([line for line in lines if line[0].isdigit()], int)
        data |= {f"MovieLens, {split}": partial(movielens, ratings, split) for split in SPLITS}
    methods = arguments.methods.split(",")
    print(f"| MSE / nDCG@5 | {' | '.join(methods)} |\n|{'---|' * (len(methods) + 1)}")
    for name, make in data.items():
        cells = []
        for method in methods:
            found = np.array(list(scores(method, make, range(arguments.seeds))))
            errors = found.std(0, ddof=1) / np.sqrt(len(found))
            cells.append(" / ".join(map("{:.3f} ± {:.3f}".format, found.mean(0), errors)))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
