"""How often the lift's interval is wrong, when it is looked at after each of 30 days."""

import argparse

import numpy as np

from upperhand.evaluation.lift import measure_lift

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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs
    rng = np.random.default_rng(0)
    for name, world in WORLDS.items():
        false, _, naive = np.mean([play(rng, *world, 0.0) for _ in range(runs)], axis=0)
        found, missed, _ = np.mean([play(rng, *world, 0.4) for _ in range(runs)], axis=0)
        print(
            f"{name}: with no lift, {false:.1%} of runs ever claim one (z-test: {naive:.1%}); "
            f"with 40%, {1 - missed:.1%} cover it at every look and {found:.1%} find it"
        )


if __name__ == "__main__":
    main()
