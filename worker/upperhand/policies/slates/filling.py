"""Takes a batch of slates by the cheapest way that its lists and affinities allow."""

import numpy as np

from upperhand.policies.inputs import Batch, Choices, Curves, Floats, Ints, Rules, Statistics
from upperhand.policies.menus import Menus, prepare, shortlist
from upperhand.policies.personal import MOST_AFFINITIES_AT_ONCE
from upperhand.policies.registry import POLICIES
from upperhand.policies.slates import by_curves, by_samples
from upperhand.policies.slates.bias import clicks_in
from upperhand.policies.slates.dealing import Line, Requests, deal_alike, seed

# Position bias shows only where one arm is seen in several places, so some slates are rotated:
# half of them at this many clicks a place, and then ever fewer.
ROTATED_CLICKS = 50.0
LEAST_ROTATION = 0.01
SELECTIONS_AN_ARM = 8  # a batch that excludes arms considers one arm for so many of its places


def fill(
    rules: Rules,
    statistics: Statistics,
    batch: Batch,
    counts: Ints,
    bias: Floats,
    rng: np.random.Generator,
    choices: Choices,
) -> None:
    policy, crowd = POLICIES[rules.policy], float(batch.crowd)
    floor = policy.floor if rules.floor is None else float(rules.floor)
    menus = prepare(batch, statistics.in_play, floor, rng)
    playing = wanted = statistics.in_play.nonzero()[0].astype(np.int32)
    if menus.only.all() and not len(wanted := np.unique(menus.listed[: menus.offsets[-1]])):
        return
    scores = policy.module.scores(rules, statistics, wanted, batch.size * crowd, bias, rng)
    rotation = ROTATED_CLICKS / (ROTATED_CLICKS + clicks_in(statistics.totals) / len(bias))
    if isinstance(scores, Curves) and not scores.ranked:
        rotation = 1.0
    requests = _requests(menus, playing, counts, min(max(rotation, LEAST_ROTATION), 1.0), rng)
    line, out = Line.empty(len(statistics.in_play)), (choices.arm, choices.propensity)
    seed(int(rng.integers(2**32)))

    personal = policy.personal and batch.affinity is not None
    if batch.eligibility is None and not personal:
        decisions = max(int(menus.open.sum()), 1) * crowd
        for count in np.unique(requests.counts[requests.counts > 0]).tolist():
            if isinstance(scores, Curves):
                length = by_curves.plan(scores, requests.playing, count, decisions, line)
            else:
                length = by_samples.plan(scores, requests.playing, count, line)
            deal_alike(requests, np.flatnonzero(requests.counts == count), line, length, *out)
    elif isinstance(scores, Curves):
        if personal:
            _fill_personally(batch, requests, wanted, scores, line, choices)
            return
        spare = 2 * len(bias) + by_curves.RIVALS + int(counts.sum()) // SELECTIONS_AN_ARM
        pool = shortlist(menus, statistics.in_play, scores.upper, spare)
        if not menus.only.all():
            pool = pool[np.argsort(-scores.upper[pool])]
        likings, column = np.ones((batch.size, 1), np.float32), np.zeros_like(requests.barred)
        by_curves.deal_each(requests, 0, likings, likings, column, pool, scores, crowd, line, *out)
    else:
        pool = requests.playing
        if not menus.only.all():
            most = min(len(bias) + int(np.diff(menus.offsets)[~menus.only].max()), len(pool))
            pool = np.unique(by_samples.leading(scores, pool, most))
        by_samples.deal_each(requests, pool, scores, line, *out)


def _requests(
    menus: Menus, playing: Ints, counts: Ints, rotation: float, rng: np.random.Generator
) -> Requests:
    size, lengths = len(counts), menus.offsets[1:] - menus.offsets[:-1]
    eligible = np.where(menus.only, lengths, len(playing) - lengths)
    return Requests(
        menus.offsets,
        menus.listed,
        menus.only,
        eligible,
        np.maximum(np.minimum(counts, eligible), 0),
        np.where(menus.open, menus.floor, 1.0),
        (rng.permutation(size) + rng.random()) / size,  # uniform, and evenly spread over the batch
        rotation,
        playing,
        np.zeros_like(menus.marks),
    )


def _fill_personally(
    batch: Batch, requests: Requests, pool: Ints, curves: Curves, line: Line, choices: Choices
) -> None:
    """Each arm's score is multiplied by the user's affinity for it."""
    assert batch.affinity is not None
    column = np.zeros_like(requests.barred)
    column[pool] = np.arange(len(pool))
    choices.affinity = np.ones(choices.arm.shape, np.float32)
    crowd, out = float(batch.crowd), (choices.arm, choices.propensity)
    rows_at_once = max(MOST_AFFINITIES_AT_ONCE // len(pool), 1)
    for first in range(0, batch.size, rows_at_once):
        rows = np.arange(first, min(first + rows_at_once, batch.size), dtype=np.int32)
        likings = np.ascontiguousarray(batch.affinity(rows, pool), np.float32)
        hopes = likings
        if batch.optimism:
            hopes = np.ascontiguousarray(batch.optimism(rows, pool), np.float32)
        by_curves.deal_each(
            requests, first, likings, hopes, column, pool, curves, crowd, line, *out
        )
        arms = choices.arm[rows]
        used = np.take_along_axis(likings, column[arms], axis=1)
        choices.affinity[rows] = np.where(arms >= 0, used, 1.0)
