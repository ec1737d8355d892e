"""Asks a model what it has learned, by changing one key at a time and seeing what moves."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from upperhand.context.coding import FIRST_VALUE, MISSING, OTHER, Cells
from upperhand.context.insights import Group, Insights
from upperhand.context.model import ContextModel, Ints
from upperhand.context.tokens import Packed
from upperhand.context.vocabulary import Column

ROWS, ARMS = 3000, 200
KEYS_LISTED, KEYS_GROUPED, GROUPS_OF_A_KEY = 10, 3, 6
LEAST_SHARE = 0.01
LEAST_LOSS = 0.02  # of the largest. A key that loses less is not listed.
RANGES = 4
TYPICAL_ROWS = 200
_LONGEST_VALUE = 80


def insights_of(model: ContextModel, cells: Cells, worth: Mapping[str, float]) -> Insights:
    """`cells` are of some rows in random order. `worth` has the arms in play, with unit rewards."""
    cells, low, high = np.ascontiguousarray(cells[:, :ROWS]), model.labels.low, model.labels.high
    names, units = np.array(list(worth), object), np.array(list(worth.values()))
    arms = model.arm_rows(names.tolist())
    leading = np.argsort(-model.means[arms[:, 0]] * units, kind="stable")[:ARMS]
    names, units, arms = names[leading], units[leading], arms[leading]
    rows = np.arange(cells.shape[1], dtype=np.int32)

    def rewards_in(cells: Cells) -> Any:
        return (low + (high - low) * model.rates(cells, rows, arms)) * units

    rewards, losses = rewards_in(cells), {}
    usual, best = int(rewards.mean(axis=0).argmax()), rewards.max(axis=1).mean()
    for key, columns in _columns_by_key(model).items():
        shuffled = cells.copy()
        shuffled[columns] = np.roll(cells[columns], 1, axis=1)
        chosen = rewards_in(model.reclustered(shuffled)).argmax(axis=1)
        losses[key] = float(best - rewards[rows, chosen].mean())
    least = LEAST_LOSS * max(losses.values(), default=0)
    keys = [key for key in sorted(losses, key=lambda key: -losses[key]) if losses[key] > least]

    groups = []
    for key in keys[:KEYS_GROUPED]:
        found = []
        for place in _columns_by_key(model)[key]:
            for value, first, end in _groups_of(model.labels.context.columns[place]):
                inside = (cells[place] >= first) & (cells[place] < end)
                if (share := float(inside.mean())) >= LEAST_SHARE:
                    means = rewards[inside].mean(axis=0).tolist()
                    arm = int(np.argmax(means))
                    found.append(Group(key, value, share, names[arm], means[arm], means[usual]))
        ranked = sorted(found, key=lambda g: (g.share * (g.usual_reward - g.reward), -g.share))
        groups += [group for group in found if group in ranked[:GROUPS_OF_A_KEY]]
    return Insights(
        names[usual],
        float(rewards[:, usual].mean()),
        float(best),
        [(key, losses[key]) for key in keys[:KEYS_LISTED]],
        groups,
        list(dict.fromkeys(column.key for column in model.labels.features.columns)),
    )


def factors_of(
    model: ContextModel, context: Mapping[str, Any] | None, arms: Ints
) -> dict[str, Any]:
    """For each key, by arm: the rate in this context over the rate with other visitors' values."""
    own, rng = model.cells(Packed.of([context])), np.random.default_rng(0)
    rows, factors = np.arange(TYPICAL_ROWS, dtype=np.int32), {}
    rates = model.rates(own, rows[:1], arms)[0]
    for key, places in _columns_by_key(model).items():
        cells = np.repeat(own, TYPICAL_ROWS, axis=1)
        for place in places:
            ends = np.cumsum(model.labels.context.columns[place].shares)
            cells[place] = rng.permutation(ends.searchsorted((rows + 0.5) / TYPICAL_ROWS))
        factors[key] = rates / model.rates(model.reclustered(cells), rows, arms).mean(axis=0)
    return factors


def _columns_by_key(model: ContextModel) -> dict[str, list[int]]:
    places = defaultdict(list)
    for place, column in enumerate(model.labels.context.columns):
        places[column.key].append(place)
    return places


def _groups_of(column: Column) -> Iterator[tuple[str, int, int]]:
    """What to call each range of a column's cells, and where that starts and ends."""
    for cell, value in enumerate(column.values, FIRST_VALUE):
        text = str(value).lower() if isinstance(value, bool) else str(value)[:_LONGEST_VALUE]
        yield "has " * column.is_slot + text, cell, cell + 1
    if column.is_slot:
        return
    if column.bins == 1:
        yield "a number", column.first_bin, column.size
    elif column.bins:
        edges = ["", *_spelled(column.edges), ""]
        below = np.cumsum(column.shares[column.first_bin :])
        cuts = below.searchsorted(below[-1] * np.arange(1, RANGES) / RANGES) + 1
        inner = range(1, column.bins) if column.bins <= GROUPS_OF_A_KEY else cuts.tolist()
        for first, end in pairwise(sorted({0, *inner, column.bins})):
            low, high = edges[first], edges[end]
            text = f"{low} to {high}" if low and high else f"over {low}" if low else f"under {high}"
            yield text, column.first_bin + first, column.first_bin + end
    yield "(any other)", OTHER, OTHER + 1
    yield "(not given)", MISSING, MISSING + 1


def _spelled(edges: list[float]) -> list[str]:
    """With as few digits as tell them apart, but at least three."""
    for digits in range(3, 18):
        texts = [f"{float(f'{edge:.{digits}g}'):,.15g}" for edge in edges]
        if len(set(texts)) == len(texts):
            break
    return texts
