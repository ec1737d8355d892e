"""How often the lift's interval is wrong under constant looking, and how much traffic it needs."""

import argparse

import numpy as np

from upperhand.evaluation.lift import measure_lift
from upperhand.evaluation.rollout import stages_of
from upperhand.evaluation.sequential import ERROR_RATE, margin

DAYS = 30
# Name: users, pulls, the holdout's share, and the mean click rate.
WORLDS = {
    "repeat visitors": (3_000, 30_000, 0.2, 0.1),
    "small holdout, rare clicks": (20_000, 30_000, 0.05, 0.02),
    "few users, who return often": (300, 15_000, 0.3, 0.2),
}


def play(rng, users, pulls, share, rate, lift):
    """Whether any look claimed a lift, any missed the true one, and a plain z-test ever claimed."""
    appetite = rng.lognormal(sigma=1.0, size=users)
    user = rng.choice(users, pulls, p=appetite / appetite.sum())
    holdout = (rng.random(users) < share)[user]
    # Users differ widely, and none can pass a rate of 1 after the lift.
    own_rate = (rng.beta(1, 0.7 / rate - 1, users) * 0.7)[user]
    reward = (rng.random(pulls) < own_rate * np.where(holdout, 1, 1 + lift)).astype(float)
    day = np.arange(pulls) * DAYS // pulls
    claimed = missed = naive = False
    for end in np.arange(1, DAYS + 1) * pulls // DAYS:
        seen = measure_lift(user[:end], holdout[:end], reward[:end], day[:end])
        if seen and seen.low is not None:
            claimed |= seen.verdict != "too early"
            missed |= not seen.low <= rate * lift <= seen.high
            variance = reward[:end].var() * (1 / seen.policy.pulls + 1 / seen.holdout.pulls)
            naive |= abs(seen.difference) > 1.96 * variance**0.5
    return claimed, missed, naive


def play_rollout(rng, users=5000, pulls=12_000):
    """Whether any of 12 looks claimed a lift, with stages and without, on a day with none.

    The holdout is lowered three times at random, while the click rate climbs from 5% to 15%.
    """
    time, user = np.arange(pulls), rng.integers(users, size=pulls)
    share = np.array([1, 0.9, 0.5, 0.1])[np.sort(rng.uniform(0, pulls, 3)).searchsorted(time)]
    holdout = rng.random(users)[user] < share
    reward = (rng.random(pulls) < np.linspace(0.05, 0.15, pulls)).astype(float)
    claimed = np.zeros(2, bool)
    for end in np.arange(1, 13) * pulls // 12:
        seen = user[:end], holdout[:end], reward[:end]
        lifts = measure_lift(*seen, stages_of(time[:end], *seen[:2])), measure_lift(*seen)
        claimed |= [lift is not None and lift.verdict != "too early" for lift in lifts]
    return claimed


def normal_mixture(error, width):
    """Robbins's margin, which is tightest for a difference of about `width`."""
    precision = (width / error) ** 2
    return error * np.sqrt((1 + 1 / precision) * np.log((1 + precision) / ERROR_RATE**2))


def traffic_needed(rng, lift, rate=0.05, share=0.1, runs=10_000):
    """The pulls within which 80% of runs find the lift, with a look after each 1% of growth."""
    pulls = np.geomspace(1000, 3e7, 1000).astype(int)
    held = (share * pulls).astype(int)
    clicks = [
        rng.binomial(np.diff(count, prepend=0), chance, (runs, len(pulls))).cumsum(axis=1)
        for count, chance in ((pulls - held, rate * (1 + lift)), (held, rate))
    ]
    mean = (clicks[0] + clicks[1]) / pulls
    spread = np.sqrt(mean * (1 - mean))
    error = spread * np.sqrt(1 / held + 1 / (pulls - held))
    scales = np.geomspace(0.1, 10_000, 500)
    margins = {
        "ours": error * np.interp(mean / error, scales, [margin(1, scale) for scale in scales]),
        "a normal mixture for a tenth of a deviation": normal_mixture(error, 0.1 * spread),
        "one tuned to a 5% lift": normal_mixture(error, 0.05 * rate),
    }
    difference = clicks[0] / (pulls - held) - clicks[1] / held
    found = {name: np.maximum.accumulate(difference > own, axis=1) for name, own in margins.items()}
    return {name: pulls[by_then.mean(axis=0) >= 0.8][0] for name, by_then in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs
    rng = np.random.default_rng(0)
    for lift in 0.02, 0.05, 0.1, 0.2, 0.4:
        needed = "; ".join(f"{name} {n:,}" for name, n in traffic_needed(rng, lift).items())
        print(f"pulls to find a lift of {lift:.0%}: {needed}", flush=True)
    staged, plain = np.mean([play_rollout(rng) for _ in range(runs)], axis=0)
    print(f"a rollout with no lift: {staged:.1%} of runs ever claim one (by day: {plain:.1%})")
    for name, world in WORLDS.items():
        false, _, naive = np.mean([play(rng, *world, 0.0) for _ in range(runs)], axis=0)
        found, missed, _ = np.mean([play(rng, *world, 0.4) for _ in range(runs)], axis=0)
        print(
            f"{name}: with no lift, {false:.1%} of runs ever claim one (z-test: {naive:.1%}); "
            f"with 40%, {1 - missed:.1%} cover it at every look and {found:.1%} find it"
        )


if __name__ == "__main__":
    main()
