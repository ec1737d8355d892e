"""The metrics that are read from Redis."""

from collections.abc import Iterator
from copy import deepcopy
from typing import get_args

from upperhand import metrics
from upperhand.config import Config
from upperhand.inputs.checks import Cause
from upperhand.ledger.experiments import ServedExperiment
from upperhand.ledger.journal import Tally
from upperhand.ledger.output import REASONS
from upperhand.ledger.session import Session
from upperhand.metrics import ARM_SERIES, OTHER_ARMS, Sample
from upperhand.policies import Counter, Statistics, Totals, summarise
from upperhand.runtime.health import health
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
        self._plain: list[Sample] = []
        self._arms: list[tuple[ServedExperiment, list[str], Statistics, Totals]] = []
        self._named: list[MetricGauges] = []
        self._started: set[str] = set()
        self._first_scrape = 0
        # Prometheus cannot see the step with which a series begins, so alerts would miss it.
        for cause in get_args(Cause):
            metrics.REJECTED.labels(cause)
        for topic in self._topics:
            metrics.LOST_OFFSETS.labels(topic)

    async def update(self, session: Session, lag: dict[Partition, int]) -> None:
        for topic in self._topics:
            metrics.LAG.labels(topic).set(sum(n for p, n in lag.items() if p.topic == topic))
        for dependency in "Kafka", "Redis":
            metrics.DEPENDENCY_UP.labels(dependency.lower()).set(health.is_up(dependency))
        now = session.clock()
        self._first_scrape = self._first_scrape or now
        delay = (now - (session.mirror.closed_before or self._first_scrape)) / 1000
        self._plain, self._arms, self._named = [(metrics.CLOSING_DELAY, (), delay)], [], []
        for name, experiment in session.running.items():
            self._start_counters(name)
            served, roster = self._loader.models.get(name), experiment.roster
            figures = {
                metrics.OPEN: roster.tally(Tally.OPEN),
                metrics.WAITING: roster.tally(Tally.WAITING),
                metrics.OUTCOMES: roster.outcomes,
                metrics.UNMATCHED: roster.tally(Tally.UNMATCHED),
                metrics.WINDOW: experiment.settings.window,
                metrics.SERVING_MODEL: served.version if served else 0,
            }
            self._plain += [(metric, (name,), value) for metric, value in figures.items()]
            experiment.update()
            roster.review(now)
            # In a sticky experiment the statistics count users, and only the totals are exact.
            statistics, totals = deepcopy(experiment.statistics), roster.totals.copy()
            self._arms.append((experiment, roster.arms[:ARM_SERIES], statistics, totals))
            if experiment.settings.metrics:
                self._named.append(MetricGauges(experiment, session.control.state))
        if memory := await session.mirror.store.memory_if_told():
            self._plain.append((metrics.REDIS_MEMORY, (), memory[0]))
            self._plain.append((metrics.REDIS_MAX_MEMORY, (), memory[1]))

    def _start_counters(self, experiment: str) -> None:
        if experiment not in self._started:
            self._started.add(experiment)
            for counter in metrics.REQUESTS, metrics.IMPRESSIONS, metrics.REWARDS:
                counter.labels(experiment)
            for reason in REASONS:
                metrics.FALLBACKS.labels(experiment, reason)

    def samples(self) -> Iterator[Sample]:
        yield from self._plain
        for experiment, arms, statistics, totals in self._arms:
            if arms:
                yield from _arm_samples(experiment, arms, statistics, totals)
        for named in self._named:
            yield from named.samples()


def _arm_samples(
    experiment: ServedExperiment, arms: list[str], statistics: Statistics, totals: Totals
) -> Iterator[Sample]:
    summary = summarise(experiment.rules, statistics)
    columns = {metric: totals[:, counter] for metric, counter in _COUNTERS.items()}
    if len(totals) > len(arms):
        for metric, column in columns.items():
            yield metric, (experiment.name, OTHER_ARMS), column[len(arms) :].sum()
    columns |= {
        metrics.ARM_MEAN: summary.mean,
        metrics.ARM_LOW: summary.low,
        metrics.ARM_HIGH: summary.high,
        metrics.ARM_BEST: summary.probability_best,
        metrics.ARM_IN_PLAY: statistics.in_play.astype(float),
    }
    for metric, column in columns.items():
        for arm, value in zip(arms, column[: len(arms)].tolist(), strict=True):
            yield metric, (experiment.name, arm), value
