"""Upperhand's estimates beside Open Bandit Pipeline's, on the Open Bandit Dataset.

The peer needs Python 3.10 or older, so it runs in an environment of its own:

    uv venv --python 3.9 /tmp/obp && uv pip install --python /tmp/obp obp "matplotlib<3.8"
    python benchmarks/off_policy.py DATA --peer-python /tmp/obp/bin/python
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np


def peer(folder):
    """Runs under the peer's Python."""
    from obp import ope

    given = np.load(Path(folder) / "given.npz")
    model, fold = given["model"], given["fold"]
    started = time.process_time()
    arguments = {
        "reward": given["reward"],
        "action": given["arm"],
        "pscore": given["propensity"],
        "action_dist": np.full((len(fold), model.shape[1], 1), 1 / model.shape[1]),
        "estimated_rewards_by_reg_model": model[fold][:, :, None],
    }
    estimators = {
        "ips": ope.InverseProbabilityWeighting(),
        "snips": ope.SelfNormalizedInverseProbabilityWeighting(),
        "dr": ope.DoublyRobust(),
    }
    found = {}
    for name, estimator in estimators.items():
        _, low, high = estimator.estimate_interval(**arguments, random_state=0).values()
        found[name] = [estimator.estimate_policy_value(**arguments), low, high]
    print(json.dumps({"estimates": found, "seconds": time.process_time() - started}))


def timed(*command):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def coverage(pulls, rate, runs=1000):
    """Redraws the clicks at a known rate. How often our interval, and a plain one, then hold it."""
    from upperhand.evaluation.off_policy import estimate
    from upperhand.evaluation.targets import even_split

    rng, held = np.random.default_rng(0), []
    for _ in range(runs):
        reward = (rng.random(len(pulls.arm)) < rate).astype(float)
        ips = estimate(even_split(replace(pulls, reward=reward))).ips
        error = (reward / pulls.eligible / pulls.propensity).std() / len(reward) ** 0.5
        held.append((ips.low <= rate <= ips.high, abs(ips.value - rate) <= 1.96 * error))
    return np.mean(held, axis=0)


def main():
    from upperhand.evaluation.arrays import numbered
    from upperhand.evaluation.off_policy import estimate
    from upperhand.evaluation.targets import Pulls, arm_means, even_split
    from upperhand.history.file_log import open_log

    def read_rows(path):
        with open_log(path, {}, optional=["propensity"]) as source:
            return source.read()[0]

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds obd/")
    parser.add_argument("--peer-python", required=True)
    options = parser.parse_args()
    folder = options.data / "obd"
    command = [sys.executable, "-m", "upperhand", "evaluate", "--json"]

    rows = read_rows(folder / "bts_all.csv")
    arm, names = numbered(rows["arm"])
    reward, propensity = rows["reward"].to_numpy(), rows["propensity"].to_numpy()
    nobody, eligible = np.zeros(len(arm), np.uint64), np.full(len(arm), len(names))
    pulls = Pulls(arm, reward, propensity, nobody, eligible, len(names))
    fold, model, _ = arm_means(pulls, np.arange(len(arm)))
    started = time.process_time()
    estimate(even_split(pulls))
    own_seconds = time.process_time() - started
    with tempfile.TemporaryDirectory() as scratch:
        given = {"arm": arm, "reward": reward, "propensity": propensity}
        np.savez(Path(scratch) / "given.npz", **given, fold=fold, model=model)
        done, peer_total = timed(options.peer_python, __file__, "--peer", scratch)
    if done.returncode:
        sys.exit(done.stderr)
    theirs = json.loads(done.stdout)
    done, own_total = timed(*command, folder / "bts_all.csv")
    ours = json.loads(done.stdout)

    measured = read_rows(folder / "random_all.csv")["reward"].to_numpy().mean()
    print(f"The even split's measured rate, in random_all.csv: {measured:.4f}")
    print(f"Effective sample size: {ours['effective_sample_size']:.0f}")
    for name, (value, low, high) in theirs["estimates"].items():
        own = ours[name]
        print(
            f"{name}: {own['value']:.7f} ({own['low']:.4f} to {own['high']:.4f}); peer {value:.7f} "
            f"({low:.4f} to {high:.4f}); they differ by {abs(own['value'] - value):.0e}"
        )
    print("Coverage: {:.1%}; 1.96 standard errors: {:.1%}".format(*coverage(pulls, measured)))
    print(f"CPU s, estimates and intervals: {own_seconds:.4f}; peer {theirs['seconds']:.2f}")
    print(f"CPU s, whole process: {own_total:.1f}; peer {peer_total:.1f}")
    done, _ = timed(*command, folder / "bts_women.csv")
    print(f"bts_women.csv: exit status {done.returncode}: {done.stderr}")


if __name__ == "__main__":
    peer(sys.argv[2]) if sys.argv[1:2] == ["--peer"] else main()
