"""Epsilon-greedy, with each arm's counts kept in memory and shared through Redis now and then."""

import random
import time
from collections import Counter
from datetime import UTC, datetime

import job
from redis import Redis

EPSILON = 0.1
SHARE_EVERY = 0.1


class Policy:
    def __init__(self):
        self._redis = Redis.from_url(job.SETTINGS["redis"]["url"], decode_responses=True)
        self._unshared, self._shared_at, self._best = Counter(), 0.0, None

    def draw(self):
        """The arm and its propensity."""
        self._share()
        chance, arms = random.random(), job.ARMS
        arm = arms[int(chance / EPSILON * len(arms))] if chance < EPSILON else self._best
        return arm, EPSILON / len(arms) + (1 - EPSILON) * (arm == self._best)

    def select(self, request):
        now = datetime.now(UTC)
        return job.Selection(
            request.experiment, request.id, *self.draw(), "greedy", now, request.user
        )

    def learn(self, arm, reward):
        self._unshared[f"pulls:{arm}"] += 1
        if reward:
            self._unshared[f"clicks:{arm}"] += 1
        self._share()

    def _share(self):
        if time.monotonic() - self._shared_at > SHARE_EVERY:
            unshared, self._unshared = self._unshared, Counter()
            self._shared_at, pipeline = time.monotonic(), self._redis.pipeline()
            for field, count in list(unshared.items()):
                pipeline.hincrby("banner", field, count)
            counts = pipeline.hgetall("banner").execute()[-1]
            self._best = max(job.ARMS, key=lambda arm: _rate(counts, arm))


def _rate(counts, arm):
    clicks, pulls = (int(counts.get(f"{kind}:{arm}", 0)) for kind in ("clicks", "pulls"))
    return (clicks + 1) / (pulls + 2)
