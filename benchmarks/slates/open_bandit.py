"""The Open Bandit Dataset's logs, imported with their positions, beside Open Bandit Pipeline.

uv pip install --no-deps --target PEER obp
export PYTHONPATH=PEER
uv run --with pandas --with scikit-learn python -m benchmarks.slates.open_bandit DATA

DATA/obd holds the package's samples as random_all.csv, bts_all.csv and bts_women.csv.
"""

import argparse
import json
import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from benchmarks.service.figures import expect
from benchmarks.service.rig import Rig, broker
from upperhand.evaluation.targets import Pulls, arm_means

LOGS, PLACES = ("random_all", "bts_all", "bts_women"), 3
SHELF = {"count_on": "impression", "slate": PLACES}


def pipeline_estimators():
    """Its estimators need only numpy. The rest of the package, and PyTorch, are left unloaded."""
    for package in "obp", "obp.ope":
        sys.modules[package] = module_from_spec(find_spec(package))
    sys.modules["torch"] = SimpleNamespace(tensor=None, Tensor=type("Tensor", (), {}))
    return import_module("obp.ope.estimators")


def check_counts(service, name, log, folder):
    expect(
        "rows added", json_of(service, "import", name, folder / f"{name}.csv")["added"], len(log)
    )
    expect("rows added again", json_of(service, "import", name, folder / f"{name}.csv")["added"], 0)
    service.command("export", name, copy := service.folder / "export.csv")
    exported = pd.read_csv(copy).groupby(["arm", "position"]).reward.agg(["size", "sum"])
    original = log.groupby(["item_id", "position"]).click.agg(["size", "sum"])
    expect("counts by arm and position", exported.T.to_dict("list"), original.T.to_dict("list"))
    status = json_of(service, "status", name)["experiments"][name]
    counted = {
        int(k): [v["imported_pulls"], v["imported_reward_sum"]] for k, v in status["arms"].items()
    }
    expect("counts in status", counted, original.groupby("item_id").sum().T.to_dict("list"))
    positions, by_position = (
        json_of(service, "report", name)["positions"],
        original.groupby("position").sum(),
    )
    expect("pulls by position", positions["pulls"], by_position["size"].tolist())
    expect("clicks by position", positions["reward_sums"], by_position["sum"].tolist())
    print(f"{name}: counts exact; {positions}")
    return np.array(positions["bias"])


def compare(service, name, log, bias, peer):
    """The doubly robust estimators share our reward model, since the package has no fixed one."""
    arm, place, size = log.item_id.to_numpy(), log.position.to_numpy() - 1, len(log)
    arms, reward, propensity = (
        arm.max() + 1,
        log.click.to_numpy(float),
        log.propensity_score.to_numpy(),
    )
    pulls = Pulls(
        arm, reward, propensity, np.zeros(size, np.uint64), np.zeros(size), arms, bias[place]
    )
    fold, means, _ = arm_means(pulls, np.arange(size))
    favourites = log.item_id.value_counts().index[:PLACES].tolist()
    targets = {
        "even": np.full((arms, PLACES), 1 / arms),
        "slate:" + ",".join(map(str, favourites)): np.eye(arms)[:, favourites],
    }
    estimators = {
        "ips": peer.InverseProbabilityWeighting(),
        "snips": peer.SelfNormalizedInverseProbabilityWeighting(),
        "dr": peer.DoublyRobust(),
    }
    for target, chances in targets.items():
        done = service.command(
            "evaluate", name, "--target", target, "--json", "--max-weight", 1e15, check=False
        )
        if done.returncode:
            print(f"  {target}: refused: {done.stderr.strip()}")
            continue
        for key, estimator in estimators.items():
            theirs = estimator.estimate_policy_value(
                reward=reward, action=arm, position=place, pscore=propensity,
                action_dist=np.tile(chances, (size, 1, 1)),
                estimated_rewards_by_reg_model=means[fold][:, :, None] * bias,
            )  # fmt: skip
            ours = json.loads(done.stdout)[key]["value"]
            print(f"  {target}, {key}: ours {ours:.9f}, theirs {theirs:.9f}")


def json_of(service, *arguments):
    return json.loads(service.command(*arguments, "--json").stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    folder, peer = parser.parse_args().data.resolve() / "obd", pipeline_estimators()
    with broker() as address, Rig(address).service(dict.fromkeys(LOGS, SHELF)) as service:
        for name in LOGS:
            log = pd.read_csv(folder / f"{name}.csv")
            compare(service, name, log, check_counts(service, name, log, folder), peer)


if __name__ == "__main__":
    main()
