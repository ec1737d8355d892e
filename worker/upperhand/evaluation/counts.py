"""A log's exact counts, by arm and over time. They add up, so the log may come in parts."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from upperhand.config import Experiment
from upperhand.evaluation.arrays import array
from upperhand.evaluation.clusters import Codes, Flags, Floats
from upperhand.evaluation.outcomes import Outcomes
from upperhand.messages import to_time

DAY = 86_400
PERIOD_SECONDS = (1, 10, 60, 600, 3600, 6 * 3600, DAY, 7 * DAY, 30 * DAY, 365 * DAY)
MAX_PERIODS = 60
MAX_ARMS_OVER_TIME = 1_000

Series = list[float | None]


@dataclass(frozen=True)
class Trend:
    """A group's pulls and mean reward in each period."""

    pulls: list[int]
    mean: Series


@dataclass(frozen=True)
class Timeline:
    """Of the live pulls, or of the imported ones while there are no others."""

    period_seconds: int
    starts: list[datetime]
    total: Trend
    policy: Trend
    holdout: Trend
    arms: dict[str, Trend]


class Counts:
    """It reads the parts twice, since the timeline's periods and arms follow from the totals."""

    def __init__(self, parts: Iterable[Outcomes], experiment: Experiment) -> None:
        self.outcomes = self.rewarded = self.unprompted = 0
        self._places: dict[str, int] = {}
        self._by_arm = np.zeros((6 + len(experiment.metrics), 0))
        self._live_times: list[int] = []
        self._imported_times: list[int] = []
        for log in parts:
            self._add(log)
        self.names = list(self._places)
        self.live, self.imported = self._by_arm[:3], self._by_arm[3:6]
        """Each has rows of the arms' pulls, pulls with a known reward, and sums of rewards."""
        self.metric_sums = dict(zip(experiment.metrics, self._by_arm[6:], strict=True))
        self.order = np.lexsort((np.array(self.names), -self.imported[0], -self.live[0]))
        """The most pulled first."""
        self.timeline = self._timeline(parts)

    def _add(self, log: Outcomes) -> None:
        (live, history), count = live_and_imported(log), len(log.names)
        metrics = (log.metric(name) * live for name in log.experiment.metrics)
        sums = [*log.tally(log.arm, count, live), *log.tally(log.arm, count, history)]
        sums += [np.bincount(log.arm, values, count).astype(np.float64) for values in metrics]
        places = [self._places.setdefault(name, len(self._places)) for name in log.names]
        more = len(self._places) - self._by_arm.shape[1]
        self._by_arm = np.pad(self._by_arm, ((0, 0), (0, more)))
        self._by_arm[:, places] += sums

        rewarded = log.observed if log.experiment.reward_type == "rating" else log.reward > 0
        self.outcomes += len(live)
        self.rewarded += int((live & rewarded).sum())
        self.unprompted += int((~live & ~history).sum())
        for ends, rows in (self._live_times, live), (self._imported_times, history):
            # Rows imported with no time have 0.
            if len(times := log.seconds[rows & (log.seconds > 0)]):
                ends += int(times.min()), int(times.max())

    def _timeline(self, parts: Iterable[Outcomes]) -> Timeline | None:
        is_live = bool(self.live[0].any())
        if not (ends := self._live_times if is_live else self._imported_times):
            return None
        first, last = min(ends), max(ends)
        fitting = (width for width in PERIOD_SECONDS if (last - first) / width <= MAX_PERIODS)
        width = next(fitting, PERIOD_SECONDS[-1])
        starts = range(first // width, last // width + 1)
        arms = [self.names[arm] for arm in self.order[:MAX_ARMS_OVER_TIME]]
        rank = {name: place for place, name in enumerate(arms)}

        by_arm, by_group = np.zeros((len(arms) + 1, 3, len(starts))), np.zeros((3, 3, len(starts)))
        for log in parts:
            rows = live_and_imported(log)[not is_live] & (log.seconds > 0)
            period = log.seconds // width - starts[0]
            ranks = np.array([rank.get(name, len(arms)) for name in log.names], np.intp)
            _add_by_period(by_arm, log, rows, ranks[log.arm], period, log.reward)
            group = (log.drawn * (1 + log.holdout)).astype(np.intp)
            _add_by_period(by_group, log, rows, group, period, log.worth)
        return Timeline(
            period_seconds=width,
            starts=[to_time(start * width * 1000) for start in starts],
            total=_trend(by_group.sum(axis=0)),
            policy=_trend(by_group[1]),
            holdout=_trend(by_group[2]),
            arms=dict(zip(arms, map(_trend, by_arm), strict=False)),
        )


def live_and_imported(log: Outcomes) -> tuple[Flags, Flags]:
    """A rating with no decision is neither."""
    imported, unprompted = array(log.table["imported"]), array(log.table["unprompted"])
    return ~imported & ~unprompted, imported & ~unprompted


def means(sums: NDArray[Any], counts: NDArray[Any]) -> Series:
    return [s / n if n else None for s, n in zip(sums.tolist(), counts.tolist(), strict=True)]


def _add_by_period(
    sums: Floats, log: Outcomes, rows: Flags, group: Codes, period: Codes, reward: Floats
) -> None:
    groups, _, periods = sums.shape
    tallies = log.tally(group * periods + period, groups * periods, rows, reward)
    sums += np.reshape(tallies, (3, groups, periods)).swapaxes(0, 1)


def _trend(tallies: Floats) -> Trend:
    pulls, observed, sums = tallies
    return Trend(pulls.astype(int).tolist(), means(sums, observed))
