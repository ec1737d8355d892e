"""CPU time from a file of 5 million ratings to a model, beside cornac, LensKit and Surprise.

uv run --with cornac --with lenskit --with scikit-surprise python -m benchmarks.training_speed DIR

The ratings are simulated into DIR. Each contestant runs in a process of its own. Imports and
scoring are not timed, and a first small run lets each one compile what it needs. All have the same
rank. LensKit, the fastest peer, has the best of three penalties and stops where it levels off.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

USERS, ARMS, RANK = 50_000, 5_000, 12
EPOCHS = {"upperhand": 0, "cornac": 20, "lenskit": 5, "surprise": 15}


def simulate(folder, count):
    """Popularity and activity have long tails, and half-star ratings have a noise of 0.8."""
    rng = np.random.default_rng(0)
    activity, popularity = rng.lognormal(0, 1, USERS), 1 / (np.arange(ARMS) + 20)
    user = rng.choice(USERS, count * 3 // 2, p=activity / activity.sum())
    arm = rng.choice(ARMS, len(user), p=popularity / popularity.sum())
    pairs = rng.permutation(np.unique(user * ARMS + arm))[: count + 100_000]
    user, arm = np.divmod(pairs, ARMS)
    rating = 3.3 + rng.normal(0, 0.4, USERS)[user] + rng.normal(0, 0.4, ARMS)[arm]
    for size in 0.4 / np.sqrt(np.arange(1, RANK + 1)):
        rating += rng.normal(0, size, USERS)[user] * rng.normal(size=ARMS)[arm]
    rating = (np.rint(2 * rng.normal(rating, 0.8)) / 2).clip(0.5, 5)
    table = pa.table({"user": user, "item": arm, "rating": rating})
    folder.mkdir(parents=True, exist_ok=True)
    for name, part in (("train", table[:count]), ("test", table[count:]), ("few", table[:20_000])):
        pyarrow.csv.write_csv(part, folder / f"{name}.csv")


def upperhand(path, epochs):
    from upperhand.factorization import Settings, fit
    from upperhand.history.fitting import read_history
    from upperhand.runtime.user_keys import user_keys

    rows = read_history(path, {}).rows
    yield
    model = fit(rows, Settings("anchored", "rating", 0.5, 5), np.random.default_rng(0))
    yield lambda users, arms: model.predict(
        model.user_rows(user_keys(list(map(str, users)))), model.arm_rows(list(map(str, arms)))
    )


def cornac(path, epochs):
    import pandas as pd
    from cornac.data import Dataset
    from cornac.models import MF

    rows = Dataset.from_uir(list(pd.read_csv(path).itertuples(index=False, name=None)))
    yield
    model = MF(k=14, max_iter=epochs, learning_rate=0.01, lambda_reg=0.02, seed=0).fit(rows)
    yield lambda users, arms: [
        model.rate(rows.uid_map.get(user, -1), rows.iid_map.get(arm, -1))
        for user, arm in zip(users, arms, strict=True)
    ]


def lenskit(path, epochs):
    import pandas as pd
    from lenskit.als import BiasedMFScorer
    from lenskit.data import from_interactions_df

    rows = from_interactions_df(pd.read_csv(path), user_col="user", item_col="item")
    yield
    model = BiasedMFScorer(embedding_size=14, epochs=epochs, regularization=0.05)
    model.train(rows)

    def predict(users, arms):
        user = model.users.numbers(users, missing="negative")
        arm = model.items.numbers(arms, missing="negative")
        product = (model.user_embeddings[user] * model.item_embeddings[arm]).sum(1)
        personal = product + model.bias.user_biases[user]
        return model.bias.global_bias + model.bias.item_biases[arm] + personal * (user >= 0)

    yield predict


def surprise(path, epochs):
    import pandas as pd
    from surprise import SVD, Dataset, Reader

    rows = Dataset.load_from_df(pd.read_csv(path), Reader(rating_scale=(0.5, 5)))
    rows = rows.build_full_trainset()
    yield
    model = SVD(n_factors=14, n_epochs=epochs, lr_all=0.01, reg_all=0.02, random_state=0).fit(rows)
    yield lambda users, arms: [model.predict(*pair).est for pair in zip(users, arms, strict=True)]


def measure(name, folder, epochs):
    contestant = globals()[name]
    list(contestant(folder / "few.csv", 1))
    clock = [time.process_time()]
    for predict in contestant(folder / "train.csv", epochs):  # noqa: B007
        clock.append(time.process_time())
    test = pyarrow.csv.read_csv(folder / "test.csv")
    predictions = np.clip(predict(test["user"].to_pylist(), test["item"].to_pylist()), 0.5, 5)
    error = np.sqrt(np.mean((predictions - test["rating"].to_numpy()) ** 2))
    return [*np.diff(clock), error]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=EPOCHS)
    parser.add_argument("--epochs", type=int)
    arguments = parser.parse_args()
    if name := arguments.only:
        print(json.dumps(measure(name, arguments.folder, arguments.epochs or EPOCHS[name])))
        return
    simulate(arguments.folder, 5_000_000)
    # Idle threads spin, which would count against the peers.
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "LK_NUM_THREADS"], "1")
    print("| | Loading, CPU s | Training, CPU s | Both | RMSE |\n|---|---|---|---|---|")
    for name in EPOCHS:
        command = [sys.executable, "-m", __spec__.name, str(arguments.folder), "--only", name]
        printed = subprocess.check_output(command, env=os.environ | threads, text=True)
        load, fit, error = json.loads(printed.splitlines()[-1])
        print(f"| {name} | {load:.2f} | {fit:.2f} | {load + fit:.2f} | {error:.4f} |")


if __name__ == "__main__":
    main()
