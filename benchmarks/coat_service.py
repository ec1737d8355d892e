"""Coat through the service: imported, trained by the trainer, and ranked by /v1/rank.

python -m benchmarks.coat_service DATA    # DATA holds coat/train.csv and coat/test.csv
"""

import argparse
import csv
import json
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.service.figures import expect
from benchmarks.service.rig import Rig, broker
from tests.support.service import eventually
from upperhand.evaluation.ranking import ndcg

COAT = {"count_on": "impression", "reward_type": "rating", "min": 1, "max": 5}


def through_rank(worker, test):
    """Each user's test items are ranked in one call. nDCG goes by the order of the answer."""
    ratings, rows = defaultdict(dict), []
    with test.open() as file:
        for row in csv.DictReader(file):
            ratings[row["user"]][row["item"]] = float(row["rating"])
    for number, (user, own) in enumerate(ratings.items()):
        _, ranking = worker.call("/v1/rank", {"experiment": "coat", "user": user, "arms": [*own]})
        expect("arms ranked", len(ranking["arms"]), len(own))
        for place, scored in enumerate(ranking["arms"]):
            rows.append((number, own[scored["arm"]], scored["score"], -place))
    user, rating, score, order = np.array(rows).T
    return np.mean((score - rating) ** 2), ndcg(user, rating, order, 5, np.random.default_rng(0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    train, test = arguments.data / "coat/train.csv", arguments.data / "coat/test.csv"
    print("| Through | MSE | nDCG@5 |\n|---|---|---|")
    with broker() as address, Rig(address).service({"coat": COAT}) as service:
        fitted = json.loads(service.command("fit", train, "--test", test, "--json").stdout)
        print(f"| `fit` | {fitted['mse']:.3f} | {fitted['ndcg_at_5']:.3f} |", flush=True)
        worker = service.start(None)
        service.command("import", "coat", train)
        for _ in range(arguments.runs):
            trained = service.command("models", "retrain", "coat", "--wait", "--json")
            version = json.loads(trained.stdout)["serving"]
            expect("a model serves", bool(version), True)
            eventually(
                lambda v=version: worker.call("/v1/rank", {"experiment": "coat"})[1]["model"] == v
            )
            mse, ndcg_at_5 = through_rank(worker, test)
            print(f"| `/v1/rank`, version {version} | {mse:.3f} | {ndcg_at_5:.3f} |", flush=True)


if __name__ == "__main__":
    main()
