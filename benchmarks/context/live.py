"""The running service against the simulator, on the same visitors and with the same lag.

python -m benchmarks.context.live [--runs N]

Each run is an experiment of one service. After each round of visitors, the benchmark waits until
their outcomes are in the log, and any model that is then due serves.
"""

import argparse
import asyncio

import numpy as np

from benchmarks.context import worlds
from benchmarks.service.rig import Rig, broker
from tests.support.service import eventually
from upperhand.context import has_outgrown
from upperhand.control.follower import read_control
from upperhand.policies import Rules
from upperhand.simulation import standard_error
from upperhand.simulation.contextual import Audience, play
from upperhand.streaming.clients import KafkaClients

ROUND, ROUNDS, SIMULATIONS = 1000, 8, 3
WINDOW = "20s"


def audience(run):
    """The rates are raised, so that so short a run has something to learn."""
    world = worlds.sparse(np.random.default_rng(run), ROUND * ROUNDS)
    return Audience(world.contexts, (4 * world.rates).clip(max=1))


def has_learned(service, worker, names, rows):
    control = asyncio.run(read_control(KafkaClients(service.config)))
    return all(
        (history := control.history(name)).run
        and not has_outgrown(rows, history.run.logged)
        and worker.metric("upperhand_serving_model", experiment=name) == (history.serving or 0)
        for name in names
    )


def live(rig, audiences):
    arms, rng = list(map(str, range(audiences[0].rates.shape[1]))), np.random.default_rng(0)
    settings = {"arms": arms, "count_on": "selection", "context": True, "window": WINDOW}
    names, regrets = [f"run-{run}" for run in range(len(audiences))], np.zeros(len(audiences))
    with rig.service(dict.fromkeys(names, settings), 2) as service:
        worker = service.start(None)
        for start in range(0, ROUND * ROUNDS, ROUND):
            rows = np.arange(start, start + ROUND)
            for run, (name, own) in enumerate(zip(names, audiences, strict=True)):
                asked = [
                    {"experiment": name, "id": n, "context": own.contexts[n]} for n in rows.tolist()
                ]
                rates = own.rates[rows, [int(one["arm"]) for one in service.select(asked)]]
                clicked = rows[rng.random(ROUND) < rates].tolist()
                service.send("rewards", [{"experiment": name, "id": n} for n in clicked])
                regrets[run] += (own.rates[rows].max(axis=1) - rates).sum()
            if (done := start + ROUND) < ROUND * ROUNDS:
                eventually(lambda: service.length("outcomes") >= done * len(names), 600, 1)
                eventually(lambda: has_learned(service, worker, names, done), 600, 1)
    return regrets


def simulated(own, uses_context):
    rngs = map(np.random.default_rng, range(SIMULATIONS))
    return np.mean([play(own, Rules(), ROUND, 0, rng, uses_context).regret.sum() for rng in rngs])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=8)
    audiences = list(map(audience, range(parser.parse_args().runs)))
    with broker() as address:
        found = {"service": live(Rig(address), audiences)}
    for name, uses_context in ("simulator", True), ("simulator with no context", False):
        found[name] = np.array([simulated(own, uses_context) for own in audiences])
    found["service less simulator"] = found["service"] - found["simulator"]
    for name, regrets in found.items():
        print(f"{name}: {regrets.mean():,.0f} ± {standard_error(regrets):,.0f}")


if __name__ == "__main__":
    main()
