"""The metrics that are read from Redis."""

from collections.abc import Iterator
from typing import get_args

from upperhand import metrics
from upperhand.config import Config
from upperhand.inputs.checks import Cause
from upperhand.metrics import ARM_SERIES, OTHER_ARMS, Sample
from upperhand.policies import Counter, Statistics, summarise
from upperhand.runtime.clock import milliseconds
from upperhand.runtime.health import health
from upperhand.selector.closing import Closer
from upperhand.selector.live import Live
from upperhand.selector.rendering import REASONS
from upperhand.selector.session import Session
from upperhand.selector.upkeep import ModelLoader
from upperhand.store.records import Tally
from upperhand.streaming.runs import Partition

_COUNTERS = {
    metrics.SELECTIONS: Counter.SELECTIONS,
    metrics.PULLS: Counter.PULLS,
    metrics.REWARD_SUM: Counter.REWARD_SUM,
}


def start_counters_at_zero(config: Config) -> None:
    """Prometheus cannot see the step with which a series begins, so alerts would miss it."""
    for cause in get_args(Cause):
        metrics.REJECTED.labels(cause)
    for topic in config.input_topics:
        metrics.LOST_OFFSETS.labels(topic)
    for experiment in config.experiments:
        for reason in REASONS:
            metrics.FALLBACKS.labels(experiment, reason)


class Gauges:
    """`update` copies the figures on the event loop; `samples` runs in a scrape's thread."""

    def __init__(self, closer: Closer, loader: ModelLoader) -> None:
        self._closer, self._loader = closer, loader
        self._plain: list[Sample] = []
        self._arms: list[tuple[Live, list[str], Statistics]] = []

    async def update(self, session: Session, lag: dict[Partition, int], topics: list[str]) -> None:
        for topic in topics:
            metrics.LAG.labels(topic).set(sum(n for p, n in lag.items() if p.topic == topic))
        for dependency in "Kafka", "Redis":
            metrics.DEPENDENCY_UP.labels(dependency.lower()).set(health.is_up(dependency))
        delay = (milliseconds() - self._closer.closed_before) / 1000
        self._plain, self._arms = [(metrics.CLOSING_DELAY, (), delay)], []
        for name, live in session.experiments.items():
            served, roster = self._loader.models.get(name), live.roster
            figures = {
                metrics.OPEN: roster.tally(Tally.OPEN),
                metrics.OUTCOMES: roster.outcomes,
                metrics.UNMATCHED: roster.tally(Tally.UNMATCHED),
                metrics.WINDOW: live.settings.window,
                metrics.SERVING_MODEL: served.version if served else 0,
            }
            self._plain += [(metric, (name,), value) for metric, value in figures.items()]
            live.update()
            now = live.statistics
            copy = Statistics(now.totals.copy(), now.memory.copy(), now.unit_reward, now.in_play)
            self._arms.append((live, roster.arms[:ARM_SERIES], copy))
        if memory := await session.mirror.store.memory_if_told():
            self._plain.append((metrics.REDIS_MEMORY, (), memory[0]))
            self._plain.append((metrics.REDIS_MAX_MEMORY, (), memory[1]))

    def samples(self) -> Iterator[Sample]:
        yield from self._plain
        for live, arms, statistics in self._arms:
            if arms:
                yield from _arm_samples(live, arms, statistics)


def _arm_samples(live: Live, arms: list[str], statistics: Statistics) -> Iterator[Sample]:
    summary = summarise(live.rules, statistics)
    columns = {metric: statistics.totals[:, counter] for metric, counter in _COUNTERS.items()}
    if len(statistics.totals) > len(arms):
        for metric, column in columns.items():
            yield metric, (live.name, OTHER_ARMS), column[len(arms) :].sum()
    columns |= {
        metrics.ARM_MEAN: summary.mean,
        metrics.ARM_LOW: summary.low,
        metrics.ARM_HIGH: summary.high,
        metrics.ARM_BEST: summary.probability_best,
        metrics.ARM_IN_PLAY: statistics.in_play.astype(float),
    }
    for metric, column in columns.items():
        for arm, value in zip(arms, column[: len(arms)].tolist(), strict=True):
            yield metric, (live.name, arm), value
