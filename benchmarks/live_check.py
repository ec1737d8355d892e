"""Checks that the real service counts and learns as the files and the simulators say it should.

python -m benchmarks.live_check DATA [--only counts|headlines|simulator|tastes]... [--json FILE]

DATA holds obd/bts_all.csv (Open Bandit Dataset) and upworthy/packages.csv (Upworthy Research
Archive). The figures do not depend on a quiet machine.
"""

import argparse
import csv
import json
import random
import sys
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.service import contenders
from benchmarks.service.figures import Figure, expect, report, run
from benchmarks.service.rig import Rig, broker
from benchmarks.service.visitors import Site
from benchmarks.worlds import click_rates
from tests.support.service import eventually
from upperhand.policies import Rules
from upperhand.simulation import Traffic, World, simulate, standard_error


def _rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def _experiment(arms, **settings):
    return {"arms": [str(arm) for arm in range(arms)], "count_on": "impression", **settings}


def _mean(values):
    return f"{values.mean():,.1f} ± {standard_error(values):.1f}"


def counts(data, rig):
    """A shop's log, sent shuffled and compressed, with a tenth of the messages sent twice."""
    rows, rng, messages = _rows(data / "obd/bts_all.csv"), random.Random(0), []
    for number, row in enumerate(rows):
        decision = {"experiment": "shop", "id": f"row-{number}"}
        shown = {"arm": row["item_id"], "propensity": float(row["propensity_score"])}
        messages += [("impressions", decision | shown)]
        messages += [("rewards", decision)] * int(row["click"])
    messages += rng.sample(messages, len(messages) // 10)
    rng.shuffle(messages)
    wanted = defaultdict(lambda: [0, 0])
    for row in rows:
        wanted[row["item_id"]][0] += 1
        wanted[row["item_id"]][1] += int(row["click"])

    with rig.service({"shop": {"count_on": "impression", "window": "20s"}}) as service:
        service.start()
        codecs = ["gzip", "snappy", "lz4", "zstd"]
        producers = [service.producer(**{"compression.type": codec}) for codec in codecs]
        for topic, message in messages:
            rng.choice(producers).produce(service.topic(topic), msgspec.json.encode(message))
        expect("unsent messages", sum(producer.flush(60) for producer in producers), 0)
        eventually(lambda: service.length("outcomes") >= len(rows), timeout=180, every=1)
        status = json.loads(service.command("status", "--json").stdout)["experiments"]["shop"]
        outcomes = service.read("outcomes", service.length("outcomes"))

    found = {arm: [row["pulls"], row["reward_sum"]] for arm, row in status["arms"].items()}
    wrong = sum(found.get(arm) != wanted.get(arm) for arm in found.keys() | wanted.keys())
    pulls, clicks = np.sum(list(found.values()), axis=0)
    note = f"{len(found)} arms, {pulls:,.0f} pulls, {clicks:.0f} clicks; {len(messages):,} messages"
    yield Figure("Arms whose pulls or clicks differ from the file's", wrong, at_most=0, note=note)
    distinct = {(outcome["id"], outcome["time"]): outcome for outcome in outcomes}
    logged = Counter((o["id"], o["arm"], o["reward"]) for o in distinct.values())
    filed = Counter((f"row-{n}", row["item_id"], int(row["click"])) for n, row in enumerate(rows))
    note = f"{len(distinct):,} distinct outcomes; {status['open']} open"
    differing = (logged - filed).total() + (filed - logged).total()
    yield Figure("Outcomes that differ from the file's rows", differing, at_most=0, note=note)
    yield Figure("Unmatched feedback", status["unmatched"], at_most=0)


def headlines(data, rig, runs=4, visitors=50_000, batch=500):
    """The test whose best headline has the median lead, so as not to pick it for its result."""
    tests = defaultdict(list)
    for row in _rows(data / "upworthy/packages.csv"):
        if row["suspect"] == "0" and int(row["impressions"]):
            tests[row["test_id"]].append(int(row["clicks"]) / int(row["impressions"]))
    ranked = sorted(tests, key=lambda test: max(tests[test]) - np.mean(tests[test]))
    test, rng = ranked[len(ranked) // 2], np.random.default_rng(0)
    rates = rng.permutation(tests[test])
    experiments = {
        f"{policy}-{run}": _experiment(len(rates), policy=policy)
        for policy in ("ucb", "even")
        for run in range(runs)
    }
    with rig.service(experiments) as service, contenders.upperhand()(service):
        site = Site(service, rates[None], rng)
        site.play(rig.count(visitors), batch)
        earned = np.array([service.total(name, "reward_sum") for name in experiments])
    expect("clicks in status", earned.tolist(), site.clicks.tolist())
    ucb, even = earned.reshape(2, runs)
    shown = ", ".join(f"{rate:.2%}" for rate in rates)
    yield Figure("Clicks of even", even.mean(), note=f"test {test}: {shown}; {_mean(even)}")
    yield Figure("Clicks of ucb", ucb.mean(), note=f"{runs} runs each; {_mean(ucb)}")
    best = rates.max() * rig.count(visitors) / even.mean()
    note = f"always showing the best would give {best:.2f}"
    yield Figure("  over even's", ucb.mean() / even.mean(), "times", at_least=1, note=note)


def simulator(data, rig, runs=60, decisions=25_000, batch=250, show_rate=0.2):
    """Two selectors, and a fifth of the selections shown."""
    rates, decisions = np.linspace(0.02, 0.1, 5), rig.count(decisions)
    experiments = {f"run-{run}": _experiment(len(rates)) for run in range(runs)}
    with rig.service(experiments) as service, contenders.upperhand(selectors=2)(service):
        site = Site(service, rates[None], np.random.default_rng(0), show_rate)
        site.wait_for_selectors()
        seconds = site.play(decisions, batch)
        shares = [worker.metric("upperhand_requests_total") for worker in service.workers]
    traffic = Traffic(
        round(decisions * show_rate),
        batch // 2,
        show_rate=show_rate,
        selectors=2,
        per_second=decisions / seconds,
    )
    simulated = simulate(World(rates), Rules("ucb"), traffic, runs=200).regret
    even = decisions * show_rate * (rates.max() - rates.mean())
    note = f"{_mean(site.regret)} over {runs} experiments; selectors' requests: {shares}"
    yield Figure("Regret of the service", site.regret.mean(), note=note)
    note = f"{_mean(simulated)}; an even split has {even:.0f}"
    yield Figure("Regret of the simulator", simulated.mean(), note=note)
    # If the two agree they have one spread, which the simulator's many runs measure better.
    error = simulated.std(ddof=1) * np.sqrt(1 / runs + 1 / len(simulated))
    apart = abs(site.regret.mean() - simulated.mean()) / error
    yield Figure("  apart", apart, "standard errors", at_most=2)


def tastes(data, rig, decisions=600_000, batch=1000, retrain_every=40_000):
    """Strong tastes. The trainer is asked to retrain by the count of decisions, not the clock."""
    rng, decisions = np.random.default_rng(0), rig.count(decisions)
    rates = click_rates("strong tastes", rng)
    experiment = _experiment(rates.shape[1], count_on="selection", window="4s", retrain_every="9d")
    with rig.service({"personal": experiment, "plain": experiment}) as service:
        worker = service.start(None)
        site, served = Site(service, rates, rng, anonymous={"plain"}), 0
        for _ in range(max(decisions // retrain_every, 1)):
            site.play(min(retrain_every, decisions), batch)
            served += site.retrain("personal", worker)
        late = site.clicks.sum() - sum(
            service.total(n, "reward_sum") for n in ("personal", "plain")
        )
    personal, plain = site.regret
    note = f"{site.decisions:,} decisions, {len(rates):,} users, {rates.shape[1]} arms"
    yield Figure("Regret with no model", plain, note=note)
    note = f"retrained every {retrain_every:,}; {served} served; "
    note += f"{site.personalised[0] / site.decisions:.0%} personalised"
    yield Figure("Regret with the trainer's models", personal, note=note)
    note = f"{late:.0f} clicks missed the window"
    yield Figure("  over no model's", personal / plain, "times", at_most=0.45, note=note)


CHECKS = {check.__name__: check for check in (counts, headlines, simulator, tastes)}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", action="append", choices=CHECKS)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the visitors")
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    with broker() as address:
        rig = Rig(address, options.scale)
        sections = {
            name: list(run(name, partial(CHECKS[name], options.data), rig))
            for name in options.only or CHECKS
        }
    sys.exit(report(sections, options.json, options.scale))


if __name__ == "__main__":
    main()
