"""An experiment's log as arrays, and the choice of the pulls that a lift compares."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from upperhand.config import Experiment
from upperhand.evaluation.arrays import array, flags, numbered, unit_rewards
from upperhand.evaluation.clusters import Codes, Flags, Floats, clusters_of
from upperhand.evaluation.lift import Lift, measure_lift
from upperhand.evaluation.positions import decision_keys
from upperhand.evaluation.rollout import DAY_MS, MOST_STAGES, stages_of
from upperhand.evaluation.visits import Visits
from upperhand.runtime.user_keys import NO_USER

MAX_STRATA = 4_000_000


class Outcomes:
    """The columns that every figure of a report needs, and the table for the others."""

    def __init__(self, table: pa.Table, experiment: Experiment) -> None:
        self.table, self.experiment = table, experiment
        self.arm, self.names = numbered(table["arm"])
        self.time = array(table["time"])
        self.observed = array(table["reward"].is_valid())
        self.reward = np.where(self.observed, array(table["reward"]), 0.0)
        self.drawn = array(table["policy"].is_valid())
        self.holdout = array(table["holdout"])
        self.got_baseline = array(table["suggested"].is_valid())
        """Held out, and shown an arm that was named and not drawn."""
        self.user_keys = array(table["user_key"])
        self.units = units = unit_rewards(self.names, experiment)
        self.worth = self.reward if (units == 1).all() else self.reward * units[self.arm]

    @cached_property
    def seconds(self) -> Codes:
        seconds: Codes = self.time // 1000
        return seconds

    @cached_property
    def clusters(self) -> Codes:
        return clusters_of(decision_keys(self.table))

    def metric(self, name: str) -> Floats:
        values = pc.map_lookup(self.table["metrics"], name, "first").fill_null(0.0)
        return array(values).clip(0.0, self.experiment.metrics[name].high)

    def most(self, metric: str | None = None) -> float | None:
        """The most that a user's total can be. None for ratings, which are not added up."""
        scale = self.experiment if metric is None else self.experiment.metrics[metric]
        return None if scale.reward_type == "rating" else scale.high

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

    def users(self, rows: Codes) -> tuple[Visits, Flags]:
        """These rows by user and arm, and which of those users have their first pull among them.

        The others came back after the log began, so they are more loyal than a new arm's users.
        """
        kept = flags(self.table["sticky"])[rows]
        keys = self.clusters[rows] * len(self.names) + self.arm[rows]
        afresh = ~kept & self.drawn[rows] & ~self.got_baseline[rows]
        visits = Visits.gather(keys, self.time[rows], afresh)
        return visits, ~kept[visits.first]

    def lift(
        self, during: Flags | bool = True, same_arm: bool = False, metric: str | None = None
    ) -> Lift | None:
        """Of the reward, or of a metric. The groups are compared within each day of each stage."""
        if self._staged is None:
            return None
        rows, stage = self._staged
        wanted = np.broadcast_to(during & (self.observed | (metric is not None)), len(self.arm))
        if not wanted.all():
            rows, stage = rows[wanted[rows]], stage[wanted[rows]]
        if not len(rows):
            return None

        visits = None
        if self.experiment.sticky:
            # A user who was moved by a rollout counts once on each side of it.
            keys = 2 * (self.clusters[rows] * (int(stage.max()) + 1) + stage) + self.holdout[rows]
            users = Visits.gather(keys, self.time[rows])
            values = self.reward if metric is None else self.metric(metric)
            units = self.units[self.arm[rows]] if metric is None else 1.0
            worth = users.reward(values[rows], self.most(metric), units)
            rows, stage, visits = rows[users.first], stage[users.first], users.sum()
        else:
            worth = (self.worth if metric is None else self.metric(metric))[rows]

        day = self.time[rows] // DAY_MS
        strata = day - day.min() + stage  # both only rise with time, so the sum tells pairs apart
        if self.experiment.sticky:
            strata = strata * (MOST_STAGES + 1) + self._cohorts[self.clusters[rows]]
        if same_arm:
            strata = strata * len(self.names) + self.arm[rows]
        if strata.max() > MAX_STRATA:
            strata = np.unique(strata, return_inverse=True)[1]
        lift = measure_lift(self.clusters[rows], self.holdout[rows], worth, strata, visits)
        return lift and replace(lift, baseline=self.experiment.baseline)

    @cached_property
    def _cohorts(self) -> Codes:
        """For each user, the stage in which they first came.

        Users who keep an arm keep their group, so the loyal ones were split by an earlier share.
        """
        rows = np.flatnonzero(self.drawn)
        first = rows[Visits.gather(self.clusters[rows], self.time[rows]).first]
        cohorts, users = np.zeros(int(self.clusters.max()) + 1, np.intp), self.clusters[first]
        cohorts[users] = stages_of(self.time[first], users, self.holdout[first])
        if self.experiment.baseline == "even":  # only then are arms kept in both groups
            cohorts[users[flags(self.table["sticky"])[first]]] = MOST_STAGES
        return cohorts

    @cached_property
    def _staged(self) -> tuple[Codes, Codes] | None:
        """The rows that chance put in or out of today's kind of holdout, and their stages."""
        rows, held = self.drawn, self.drawn & self.holdout
        named = self.time[self.got_baseline]
        if self.experiment.baseline == "even":
            rows = rows & (self.time > named.max()) if len(named) else rows
        elif not len(named):
            return None
        elif (held & (self.time < named.min())).any():
            rows = rows & (self.time >= named.min())
        held &= rows
        # Visitors with no name may behave differently, so they must be in both groups or neither.
        nameless = self.user_keys == NO_USER
        if not ((nameless & held).any() and (nameless & rows & ~held).any()):
            rows = rows & ~nameless
        if not (held & rows).any():
            return None
        places = np.flatnonzero(rows)
        return places, stages_of(self.time[places], self.clusters[places], self.holdout[places])
