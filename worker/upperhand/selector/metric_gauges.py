"""The Prometheus series of an experiment's named metrics and guardrails."""

from collections.abc import Iterator
from copy import deepcopy

from upperhand import metrics
from upperhand.control.state import ControlState
from upperhand.ledger.counters.facets import metric_code
from upperhand.ledger.experiments.guardrails import pauses_of
from upperhand.ledger.experiments.served import ServedExperiment
from upperhand.metrics import ARM_SERIES, Sample
from upperhand.policies import Counter, summarise


class MetricGauges:
    """It copies a reviewed roster's figures, so that `samples` may run in a scrape's thread."""

    def __init__(
        self, experiment: ServedExperiment, arms: dict[str, int], control: ControlState
    ) -> None:
        """`arms` has the row of each arm that has series of its own."""
        roster, settings = experiment.roster, experiment.settings
        self._name, self._arms = experiment.name, arms
        self._copies = {
            name: (
                roster.metric_rules[metric_code(name)],
                deepcopy(roster.statistics(settings, name)),
                roster.facet(metric_code(name)).totals[:ARM_SERIES, Counter.REWARD_SUM].copy(),
            )
            for name in settings.metrics
            if roster.arms
        }
        pauses = pauses_of(control, self._name)
        self._paused = list(pauses.paused.items())[:ARM_SERIES] if pauses else []

    def samples(self) -> Iterator[Sample]:
        for arm, (name, _) in self._paused:
            yield metrics.GUARDRAIL_PAUSED, (self._name, arm, name), 1.0
        for name, (rules, statistics, sums) in self._copies.items():
            summary = summarise(rules, statistics)
            columns = {
                metrics.METRIC_SUM: sums,
                metrics.METRIC_MEAN: summary.mean,
                metrics.METRIC_LOW: summary.low,
                metrics.METRIC_HIGH: summary.high,
            }
            for series, column in columns.items():
                for arm, row in self._arms.items():
                    yield series, (self._name, arm, name), float(column[row])
