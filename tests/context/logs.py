"""Logs of visitors whose click rates are known, and what a training run makes of them."""

from dataclasses import replace

import numpy as np

from upperhand.config import Experiment
from upperhand.log import segments, table_of
from upperhand.messages import Outcome, to_time
from upperhand.personal.model import PersonalModel
from upperhand.runtime.user_keys import user_keys
from upperhand.trainer.job import Job, run

ARMS = ["a", "b", "c"]


def outcomes(context_of, rate_of, rows=6000, arms=ARMS, seed=0, **fields):
    """Arms are drawn evenly. Each further field is a function of the generator."""
    rng, found = np.random.default_rng(seed), []
    for row in range(rows):
        context, arm = context_of(rng), arms[rng.integers(len(arms))]
        own = {"policy": "even", "propensity": 1 / len(arms)}
        own |= {name: make(rng) for name, make in fields.items()}
        reward = float(rng.random() < rate_of(context, arm))
        found.append(Outcome("shop", f"d{row}", arm, reward, to_time(row), context=context, **own))
    return found


def trained(logged, features=None, erased=(), **settings):
    """The run's findings, and its model as a selector would load it."""
    values = [value for _, value in segments.encode("shop", table_of(logged, 1), 0)]
    experiment = Experiment(**{"count_on": "selection", "context": True} | settings)
    gone = np.sort(user_keys(list(erased))).tobytes()
    job = Job(experiment.model_dump(exclude={"arms"}), 0, gone, (), features or {}, list(values))
    findings, data = run(job, values)
    return findings, PersonalModel.from_bytes(data) if data else None


def expected(model, context, arms=ARMS, features=None, user=None):
    model = replace(model, features=dict(zip(arms, features or (), strict=False)))
    reading = model.read(user_keys([user]), [context])
    return reading.expected(np.zeros(1, np.int32), model.arm_rows(arms))[0]


def favourite(model, context, **more):
    return ARMS[expected(model, context, **more).argmax()]


def device(rng):
    return {"device": ("phone", "desk", "tablet")[rng.integers(3)], "noise": rng.normal()}


def by_device(context, arm):
    return 0.3 if {"phone": "a", "desk": "b", "tablet": "c"}[context["device"]] == arm else 0.1
