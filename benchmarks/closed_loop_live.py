"""The closed loop through the running service, on a real Kafka and Redis of its own.

python -m benchmarks.closed_loop_live [--decisions 100000]

The same visitors go to two experiments. Only one of them is told who the user is.
"""

import argparse
import tempfile
import time

import numpy as np

from benchmarks.worlds import click_rates, names
from tests.support import Service
from upperhand import local

USERS, ARMS, BATCH = 500, 30, 1000
EXPERIMENT = {"arms": names(ARMS), "count_on": "selection", "window": "3s", "retrain_every": "5s"}


def visit(service, rates, ids, rng):
    """Returns each experiment's regret and clicks, and the selections that a model made."""
    users, luck = rng.integers(USERS, size=len(ids)), rng.random(len(ids))
    requests = [
        {"experiment": "personal", "id": id, "user": str(user)}
        for id, user in zip(ids, users, strict=True)
    ]
    selections = service.select(requests + [{"experiment": "plain", "id": id} for id in ids])
    chances = rates[users, np.array([int(s["arm"]) for s in selections]).reshape(2, -1)]
    clicked = luck < chances
    rewarded = [selections[at] for at in np.flatnonzero(clicked)]
    service.send("rewards", [{"experiment": s["experiment"], "id": s["id"]} for s in rewarded])
    regrets = (rates[users].max(1) - chances).sum(1)
    return [*regrets, *clicked.sum(1), sum(s.get("model") is not None for s in selections)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=100_000)
    parser.add_argument("--rate", type=float, default=1000, help="the most decisions a second")
    arguments = parser.parse_args()
    rng = np.random.default_rng(100)
    rates = click_rates("strong tastes", rng, (USERS, ARMS))
    experiments = {"personal": EXPERIMENT, "plain": EXPERIMENT}
    with (
        tempfile.TemporaryDirectory() as folder,
        local.Kafka() as kafka,
        local.Redis() as redis,
        Service(folder, kafka.address, redis.url, experiments) as service,
    ):
        service.start("selector")
        service.start("trainer")
        results = []
        for first in range(0, arguments.decisions, BATCH):
            due = time.monotonic() + BATCH / arguments.rate
            results.append(visit(service, rates, range(first, first + BATCH), rng))
            time.sleep(max(due - time.monotonic(), 0))
    for name, part in (("All", results), ("The last quarter", results[-len(results) // 4 :])):
        regret, plain_regret, clicks, plain_clicks, by_model = np.sum(part, 0)
        print(
            f"{name}: {clicks:,.0f} clicks against {plain_clicks:,.0f}, and "
            f"{regret / plain_regret:.2f} of the regret; a model made {by_model:,.0f} selections"
        )


if __name__ == "__main__":
    main()
