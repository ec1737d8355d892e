"""Regret in a closed loop, as a share of the non-personal policy's, beside Vowpal Wabbit.

uv run --with vowpalwabbit python -m benchmarks.closed_loop [--worlds "strong tastes"] [--no-peer]
"""

import argparse
import time
from dataclasses import replace

import numpy as np

from benchmarks.closed_loop_play import Loop, play
from benchmarks.worlds import click_rates

WORLDS = "strong tastes,eight types,weak tastes,all alike"
SQUARECB = "--gamma_scale 100 -q UA -l 2"


def squarecb(rates, decisions, seed, options):
    """Its regret on the same visitors. Unlike Upperhand, it hears of every click at once."""
    from vowpalwabbit import LabelType, Workspace

    world, choosing, _ = np.random.default_rng(seed).spawn(3)
    users = world.integers(len(rates), size=decisions, dtype=np.int32)
    luck, draws = world.random(decisions), choosing.random(decisions)
    peer = Workspace(f"--cb_explore_adf --squarecb --quiet -b 22 {options}")

    def parse(line):
        return peer.example(line, LabelType.CONTEXTUAL_BANDIT)

    shared = [parse(f"shared |U u{user}") for user in range(rates.shape[0])]
    actions = [parse(f"|A a{arm}") for arm in range(rates.shape[1])]
    regret = 0.0
    for user, click, draw in zip(users, luck, draws, strict=True):
        examples = [shared[user], *actions]
        chances = np.array(peer.predict(examples))
        arm = min(chances.cumsum().searchsorted(draw), len(actions) - 1)
        cost = -int(click < rates[user, arm])
        examples[1 + arm] = parse(f"0:{cost}:{chances[arm]} |A a{arm}")
        peer.learn(examples)
        regret += rates[user].max() - rates[user, arm]
    return regret


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", default=WORLDS)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--decisions", type=int, default=Loop.decisions)
    parser.add_argument("--peer", default=SQUARECB, help="Vowpal Wabbit's options")
    parser.add_argument("--no-peer", action="store_const", const=None, dest="peer")
    arguments = parser.parse_args()
    loop = Loop(decisions=arguments.decisions)
    print("| World | Seed | Non-personal regret | Personal | Models served | SquareCB | CPU s |")
    print("|---|---|---|---|---|---|---|")
    for kind in arguments.worlds.split(","):
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
            rates = click_rates(kind, np.random.default_rng(seed))
            plain = play(rates, replace(loop, retrain_every=None), seed).regret
            started = time.process_time()
            ours = play(rates, loop, seed)
            between = time.process_time()
            peer = arguments.peer and squarecb(rates, loop.decisions, seed, arguments.peer)
            print(
                f"| {kind} | {seed} | {plain:,.0f} | {ours.regret / plain:.3f} "
                f"| {ours.models_served} of {ours.trainings} | {(peer or np.nan) / plain:.3f} "
                f"| {between - started:.0f} / {time.process_time() - between:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
