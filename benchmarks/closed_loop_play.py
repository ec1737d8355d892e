"""Plays the real policy and the real training against users whose click rates are known."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from upperhand.factorization import Model, Rows, Settings, train
from upperhand.policies import (
    Affinity,
    Batch,
    Counter,
    Evidence,
    Rules,
    Statistics,
    choose,
)
from upperhand.runtime.user_keys import user_keys

_COUNTED_AT_SELECTION = (Counter.SELECTIONS, Counter.SHOWN, Counter.PULLS, Counter.OBSERVED)


@dataclass(frozen=True)
class Loop:
    decisions: int = 600_000
    batch: int = 500
    delay: float = 1000.0
    """The mean wait for a click, in decisions."""
    window: int = 5000
    """Later clicks are lost, and training sees only decisions this old."""
    retrain_every: int | None = 20_000
    """In decisions. None never trains, which is the non-personal policy."""
    method: str = "anchored"


@dataclass(frozen=True)
class Result:
    regret: float
    """Expected clicks lost against showing each user their own best arm."""
    trainings: int
    models_served: int


def play(rates: NDArray[np.float64], loop: Loop, seed: int) -> Result:
    """`rates` is users by arms. One seed gives the same visitors whatever the loop's settings."""
    world, choosing, training = np.random.default_rng(seed).spawn(3)
    users, arms = rates.shape
    keys, names = user_keys([str(user) for user in range(users)]), [str(a) for a in range(arms)]
    user = world.integers(users, size=loop.decisions, dtype=np.int32)
    luck, wait = world.random(loop.decisions), world.exponential(loop.delay, loop.decisions)
    time = np.arange(loop.decisions)
    arm, clicked = np.zeros(loop.decisions, np.int32), np.zeros(loop.decisions, bool)

    rules = Rules(pull_at_selection=True)
    totals, evidence = np.zeros((arms, len(Counter))), Evidence()
    statistics = Statistics(totals, evidence, np.ones(arms), np.ones(arms, bool))
    model: Model | None = None
    trainings = served = 0
    for start in range(0, loop.decisions, loop.batch):
        if loop.retrain_every and start // loop.retrain_every > trainings and start > loop.window:
            closed = slice(start - loop.window)
            rows = _log(user[closed], arm[closed], clicked[closed], keys, names)
            model = train(rows, Settings(loop.method), training).model
            trainings, served = trainings + 1, served + (model is not None)

        now = slice(start, min(start + loop.batch, loop.decisions))
        affinity = _affinity(model, keys[user[now]], names) if model else None
        choices = choose(rules, statistics, Batch(len(time[now]), affinity=affinity), choosing)
        arm[now] = choices.arm
        clicked[now] = (luck[now] < rates[user[now], arm[now]]) & (wait[now] < loop.window)
        totals[:, _COUNTED_AT_SELECTION] += np.bincount(choices.arm, minlength=arms)[:, None]
        totals[:, Counter.EXPOSURE] += np.bincount(choices.arm, choices.affinity, arms)

        recent = slice(max(start - loop.window, 0), now.stop)
        arrival = time[recent] + wait[recent]
        arrived = clicked[recent] & (start <= arrival) & (arrival < now.stop)
        clicks = np.bincount(arm[recent][arrived], minlength=arms)
        totals[:, (Counter.REWARD_SUM, Counter.REWARD_SQUARES)] += clicks[:, None]
        exposure = 1 if choices.affinity is None else choices.affinity
        evidence.add(_observations(choices.arm, time[now], 0, 1, exposure, 0))
        opened, waited = time[recent][arrived], wait[recent][arrived]
        evidence.add(_observations(arm[recent][arrived], opened, waited, 0, 0, 1))
        evidence.review(rules, totals, now.stop)  # a decision takes a millisecond
    return Result(float((rates.max(1)[user] - rates[user, arm]).sum()), trainings, served)


def _observations(arm, opened, delay, count, exposure, clicks) -> NDArray[np.float64]:
    columns = np.broadcast_arrays(arm, opened, delay, count, exposure, clicks, clicks)
    return np.column_stack(columns).astype(np.float64)


def _affinity(model: Model, keys: NDArray[np.uint64], names: list[str]) -> Affinity:
    users, arms = model.user_rows(keys), model.arm_rows(names)
    return lambda requests, offered: model.affinity(users[requests], arms[offered])


def _log(
    user: NDArray[np.int32],
    arm: NDArray[np.int32],
    clicked: NDArray[np.bool_],
    keys: NDArray[np.uint64],
    names: list[str],
) -> Rows:
    unknown, ours = np.full(len(user), np.nan, np.float32), np.zeros(len(user), bool)
    reward = clicked.astype(np.float32)
    return Rows(user, arm, reward, unknown, np.arange(len(user)), ours, keys, names)
