"""Events per CPU second of a worker and Redis together, from request to outcome."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter

import msgspec
import numpy as np

from benchmarks.service import contenders
from benchmarks.service.figures import expect
from benchmarks.service.rig import PARTITIONS, cores_used, cpu_seconds, settle
from benchmarks.service.traffic import MAPPED_TOPIC, held_back
from upperhand.factorization import Model
from upperhand.runtime.user_keys import user_keys
from upperhand.store.connection import Store
from upperhand.store.models import Models, Serving

WINDOW = 3
# An echo must know its selection, so that backlog comes in rounds, and the window spans one.
ECHO_WINDOW, ECHO_ROUND = 12, 40_000
WARM_UP = 2000
MODEL_WIDTH = 16
_STALLED_AFTER = 60


class Output(msgspec.Struct, gc=False):
    id: str
    arm: str
    reward: float = 0
    propensity: float | None = None
    model: int | None = None
    user: str | None = None


_decode = msgspec.json.Decoder(Output).decode


@dataclass(frozen=True)
class Cost:
    events: int
    worker: float
    redis: float
    batch: float | None

    @property
    def rate(self):
        return self.events / (self.worker + self.redis)

    @property
    def redis_each(self):
        return self.redis / self.events

    def __str__(self):
        worker, redis = (1e6 * seconds / self.events for seconds in (self.worker, self.redis))
        batch = f", batches of {self.batch:,.0f}" if self.batch else ""
        return f"{self.events:,} events{batch}; µs each: worker {worker:.2f}, Redis {redis:.2f}"


def drain(rig, shape, count, start=None, *, closes=True, nudge=None, partitions=PARTITIONS):
    """`start` is a contender, by default one selector. `nudge` is called while it is awaited."""
    window = ECHO_WINDOW if shape.echo else WINDOW
    profile = None if start else rig.profile
    with rig.service(shape.settings(window), partitions) as service:
        if shape.mapped:
            service.add_topic(MAPPED_TOPIC)
            shape.add_inputs(service)
            service.save()
        if shape.personal:
            asyncio.run(publish_model(service.config, shape))
        with (start or contenders.upperhand(profile=profile))(service) as pids:
            run = _Run(service, shape, pids, closes, nudge)
            run.warm_up()
            with contenders.profiling(pids[0], profile):
                cost = run.measure(list(islice(shape.decisions(), count)), window)
        run.check()
        return cost


class _Run:
    def __init__(self, service, shape, pids, closes, nudge):
        self._service, self._shape, self._closes, self._nudge = service, shape, closes, nudge
        self._pids, self._parts = pids, (pids, [service.redis.pid])
        self._sent = []

    def warm_up(self):
        """The first events pay for connections and compiling, which are part of starting."""
        self._release(list(islice(self._shape.decisions(seed=1), WARM_UP)))
        self._await("selections")
        if not self._shape.echo:
            self._await("outcomes")
        settle(*self._pids)

    def measure(self, decisions, window):
        idle = np.array([cores_used(1, *part) for part in self._parts])
        batches = self._batches()
        before, started = self._cpu(), time.monotonic()
        if self._shape.echo:
            waited = self._release_with_echoes(decisions)
        else:
            self._release(decisions)
            waited = self._released_at - started
        self._await("selections")
        self._await("outcomes")
        spent = self._cpu() - before - idle * (waited + window * self._closes)
        events, calls = self._batches() - batches
        each = 1 if self._shape.elsewhere else 2
        count = each * len(decisions) + sum(decision.clicked for decision in decisions)
        return Cost(count, *spent.clip(0).tolist(), float(events / calls) if calls else None)

    def check(self):
        wanted = {str(decision.id) for decision in self._sent}
        for topic in filter(self._is_written, ("selections", "outcomes")):
            outputs = list(map(_decode, self._service.scan(topic)))
            expect(f"records of {topic}", len(outputs), self._expected(topic))
            expect(f"ids missing from {topic}", len(wanted - {o.id for o in outputs}), 0)
            if not self._shape.elsewhere:
                expect(f"{topic} with no propensity", sum(not o.propensity for o in outputs), 0)
            if self._shape.personal:
                expect(f"models of {topic}", Counter(o.model for o in outputs), {1: len(wanted)})
        if self._closes:
            # A reward by user may go to a later decision of theirs.
            whose = attrgetter("user" if self._shape.by_user else "id")
            clicked = {str(whose(decision)) for decision in self._sent if decision.clicked}
            expect("wrong rewards", len(clicked ^ {whose(o) for o in outputs if o.reward}), 0)
        if self._shape.by_user:
            arms = {(output.user, output.arm) for output in outputs}
            expect("users with two arms", len(arms) - len(dict(arms)), 0)

    def _expected(self, topic):
        return len(self._sent) * (max(self._shape.slate, 1) if topic == "outcomes" else 1)

    def _release(self, decisions, steps=None):
        with held_back(self._service, steps or self._shape.interleaved(decisions)):
            self._released_at = time.monotonic()
        self._sent += decisions

    def _release_with_echoes(self, decisions):
        """Returns how long the worker had nothing to read."""
        record, waited, previous, shown = self._shape.record, 0.0, [], {}
        with self._service.consumer("selections") as selections:
            for start in range(0, len(decisions) + ECHO_ROUND, ECHO_ROUND):
                paused, asked = time.monotonic(), decisions[start : start + ECHO_ROUND]
                while len(shown) < len(self._sent):
                    outputs = (_decode(r.value()) for r in selections.consume(10_000, 0.02))
                    shown.update((output.id, output.arm) for output in outputs)
                steps = [
                    [record("request", decision) for decision in asked],
                    [record("impression", d, shown[str(d.id)]) for d in previous],
                    [record("reward", decision) for decision in previous if decision.clicked],
                ]
                self._release(asked, steps)
                waited, previous = waited + self._released_at - paused, asked
                self._await("selections")
        return waited

    def _is_written(self, topic):
        return self._closes if topic == "outcomes" else not self._shape.elsewhere

    def _await(self, topic):
        if not self._is_written(topic):
            return
        seen, moved = 0, time.monotonic()
        while (length := self._service.length(topic)) < self._expected(topic):
            if length > seen:
                seen, moved = length, time.monotonic()
            if time.monotonic() - moved > _STALLED_AFTER:
                expect(topic, length, self._expected(topic))
            if self._nudge and topic == "outcomes":
                self._nudge(self._service)
            time.sleep(0.2)

    def _cpu(self):
        return np.array([cpu_seconds(*part) for part in self._parts])

    def _batches(self):
        names = ("upperhand_batch_events_sum", "upperhand_batch_events_count")
        return np.array([sum(w.metric(name) for w in self._service.workers) for name in names])


async def publish_model(config, shape):
    rng = np.random.default_rng(0)
    keys = np.sort(user_keys([shape.user(number) for number in range(shape.users)]))
    users = (0.3 * rng.standard_normal((shape.users, MODEL_WIDTH), np.float32)).astype(np.float16)
    arms = 0.5 * rng.standard_normal((shape.arms + 1, MODEL_WIDTH), np.float32)
    users[:, 0], arms[:, 0] = 1, -3
    means = np.exp(users[: 10**7 // shape.arms][:10_000].astype(np.float32) @ arms.T).mean(axis=0)
    model = Model(keys, users, shape.arm_names, arms, means, arms, means, True, 0.0, 1.0)
    async with Store(config) as store:
        models = Models(store)
        await models.stage("bench", model.to_bytes())
        expect("published", await models.switch({"banner": Serving(1, "bench")}, 0, None), True)
