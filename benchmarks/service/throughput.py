"""The backlog's figures: beside the peers, and for other kinds of input."""

import statistics
import tempfile
from functools import cache, partial
from pathlib import Path

from benchmarks.service.backlog import drain
from benchmarks.service.contenders import at_commit, peer
from benchmarks.service.figures import Figure
from benchmarks.service.rig import PARTITIONS
from benchmarks.service.traffic import STEP, Shape

DECISIONS = 500_000
VARIANT_DECISIONS = 200_000
EARLIER_COMMIT, TURNS = "99b9490", 3
RATE = "events/CPU s"
VARIANTS = {
    "arms": ("1,000 arms", Shape(arms=1000)),
    "experiments": ("200 experiments", Shape(experiments=200)),
    "personal": ("personalised, 100 arms, 1 million users", Shape(arms=100, personal=True)),
    "eligible": ("20 eligible arms of 100 in each request", Shape(arms=100, eligible=20)),
    "elsewhere": ("arms chosen elsewhere", Shape(elsewhere=True)),
    "rewarded": ("every decision rewarded", Shape(click_rate=1)),
    "mapped": ("mapped fields, all on one topic", Shape(mapped=True)),
    "echo": ("impressions that echo arm and user", Shape(echo=True)),
    "integers": ("integer ids", Shape(integer_ids=True)),
}


@cache
def plain(rig):
    return drain(rig, Shape(), rig.count(DECISIONS))


def upperhand(rig):
    yield Figure("Upperhand, 10 arms", plain(rig).rate, RATE, note=str(plain(rig)))
    note = f"{PARTITIONS} partitions a topic, keyed by id, uncompressed"
    yield Figure("  input: decisions a producer flush", STEP, note=note)


def _beside(rig, name, cost, at_least):
    prefix = "a prefix: " if cost.events < plain(rig).events else ""
    yield Figure(name, cost.rate, RATE, note=f"{prefix}{cost}")
    yield Figure("  Upperhand over that", plain(rig).rate / cost.rate, "times", at_least)


def ceiling(rig):
    cost = drain(rig, Shape(), rig.count(DECISIONS), peer("bare"), closes=False)
    yield from _beside(rig, "Bare client: only decodes and answers", cost, 1 / 3)


def _peer(script, name, rig, own_environment=True, nudge=None):
    start = peer(script, own_environment=own_environment)
    cost = drain(rig, Shape(), rig.count(DECISIONS / 5), start, nudge=nudge)
    yield from _beside(rig, name, cost, 4)


def earlier(rig):
    """The two take turns, since the machine's speed drifts."""
    with tempfile.TemporaryDirectory() as folder:
        start = at_commit(EARLIER_COMMIT, Path(folder))
        turns = [drain(rig, Shape(), rig.count(DECISIONS), own) for own in [start, None] * TURNS]
    then, now = (statistics.mean(cost.rate for cost in turns[first::2]) for first in (0, 1))
    yield Figure(f"Upperhand at {EARLIER_COMMIT}", then, RATE, note=str(turns[0]))
    note = "by turns: " + ", ".join(f"{cost.rate:,.0f}" for cost in turns)
    yield Figure("  Upperhand over that", now / then, "times", 1, note=note)


def _advance_event_time(service):
    """Quix Streams and Pathway close a window only when a later event comes."""
    for partition in range(service.partitions):
        tick = {"experiment": "banner", "id": "tick"}
        service.send("impressions", [tick], key="tick", partition=partition)


def _variant(name, shape, rig):
    cost = drain(rig, shape, rig.count(VARIANT_DECISIONS))
    note = f"{cost.rate:,.0f} {RATE}; {cost}"
    yield Figure(name, cost.rate / plain(rig).rate, "of plain", 0.5, note=note)
    share = cost.redis_each / plain(rig).redis_each
    yield Figure("  Redis's CPU for an event", share, "of plain", at_most=1.5)


BACKLOG = {
    "upperhand": upperhand,
    "ceiling": ceiling,
    "faust": partial(_peer, "faust_take", "Faust, `take` and Redis", own_environment=False),
    "quix": partial(_peer, "quix", "Quix Streams, one tumbling window", nudge=_advance_event_time),
    "quix_sink": partial(_peer, "quix_sink", "Quix Streams, a batching sink and Redis"),
    "bytewax": partial(_peer, "bytewax_state", "Bytewax, state by partition"),
    "pathway": partial(
        _peer, "pathway_window", "Pathway, one tumbling window", nudge=_advance_event_time
    ),
    "earlier": earlier,
}
OTHER_INPUTS = {key: partial(_variant, *variant) for key, variant in VARIANTS.items()}
