"""The metrics that are read from Redis."""

import asyncio
from collections.abc import Iterator
from copy import deepcopy
from typing import get_args

import numpy as np

from upperhand import metrics
from upperhand.config import Config
from upperhand.control.records import Stage
from upperhand.inputs import schemas
from upperhand.inputs.checks import Cause
from upperhand.ledger.choosing.slates import with_positions
from upperhand.ledger.counters.journal import Tally
from upperhand.ledger.experiments.served import ServedExperiment
from upperhand.ledger.session import Session
from upperhand.metrics import ARM_SERIES, OTHER_ARMS, Sample
from upperhand.policies import Counter, Statistics, Totals, summarise
from upperhand.runtime.health import health
from upperhand.selector.counting import watched
from upperhand.selector.metric_gauges import MetricGauges
from upperhand.selector.model_loader import ModelLoader
from upperhand.streaming.runs import Partition

_COUNTERS = {
    metrics.SELECTIONS: Counter.SELECTIONS,
    metrics.PULLS: Counter.PULLS,
    metrics.REWARD_SUM: Counter.REWARD_SUM,
}


class Gauges:
    """`update` copies the figures on the event loop; `samples` runs in a scrape's thread."""

    def __init__(self, config: Config, loader: ModelLoader) -> None:
        self._topics, self._loader = config.input_topics, loader
        self._dependencies = {"kafka": "Kafka", "redis": "Redis"}
        if config.kafka.schema_registry:
            self._dependencies["schema_registry"] = schemas.DEPENDENCY
        self._plain: list[Sample] = []
        self._arms: list[tuple[ServedExperiment, dict[str, int], Statistics, Totals]] = []
        self._named: list[MetricGauges] = []
        self._most = config.http.metric_experiments
        self._first_scrape = 0
        # Prometheus cannot see the step with which a series begins, so alerts would miss it.
        for cause in get_args(Cause):
            metrics.REJECTED.labels(cause)
        for topic in self._topics:
            metrics.LOST_OFFSETS.labels(topic)

    async def update(self, session: Session, lag: dict[Partition, int]) -> None:
        for topic in self._topics:
            metrics.LAG.labels(topic).set(sum(n for p, n in lag.items() if p.topic == topic))
        for label, dependency in self._dependencies.items():
            metrics.DEPENDENCY_UP.labels(label).set(health.is_up(dependency))
        now = session.clock()
        self._first_scrape = self._first_scrape or now
        delay = (now - (session.mirror.closed_before or self._first_scrape)) / 1000
        # Another scrape's thread may still be reading the last ones.
        plain: list[Sample] = [(metrics.CLOSING_DELAY, (), delay)]
        all_arms, named = [], []
        self.watch(session)
        shown = [session.running[name] for name in watched.names if name in session.running]
        plain += _totals(session, shown)
        most_arms = (
            ARM_SERIES if len(shown) <= metrics.FEW_EXPERIMENTS else metrics.FEWER_ARM_SERIES
        )
        for experiment in shown:
            name = experiment.name
            served, roster = self._loader.models.get(name), experiment.roster
            figures = {
                metrics.OPEN: roster.tally(Tally.OPEN),
                metrics.WAITING: roster.tally(Tally.WAITING),
                metrics.OUTCOMES: roster.outcomes,
                metrics.UNMATCHED: roster.tally(Tally.UNMATCHED),
                metrics.WINDOW: experiment.settings.window,
                metrics.SERVING_MODEL: served.version if served else 0,
            }
            plain += [(metric, (name,), value) for metric, value in figures.items()]
            experiment.update()
            if roster.reviewed_at != roster.changed_at:
                roster.review(now)
            arms = {arm: row for row, arm in enumerate(roster.arms[:most_arms]) if arm}
            if placed := with_positions(
                experiment.statistics, roster, experiment.settings
            ).placement:
                biases = enumerate(placed.bias.tolist(), 1)
                plain += [(metrics.POSITION_BIAS, (name, str(at)), bias) for at, bias in biases]
            # In a sticky experiment the statistics count users, and only the totals are exact.
            statistics, totals = deepcopy(experiment.statistics), roster.totals.copy()
            all_arms.append((experiment, arms, statistics, totals))
            if experiment.settings.metrics:
                named.append(MetricGauges(experiment, arms, session.control.state))
            await asyncio.sleep(0)  # requests go first
        if memory := await session.mirror.store.memory_if_told():
            plain.append((metrics.REDIS_MEMORY, (), memory[0]))
            plain.append((metrics.REDIS_MAX_MEMORY, (), memory[1]))
        self._plain, self._arms, self._named = plain, all_arms, named

    def watch(self, session: Session) -> None:
        """Chooses the experiments that have series of their own."""
        watched.update(session.control.state, self._most)

    def samples(self) -> Iterator[Sample]:
        yield from self._plain
        for experiment, arms, statistics, totals in self._arms:
            if arms:
                yield from _arm_samples(experiment, arms, statistics, totals)
        for named in self._named:
            yield from named.samples()


def _totals(session: Session, shown: list[ServedExperiment]) -> Iterator[Sample]:
    """The number of experiments, and what those with no series of their own hold in Redis."""
    state, tallies = session.control.state, session.mirror.tallies
    stages = [stage.state for stage in state.all_of(Stage) if stage.experiment in state.experiments]
    concluded, ending = stages.count("concluded"), stages.count("archived")
    freed = len(state.archives) - len(state.archives.keys() & state.experiment_records.keys())
    yield metrics.EXPERIMENTS, ("running",), len(state.experiments) - concluded - ending
    yield metrics.EXPERIMENTS, ("concluded",), concluded
    yield metrics.EXPERIMENTS, ("archived",), freed + ending
    if len(session.running) > len(shown):
        others = tallies.sum(axis=0) - tallies[[e.number for e in shown]].sum(axis=0)
        yield metrics.OPEN, (metrics.OTHER_EXPERIMENTS,), others[Tally.OPEN]
        yield metrics.WAITING, (metrics.OTHER_EXPERIMENTS,), others[Tally.WAITING]


def _arm_samples(
    experiment: ServedExperiment, arms: dict[str, int], statistics: Statistics, totals: Totals
) -> Iterator[Sample]:
    summary = summarise(experiment.rules, statistics)
    columns = {metric: totals[:, counter] for metric, counter in _COUNTERS.items()}
    rows = list(arms.values())
    if len(experiment.roster.numbers) > len(arms):
        for metric, column in columns.items():
            yield metric, (experiment.name, OTHER_ARMS), np.delete(column, rows).sum()
    columns |= {
        metrics.ARM_MEAN: summary.mean,
        metrics.ARM_LOW: summary.low,
        metrics.ARM_HIGH: summary.high,
        metrics.ARM_BEST: summary.probability_best,
        metrics.ARM_IN_PLAY: statistics.in_play.astype(float),
    }
    for metric, column in columns.items():
        for arm, value in zip(arms, column[rows].tolist(), strict=True):
            yield metric, (experiment.name, arm), value
