"""What the peers share: their settings and messages."""

import gc
import json
import sys
import time
from datetime import datetime

import msgspec
from msgspec import Struct

SETTINGS = json.loads(sys.argv[1])
PREFIX, BROKER = SETTINGS["prefix"], SETTINGS["broker"]
EXPERIMENT = SETTINGS["experiments"]["banner"]
ARMS = EXPERIMENT["arms"]
WINDOW = float(EXPERIMENT["window"].removesuffix("s"))
REQUESTS, IMPRESSIONS, REWARDS, SELECTIONS, OUTCOMES = (
    f"{PREFIX}.{name}" for name in ("requests", "impressions", "rewards", "selections", "outcomes")
)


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


class Outcome(Selection, gc=False):
    reward: float = 0.0


encode, decode_event = msgspec.json.Encoder().encode, msgspec.json.Decoder(Event).decode
_decode_outcome = msgspec.json.Decoder(Outcome).decode


def outcome_of(selection, is_clicked):
    """From the selection's JSON."""
    outcome = _decode_outcome(selection)
    outcome.reward = float(is_clicked)
    return outcome


def is_quiet_since(last_event):
    """Closing during a backlog would lose the feedback that is still unread."""
    return time.time() - last_event > 2


def collect_garbage_seldom():
    gc.freeze()
    gc.set_threshold(200_000, 20, 100)


def say_ready(*_):
    print("peer is ready", flush=True)
