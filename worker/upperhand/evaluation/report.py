"""The figures of a report, from an experiment's log."""

from dataclasses import astuple, dataclass, field
from datetime import datetime
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from upperhand.config import Experiment
from upperhand.evaluation.agreement import Agreement, agreement_of
from upperhand.evaluation.arrays import array
from upperhand.evaluation.clusters import Codes, Flags, Floats
from upperhand.evaluation.comparison import Comparison, HeavyUser, compare_arms, heavy_users
from upperhand.evaluation.lift import Lift
from upperhand.evaluation.outcomes import Outcomes
from upperhand.evaluation.positions import Positions
from upperhand.messages import to_time
from upperhand.policies.replay import weights_of_log

LIFT_COLUMNS = ("time", "arm", "reward", "user_key", "policy", "holdout", "suggested", "sticky")
REPORT_COLUMNS = (*LIFT_COLUMNS, "model", "affinity", "imported", "unprompted", "metrics")

DAY = 86_400
PERIOD_SECONDS = (1, 10, 60, 600, 3600, 6 * 3600, DAY, 7 * DAY, 30 * DAY, 365 * DAY)
MAX_PERIODS = 60
MAX_ARMS_OVER_TIME = 1_000

Series = list[float | None]


@dataclass(frozen=True)
class MetricFigures:
    """One arm's exact sum of a metric, and its mean as compared within periods."""

    sum: float
    mean: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class ArmFigures:
    """One arm's exact counts and plain means, and its fair comparison with the others."""

    pulls: int
    observed: int
    reward_sum: float
    mean: float | None
    imported_pulls: int
    imported_mean: float | None
    compared: Comparison | None
    users: int | None = None
    """In a sticky experiment, those whose first pull of this arm is in the log."""
    metrics: dict[str, MetricFigures] = field(default_factory=dict)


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


@dataclass(frozen=True)
class ModelFigures:
    """What the models did, and what they gained."""

    versions: list[int]
    personalised_pulls: int
    share: float
    """Of the pulls that the policy chose."""
    expected_gain: float | None
    """The model's own forecast of its relative gain over showing the same arms to anyone."""
    gain: Lift | None
    """Measured: the policy against the holdout on the same arm and day, while a model served."""


@dataclass(frozen=True)
class Figures:
    """Everything in a report that comes from the log."""

    outcomes: int
    live: int
    rewarded: int
    imported: int
    unprompted: int
    arms: dict[str, ArmFigures]
    """The most pulled first."""
    heavy_users: list[HeavyUser]
    timeline: Timeline | None
    model: ModelFigures | None
    lift: Lift | None
    per: Literal["pull", "user"] = "pull"
    """What the arms' means and the lifts are for. The timeline is always by pull."""
    metric_lifts: dict[str, Lift | None] = field(default_factory=dict)
    agreement: Agreement | None = None


def lift_of(log: pa.Table, experiment: Experiment) -> Lift | None:
    """The lift in a log with `LIFT_COLUMNS`, or None if it has no holdout to compare with."""
    return Outcomes(log, experiment).lift()


def figures_of(table: pa.Table, experiment: Experiment) -> Figures:
    log = Outcomes(table, experiment)
    imported, unprompted = array(table["imported"]), array(table["unprompted"])
    live, history = ~imported & ~unprompted, imported & ~unprompted
    count = len(log.names)
    pulls, observed, sums = log.tally(log.arm, count, live)
    past_pulls, past_observed, past_sums = log.tally(log.arm, count, history)
    order = np.lexsort((np.array(log.names), -past_pulls, -pulls))
    means, past_means = _means(sums, observed), _means(past_sums, past_observed)
    sample = _Sample(log, live)
    compared, users = sample.compare(), [None] * count
    if experiment.sticky:
        values = sample.values()
        arm, known = sample.arm, ~np.isnan(values)
        users = np.bincount(sample.arm, minlength=count).tolist()
        means = _means(
            np.bincount(arm, np.nan_to_num(values), count), np.bincount(arm, known, count)
        )
    metrics = {name: _metric_figures(log, sample, live, name) for name in experiment.metrics}
    arms = {
        log.names[a]: ArmFigures(
            int(pulls[a]), int(observed[a]), float(sums[a]), means[a],
            int(past_pulls[a]), past_means[a], compared[a], users[a],
            {name: by_arm[a] for name, by_arm in metrics.items()},
        )
        for a in order
    }  # fmt: skip
    rewarded = log.observed if experiment.reward_type == "rating" else log.reward > 0
    return Figures(
        outcomes=len(table),
        live=int(live.sum()),
        rewarded=int((live & rewarded).sum()),
        imported=int(history.sum()),
        unprompted=int(unprompted.sum()),
        arms=arms,
        heavy_users=heavy_users(sample.keys, sample.weight),
        timeline=_timeline(log, live if live.any() else history, order[:MAX_ARMS_OVER_TIME]),
        model=_model_figures(log, table),
        lift=log.lift(),
        per="user" if experiment.sticky else "pull",
        metric_lifts={name: log.lift(metric=name) for name in experiment.metrics},
        agreement=agreement_of(table),
    )


class _Sample:
    """The live pulls by which arms are compared. In a sticky experiment they are its users."""

    def __init__(self, log: Outcomes, live: Flags) -> None:
        self._log, self._live = log, np.flatnonzero(live)
        self._users = log.users(self._live) if log.experiment.sticky else None
        rows = self._live
        if self._users:
            visits, whole = self._users
            rows = rows[visits.first[whole]]
        self.arm, self.time, self.keys = log.arm[rows], log.time[rows], log.user_keys[rows]
        self.weight = weights_of_log(self.time, self.keys)
        self.exposure = array(log.table["affinity"].fill_null(1.0))[rows]
        positions = Positions.of(log.table, log.experiment.reward_type == "rating")
        self._placement = positions.placement if positions else None
        if positions:
            self.exposure *= positions.exposure(log.table)[rows]

    def values(self, metric: str | None = None) -> Floats:
        log = self._log
        values = (array(log.table["reward"]) if metric is None else log.metric(metric))[self._live]
        if self._users is None:
            return values
        visits, whole = self._users
        return visits.reward(values, log.most(metric))[whole]

    def compare(self, metric: str | None = None) -> list[Comparison | None]:
        log, values = self._log, self.values(metric)
        if metric is None:
            pulls = self.arm, self.time, values, self.exposure, self.weight
            return compare_arms(log.experiment, log.units, *pulls, self._placement)
        scale, units = log.experiment.metrics[metric], np.ones(len(log.names))
        exposure = np.ones(len(values))
        return compare_arms(scale, units, self.arm, self.time, values, exposure, self.weight)


def _metric_figures(log: Outcomes, sample: _Sample, live: Flags, name: str) -> list[MetricFigures]:
    sums = np.bincount(log.arm, log.metric(name) * live, len(log.names)).tolist()
    return [
        MetricFigures(total, *(astuple(compared.mean) if compared else (None, None, None)))
        for total, compared in zip(sums, sample.compare(name), strict=True)
    ]


def _means(sums: NDArray[Any], counts: NDArray[Any]) -> Series:
    return [s / n if n else None for s, n in zip(sums.tolist(), counts.tolist(), strict=True)]


def _timeline(log: Outcomes, rows: Flags, arms: Codes) -> Timeline | None:
    rows = rows & (log.seconds > 0)  # Rows imported with no time have 0.
    if not rows.any():
        return None
    times = log.seconds[rows]
    first, last = int(times.min()), int(times.max())
    fitting = (width for width in PERIOD_SECONDS if (last - first) / width <= MAX_PERIODS)
    width = next(fitting, PERIOD_SECONDS[-1])
    period = log.seconds // width - first // width
    periods = last // width - first // width + 1

    def trends(group: Codes, groups: int, reward: Floats) -> list[Trend]:
        tallies = log.tally(group * periods + period, groups * periods, rows, reward)
        by_group = zip(*(tally.reshape(groups, periods) for tally in tallies), strict=True)
        return [Trend(pulls.astype(int).tolist(), _means(s, n)) for pulls, n, s in by_group]

    rank = np.full(len(log.names), len(arms))
    rank[arms] = np.arange(len(arms))
    by_arm = trends(rank[log.arm], len(arms) + 1, log.reward)
    _, policy, holdout = trends((log.drawn * (1 + log.holdout)).astype(np.intp), 3, log.worth)
    return Timeline(
        period_seconds=width,
        starts=[to_time((first // width + n) * width * 1000) for n in range(periods)],
        total=trends(np.zeros_like(period), 1, log.worth)[0],
        policy=policy,
        holdout=holdout,
        arms={log.names[a]: trend for a, trend in zip(arms, by_arm, strict=False)},
    )


def _model_figures(log: Outcomes, table: pa.Table) -> ModelFigures | None:
    personalised = array(table["model"].is_valid()) & log.drawn & ~log.holdout
    if not personalised.any():
        return None
    affinity = pc.mean(table["affinity"]).as_py()
    times = log.seconds[personalised]
    return ModelFigures(
        versions=sorted(table["model"].unique().drop_null().to_pylist()),
        personalised_pulls=int(personalised.sum()),
        share=float(personalised.sum() / (log.drawn & ~log.holdout).sum()),
        expected_gain=None if affinity is None else affinity - 1,
        gain=log.lift((log.seconds >= times.min()) & (log.seconds <= times.max()), same_arm=True),
    )
