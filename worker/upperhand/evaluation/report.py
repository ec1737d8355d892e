"""The figures of a report, from an experiment's log."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass, field, replace
from typing import Literal, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from upperhand.config import Experiment
from upperhand.evaluation.agreement import Agreement, agreement_of
from upperhand.evaluation.arrays import array
from upperhand.evaluation.clusters import Flags, Floats
from upperhand.evaluation.comparison import Comparison, HeavyUser, compare_arms, heavy_users
from upperhand.evaluation.counts import Counts, Timeline, live_and_imported, means
from upperhand.evaluation.lift import Lift
from upperhand.evaluation.outcomes import Outcomes
from upperhand.evaluation.positions import Positions
from upperhand.policies.replay import weights_of_log

T = TypeVar("T")

LIFT_COLUMNS = ("time", "arm", "reward", "user_key", "policy", "holdout", "suggested", "sticky")
REPORT_COLUMNS = (*LIFT_COLUMNS, "model", "affinity", "imported", "unprompted", "metrics")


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
    sampled: int | None = None
    """In a very long log, the outcomes behind all but the counts by arm and over time."""


class Lifts(NamedTuple):
    """Over the holdout: of the reward, of each metric, and of the model on the same arms."""

    reward: Lift | None
    metrics: dict[str, Lift | None]
    model: Lift | None

    def without_forecasts(self) -> "Lifts":
        def bare(lift: Lift | None) -> Lift | None:
            return lift and replace(lift, more_pulls=None)

        metrics = {name: bare(lift) for name, lift in self.metrics.items()}
        return Lifts(bare(self.reward), metrics, bare(self.model))


def lifts_of(log: Outcomes) -> Lifts:
    model = None
    if len(times := log.seconds[_personalised(log)]):
        during = (log.seconds >= times.min()) & (log.seconds <= times.max())
        model = log.lift(during, same_arm=True)
    metrics = {name: log.lift(metric=name) for name in log.experiment.metrics}
    return Lifts(log.lift(), metrics, model)


def lift_of(log: pa.Table, experiment: Experiment) -> Lift | None:
    """The lift in a log with `LIFT_COLUMNS`, or None if it has no holdout to compare with."""
    return Outcomes(log, experiment).lift()


def figures_of(
    table: pa.Table,
    experiment: Experiment,
    counts: Counts | None = None,
    lifts: Lifts | None = None,
) -> Figures:
    """If the table is only a sample of a log, `counts` and `lifts` are from elsewhere."""
    log = Outcomes(table, experiment)
    counts, lifts = counts or Counts([log], experiment), lifts or lifts_of(log)
    sample = _Sample(log, live_and_imported(log)[0])

    def by_name(values: Iterable[T]) -> dict[str, T]:
        return dict(zip(log.names, values, strict=True))

    (pulls, observed, sums), (past_pulls, past_observed, past_sums) = counts.live, counts.imported
    mean = dict(zip(counts.names, means(sums, observed), strict=True))
    past_means, compared, users = means(past_sums, past_observed), by_name(sample.compare()), {}
    if experiment.sticky:
        values, arm, count = sample.values(), sample.arm, len(log.names)
        totals = (np.bincount(arm, x, count) for x in (np.nan_to_num(values), ~np.isnan(values)))
        mean, users = by_name(means(*totals)), by_name(np.bincount(arm, minlength=count).tolist())
    metrics = {name: by_name(sample.compare(name)) for name in experiment.metrics}

    def arm_figures(at: int, name: str) -> ArmFigures:
        return ArmFigures(
            int(pulls[at]), int(observed[at]), float(sums[at]), mean.get(name),
            int(past_pulls[at]), past_means[at], compared.get(name), users.get(name),
            {m: _metric(counts.metric_sums[m][at], own.get(name)) for m, own in metrics.items()},
        )  # fmt: skip

    return Figures(
        outcomes=counts.outcomes,
        live=int(pulls.sum()),
        rewarded=counts.rewarded,
        imported=int(past_pulls.sum()),
        unprompted=counts.unprompted,
        arms={counts.names[at]: arm_figures(at, counts.names[at]) for at in counts.order},
        heavy_users=heavy_users(sample.keys, sample.weight),
        timeline=counts.timeline,
        model=_model_figures(log, lifts.model),
        lift=lifts.reward,
        per="user" if experiment.sticky else "pull",
        metric_lifts=lifts.metrics,
        agreement=agreement_of(table),
    )


class _Sample:
    """The live pulls by which arms are compared. In a sticky experiment they are its users."""

    def __init__(self, log: Outcomes, live: Flags) -> None:
        if log.experiment.baseline == "request" and (live & ~log.got_baseline).any():
            live = live & ~log.got_baseline  # the caller may have aimed its arms at keen users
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


def _metric(total: float, compared: Comparison | None) -> MetricFigures:
    return MetricFigures(float(total), *(astuple(compared.mean) if compared else (None,) * 3))


def _personalised(log: Outcomes) -> Flags:
    personalised: Flags = array(log.table["model"].is_valid()) & log.drawn & ~log.holdout
    return personalised


def _model_figures(log: Outcomes, gain: Lift | None) -> ModelFigures | None:
    if not (personalised := _personalised(log)).any():
        return None
    affinity = pc.mean(log.table["affinity"]).as_py()
    return ModelFigures(
        versions=sorted(log.table["model"].unique().drop_null().to_pylist()),
        personalised_pulls=int(personalised.sum()),
        share=float(personalised.sum() / (log.drawn & ~log.holdout).sum()),
        expected_gain=None if affinity is None else affinity - 1,
        gain=gain,
    )
