"""Each method on simulated logs, scored against the truth for the pairs of user and arm.

python -m benchmarks.debiasing [--seeds 2] [--methods anchored,naive]
"""

import argparse
from dataclasses import replace

import numpy as np

from benchmarks import worlds
from upperhand.factorization import METHODS, fit


def top_five(predictions, truth):
    return np.take_along_axis(truth, np.argsort(-predictions)[:, :5], 1).mean()


def squared_error(predictions, truth):
    return np.nanmean((predictions - truth) ** 2)


CLICKS = ["knew tastes", "unrelated", "uniform"]
RATINGS = ["what they liked", "what they expected to like", "what they disliked", *CLICKS[1:]]
TABLES = [
    ("Clicks: true rate of the top five", worlds.logged_clicks, CLICKS, [top_five]),
    ("Ratings: MSE / top five", worlds.chosen_ratings, RATINGS, [squared_error, top_five]),
]


def score(make, case, method, measures, seed):
    rng = np.random.default_rng(seed)
    world = make(case, rng)
    model = fit(world.rows, replace(world.settings, method=method), rng)
    predictions = worlds.predict_all(model, world.truth.shape)
    if world.settings.reward_type == "rating":
        # A logged rating is its own truth, so remembering it must earn nothing.
        predictions[world.rows.user, world.rows.arm] = np.nan
    return [measure(predictions, world.truth) for measure in measures]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--methods", default=",".join(METHODS))
    arguments = parser.parse_args()
    methods = arguments.methods.split(",")
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    for title, make, cases, measures in TABLES:
        print(f"\n| {title} | {' | '.join(methods)} |\n|{'---|' * (len(methods) + 1)}")
        for case in cases:
            cells = []
            for method in methods:
                means = np.mean([score(make, case, method, measures, seed) for seed in seeds], 0)
                cells.append(" / ".join(f"{mean:.3f}" for mean in means))
            print(f"| {case} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
