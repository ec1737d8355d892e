"""Simulated logs whose truth is known, for the benchmarks and tests of the factorization."""

from dataclasses import dataclass

import numpy as np

from upperhand.factorization import Model, Rows, Settings
from upperhand.runtime.user_keys import user_keys


def names(count):
    return [str(number) for number in range(count)]


def rows_of(user, arm, reward, *, elsewhere, propensity=np.nan, time=0, shape=None):
    """Users and arms are named by their numbers."""
    users, arms = shape or (user.max() + 1, arm.max() + 1)
    return Rows(
        user=np.asarray(user, np.int32),
        arm=np.asarray(arm, np.int32),
        reward=np.asarray(reward, np.float32),
        propensity=np.broadcast_to(np.float32(propensity), len(user)),
        time=np.broadcast_to(np.int64(time), len(user)),
        chosen_elsewhere=np.broadcast_to(elsewhere, len(user)),
        user_keys=user_keys(names(users)),
        arm_names=names(arms),
    )


def predict_all(model: Model, shape):
    users, arms = model.user_rows(user_keys(names(shape[0]))), model.arm_rows(names(shape[1]))
    return model.predict(users.repeat(len(arms)), np.tile(arms, len(users))).reshape(shape)


def tastes(shape, rank, rng):
    """Users by arms, with a variance of 1. The first dimensions matter most."""
    sizes = 1 / np.arange(1, rank + 1)
    users = rng.normal(size=(shape[0], rank)) * np.sqrt(sizes / sizes.sum())
    return users @ rng.normal(size=(rank, shape[1]))


@dataclass(frozen=True)
class World:
    rows: Rows
    settings: Settings
    truth: np.ndarray
    """Users by arms: the click rate, or the rating that each would give."""


def logged_clicks(exposure, rng, shape=(2000, 200), each=40):
    """Clicks on what a recommender showed.

    `exposure` is "knew tastes" (roughly: half of its opinion is error), "unrelated" or "uniform".
    """
    appeal = 0.4 * rng.normal(size=shape[1]) + 0.8 * tastes(shape, 6, rng)
    rates = 1 / (1 + np.exp(2.8 - appeal))
    whim = 0.4 * rng.normal(size=shape[1]) + 0.8 * tastes(shape, 6, rng)
    opinion = {"knew tastes": appeal + whim, "unrelated": 1.4 * whim, "uniform": 0 * whim}[exposure]
    chances = np.exp(opinion) / np.exp(opinion).sum(1, keepdims=True)
    pulls = rng.multinomial(each, chances).ravel()
    user, arm = np.divmod(np.arange(pulls.size).repeat(pulls), shape[1])
    clicks = rng.random(len(user)) < rates[user, arm]
    rows = rows_of(user, arm, clicks, elsewhere=True, propensity=chances[user, arm], shape=shape)
    return World(rows, Settings(reward_type="click"), rates)


def chosen_ratings(choice, rng, shape=(600, 300), each=25):
    """Ratings of 1 to 5, of arms that users chose.

    `choice` is "what they liked", "what they expected to like", "what they disliked",
    "unrelated" or "uniform".
    """
    expected = 0.5 * rng.normal(size=shape[1]) + 0.5 * tastes(shape, 5, rng)
    felt = expected + 0.9 * rng.normal(size=shape)
    ratings = np.rint(2.7 + 0.5 * rng.normal(size=(shape[0], 1)) + felt).clip(1, 5)
    whim = 0.4 * rng.normal(size=shape[1]) + 0.5 * tastes(shape, 5, rng)
    pull = {
        "what they liked": whim + 0.5 * felt,
        "what they expected to like": whim + 0.5 * expected,
        "what they disliked": whim - 0.5 * felt,
        "unrelated": whim,
        "uniform": 0 * whim,
    }[choice]
    arm = np.argsort(-pull - rng.gumbel(size=shape))[:, :each].ravel()
    user = np.arange(shape[0]).repeat(each)
    rows = rows_of(user, arm, ratings[user, arm], elsewhere=True, shape=shape)
    return World(rows, Settings(reward_type="rating", low=1, high=5), ratings)


def click_rates(audience, rng, shape=(3000, 60), rank=6):
    """Users by arms. `audience` is "strong tastes", "weak tastes", "eight types" or "all alike"."""
    users = rng.normal(size=(shape[0], rank)) / np.sqrt(rank)
    if audience == "eight types":
        users = users[rng.integers(8, size=shape[0])]
    strength = {"strong tastes": 1.0, "eight types": 1.0, "weak tastes": 0.5, "all alike": 0}[
        audience
    ]
    appeal = 0.4 * rng.normal(size=shape[1]) + strength * users @ rng.normal(size=(rank, shape[1]))
    return 1 / (1 + np.exp(2.8 - appeal))
