"""What the peers share: their settings, messages and a cheap policy."""

import json
import sys
from datetime import datetime

from msgspec import Struct

SETTINGS = json.loads(sys.argv[1])
PREFIX, BROKER = SETTINGS["prefix"], SETTINGS["broker"]
EXPERIMENT = SETTINGS["experiments"]["banner"]
ARMS = EXPERIMENT["arms"]
WINDOW = float(EXPERIMENT["window"].removesuffix("s"))
REQUESTS, IMPRESSIONS, REWARDS, SELECTIONS, OUTCOMES = (
    f"{PREFIX}.{name}" for name in ("requests", "impressions", "rewards", "selections", "outcomes")
)
EPSILON = 0.1


class Event(Struct, gc=False):
    experiment: str
    id: str
    user: str | None = None
    reward: float = 1.0


class Selection(Struct, gc=False):
    experiment: str
    id: str
    arm: str
    propensity: float
    policy: str
    time: datetime
    user: str | None


def best_arm(statistics):
    """`statistics` maps "pulls:ARM" and "clicks:ARM" to counts."""

    def rate(arm):
        clicks, pulls = (int(statistics.get(f"{kind}:{arm}", 0)) for kind in ("clicks", "pulls"))
        return (clicks + 1) / (pulls + 2)

    return max(ARMS, key=rate)


def draw(best, chance):
    """Epsilon-greedy, from a uniform number: the arm and its propensity."""
    arm = ARMS[int(chance / EPSILON * len(ARMS))] if chance < EPSILON else best
    return arm, EPSILON / len(ARMS) + (1 - EPSILON) * (arm == best)


def say_ready(*_):
    print("peer is ready", flush=True)
