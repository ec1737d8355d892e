"""How a backlog's cost grows with each thing that can grow."""

from functools import partial

from benchmarks.service.backlog import drain
from benchmarks.service.contenders import upperhand
from benchmarks.service.figures import Figure
from benchmarks.service.throughput import RATE
from benchmarks.service.traffic import Shape

DECISIONS = 200_000
# For each: its sizes, and what a size changes.
AXES = {
    "arms": ((10, 1000, 10_000, 100_000), lambda size: {"shape": Shape(arms=size)}),
    "users": (
        (1000, 100_000, 5_000_000),
        lambda size: {"shape": Shape(arms=100, users=size, personal=True)},
    ),
    "experiments": ((20, 200, 2000), lambda size: {"shape": Shape(experiments=size)}),
    "partitions": ((1, 16, 64), lambda size: {"partitions": size}),
    "selectors": ((2, 4), lambda size: {"start": upperhand(selectors=size)}),
}


def _grow(axis, rig):
    sizes, changes = AXES[axis]
    for size in sizes:
        cost = drain(rig, count=rig.count(DECISIONS), **{"shape": Shape()} | changes(size))
        yield Figure(f"{axis.capitalize()}: {size:,}", cost.rate, RATE, note=str(cost))


PARTS = {f"more-{axis}": partial(_grow, axis) for axis in AXES}
