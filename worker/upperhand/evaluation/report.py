"""The figures of a report, from an experiment's log."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from upperhand.config import Experiment
from upperhand.evaluation.arrays import array, numbered, unit_rewards
from upperhand.evaluation.clusters import Codes, Flags, Floats, clusters_of
from upperhand.evaluation.comparison import Comparison, HeavyUser, compare_arms, heavy_users
from upperhand.evaluation.lift import Lift, measure_lift
from upperhand.messages import to_time
from upperhand.policies.replay import weights_of_log
from upperhand.runtime.user_keys import NO_USER

LIFT_COLUMNS = ("time", "arm", "reward", "user_key", "policy", "holdout")
REPORT_COLUMNS = (*LIFT_COLUMNS, "model", "affinity", "imported", "unprompted")

DAY = 86_400
PERIOD_SECONDS = (1, 10, 60, 600, 3600, 6 * 3600, DAY, 7 * DAY, 30 * DAY, 365 * DAY)
MAX_PERIODS = 60
MAX_ARMS_OVER_TIME = 1_000
MAX_STRATA = 4_000_000

Series = list[float | None]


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


def lift_of(log: pa.Table, experiment: Experiment) -> Lift | None:
    """The lift in a log with `LIFT_COLUMNS`, or None if it has no holdout to compare with."""
    return _Log(log, experiment).lift()


def figures_of(table: pa.Table, experiment: Experiment) -> Figures:
    log = _Log(table, experiment)
    imported, unprompted = array(table["imported"]), array(table["unprompted"])
    live, history = ~imported & ~unprompted, imported & ~unprompted
    count = len(log.names)
    pulls, observed, sums = log.tally(log.arm, count, live)
    past_pulls, past_observed, past_sums = log.tally(log.arm, count, history)
    order = np.lexsort((np.array(log.names), -past_pulls, -pulls))
    means, past_means = _means(sums, observed), _means(past_sums, past_observed)
    rows = slice(None) if live.all() else live
    time, keys = array(table["time"])[rows], log.user_keys[rows]
    weight, exposure = weights_of_log(time, keys), array(table["affinity"].fill_null(1.0))[rows]
    reward = array(table["reward"])[rows]
    compared = compare_arms(experiment, log.units, log.arm[rows], time, reward, exposure, weight)
    arms = {
        log.names[a]: ArmFigures(
            int(pulls[a]), int(observed[a]), float(sums[a]), means[a],
            int(past_pulls[a]), past_means[a], compared[a],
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
        heavy_users=heavy_users(keys, weight),
        timeline=_timeline(log, live if live.any() else history, order[:MAX_ARMS_OVER_TIME]),
        model=_model_figures(log, table),
        lift=log.lift(),
    )


class _Log:
    """The log's columns as arrays."""

    def __init__(self, table: pa.Table, experiment: Experiment) -> None:
        self.arm, self.names = numbered(table["arm"])
        self.seconds = array(table["time"]) // 1000
        self.observed = array(table["reward"].is_valid())
        self.reward = np.where(self.observed, array(table["reward"]), 0.0)
        self.drawn = array(table["policy"].is_valid())
        self.holdout = array(table["holdout"])
        self.user_keys = array(table["user_key"])
        self.units = units = unit_rewards(self.names, experiment)
        self.worth = self.reward if (units == 1).all() else self.reward * units[self.arm]

    @cached_property
    def clusters(self) -> Codes:
        return clusters_of(self.user_keys)

    def tally(
        self, group: Codes, groups: int, rows: Flags, reward: Floats | None = None
    ) -> tuple[Floats, Floats, Floats]:
        """Each group's pulls, pulls with a known reward, and sum of rewards."""
        if not rows.any():
            return np.zeros(groups), np.zeros(groups), np.zeros(groups)
        group = group if rows.all() else np.where(rows, group, groups)
        pulls = np.bincount(group, minlength=groups)[:groups].astype(np.float64)
        missing = np.bincount(group[~self.observed], minlength=groups)[:groups]
        sums = np.bincount(group, self.reward if reward is None else reward, groups)[:groups]
        return pulls, pulls - missing, sums.astype(np.float64)

    def lift(self, during: Flags | bool = True, same_arm: bool = False) -> Lift | None:
        rows = self.drawn & self.observed & during
        held = rows & self.holdout
        if not held.any():
            return None
        # Visitors with no name may behave differently, so they must be in both groups or neither.
        nameless = self.user_keys == NO_USER
        if not ((nameless & held).any() and (nameless & rows & ~held).any()):
            rows &= ~nameless
        # Leave out the time before the holdout was switched on, and after it was switched off.
        times = self.seconds[held]
        slack = 1 + 20 * np.ptp(times) / len(times)
        rows &= (self.seconds >= times.min() - slack) & (self.seconds <= times.max() + slack)
        kept = slice(None) if rows.all() else rows
        day = self.seconds[kept] // DAY
        strata = day - day.min()
        if same_arm:
            strata = strata * len(self.names) + self.arm[kept]
            if strata.max() > MAX_STRATA:
                strata = np.unique(strata, return_inverse=True)[1]
        return measure_lift(self.clusters[kept], self.holdout[kept], self.worth[kept], strata)


def _means(sums: Floats, counts: Floats) -> Series:
    return [s / n if n else None for s, n in zip(sums.tolist(), counts.tolist(), strict=True)]


def _timeline(log: _Log, rows: Flags, arms: Codes) -> Timeline | None:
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


def _model_figures(log: _Log, table: pa.Table) -> ModelFigures | None:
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
