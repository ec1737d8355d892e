"""Counts closed decisions from the log and the selections topic, where a checkpoint will not do.

That is so when the excluded periods have changed, and when an experiment has no checkpoint.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from upperhand.control.records import ExperimentRecord
from upperhand.control.state import ControlState
from upperhand.evaluation.arrays import array, numbered
from upperhand.evaluation.positions import position_exposure
from upperhand.ledger.choosing.baseline import BASELINE_POLICY
from upperhand.ledger.counters.facets import BY_USER, MAIN, dense, metric_code
from upperhand.ledger.counters.imports import IMPORTED
from upperhand.ledger.counters.journal import COUNTERS, TALLIES, Rows, Table, Tally
from upperhand.ledger.counters.roster import Roster
from upperhand.ledger.output import UNAVAILABLE
from upperhand.ledger.rules.judge import closing_time
from upperhand.ledger.rules.verdicts import NEVER
from upperhand.ledger.selections import decode_selections
from upperhand.log.builder import LogBuilder
from upperhand.log.omissions import Omissions
from upperhand.log.reading import expiry, fill
from upperhand.log.schema import identities
from upperhand.messages import Selection, to_milliseconds
from upperhand.policies import Counter, Evidence, Rules, evidence_of_log
from upperhand.recovery.checkpoints import FinalCounts
from upperhand.runtime.clock import Clock
from upperhand.runtime.sequences import grouped, picked
from upperhand.runtime.user_keys import NO_USER, position_term
from upperhand.store.lifecycle import Periods
from upperhand.streaming.clients import KafkaClients

EVERYTHING = ((-NEVER, NEVER),)
"""Counts that exclude this have counted nothing yet."""

_COLUMNS = (
    *("arm", "time", "reward", "policy", "affinity", "imported", "unprompted", "user_key"),
    *("position", "metrics"),
)


async def recount(
    clients: KafkaClients,
    control: ControlState,
    clock: Clock,
    counts: Mapping[str, FinalCounts],
    excluded: Periods,
    advance: Callable[[int], None],
) -> None:
    """Changes each of `counts` so that it leaves out these periods, and no others."""
    recounts = {name: _Recount(own, control, excluded) for name, own in counts.items()}
    omissions, since = Omissions(control.erased), expiry(clients.config, clock)
    logs = {name: LogBuilder(_COLUMNS, omissions, since) for name in counts}
    async for _ in fill(clients, logs):
        advance(1)
    changed = {period for own in counts.values() for period in {*own.excluded} ^ {*excluded}}
    async with clients.reader() as reader:
        topic, start = clients.config.topics.selections, min(start for start, _ in changed)
        async for _, records in reader.scan_topic(topic, max(start - 60_000, since)):
            found = decode_selections(records)
            selections = [s for s in found if s.reason in (None, UNAVAILABLE)]
            for name, places in grouped([s.experiment for s in selections]).items():
                if name in recounts:
                    recounts[name].add_selections(picked(selections, places))
            advance(len(records))
    for name, own in recounts.items():
        own.finish(logs.pop(name).finish())


class _Recount:
    """One experiment's corrections. A row's weight is 1 if it comes in, and -1 if it goes out."""

    def __init__(self, counts: FinalCounts, control: ControlState, excluded: Periods) -> None:
        self._counts, self._excluded = counts, excluded
        self._record: ExperimentRecord = control.experiment_records[counts.experiment]
        self._roster = Roster(counts.experiment, 0, self._record.scale)
        self._roster.add_arms(counts.arms)
        self._settings = control.settings_of(counts.experiment)
        if self._settings:
            self._roster.configure(self._settings)
        self._selections: list[tuple[Any, ...]] = []

    def _weights(self, times: Any) -> Rows:
        now, before = (Omissions(periods=p) for p in (self._excluded, self._counts.excluded))
        weights: Rows = now.admits(times).astype(float) - before.admits(times)
        return weights

    def _is_closed(self, times: Any, has_window: Any = True) -> Any:
        since, lengths = np.array(self._record.windows or [(0, 0)]).T
        windows = lengths[np.maximum(since.searchsorted(times, side="right") - 1, 0)]
        return closing_time(times + windows * has_window) < self._counts.time

    def _rows_of(self, arms: Any) -> Any:
        codes, names = numbered(pa.chunked_array([arms]) if isinstance(arms, pa.Array) else arms)
        self._roster.add_arms([name for name in names if name not in self._roster.numbers])
        return np.array([self._roster.numbers[name] - 1 for name in names], np.int32)[codes]

    def add_selections(self, selections: list[Selection]) -> None:
        times = np.array([to_milliseconds(selection.time) for selection in selections])
        weights = self._weights(times) * self._is_closed(times)
        places = [
            (row, position, arm)
            for row in weights.nonzero()[0].tolist()
            for position, arm in _places_of(selections[row])
        ]
        if places:
            rows, positions, arms = (list(column) for column in zip(*places, strict=True))
            keys = identities([selections[row].id for row in rows], times[rows])
            keys += position_term(np.array(positions))
            own = self._rows_of(pa.array(arms)), np.array(positions, np.int8)
            self._selections.append((keys, *own, weights[rows].astype(np.int8)))

    def finish(self, log: pa.Table) -> None:
        counts, roster, settings = self._counts, self._roster, self._settings
        arm, time, reward = self._rows_of(log["arm"]), array(log["time"]), array(log["reward"])
        imported, unprompted = array(log["imported"]), array(log["unprompted"])
        roster.closed[: len(counts.arms)] = counts.closed.read(COUNTERS)
        for code, stored in counts.facets.items():
            roster.facet(code).closed[:] = dense(stored.closed, len(roster.arms))
        is_closed, weights = self._is_closed(time, ~unprompted), self._weights(time)
        is_pull, is_rated = is_closed & ~imported & ~unprompted, ~np.isnan(reward)
        affinity, position = (
            array(log["affinity"].fill_null(1.0)),
            array(log["position"].fill_null(0)),
        )
        bias = position_exposure(log, ratings=not roster.rules.silence_is_zero)
        pulls = _Pulls(
            arm,
            time,
            array(log["user_key"]),
            array(log["policy"].is_valid()),
            reward,
            affinity if bias is None else affinity * bias,
        )
        kept = is_pull & Omissions(periods=self._excluded).admits(time)
        if settings and settings.baseline == "request" and settings.holdout < 1:
            kept &= ~array(pc.equal(log["policy"], BASELINE_POLICY).fill_null(False))

        self._correct(MAIN, pulls, weights * is_pull, kept, roster.rules)
        for place in np.unique(position[position > 0]).tolist():
            own = weights * is_pull * (position == place)
            pulls._replace(exposure=affinity).add_to(roster.facet(place).closed, own)
        for name in settings.metrics if settings else ():
            code, earned = metric_code(name), pc.map_lookup(log["metrics"], name, "last")
            of_metric = pulls._replace(
                reward=array(earned.fill_null(0)), exposure=np.ones(len(log))
            )
            is_measured = array(earned.is_valid())
            own = weights * is_pull * is_measured, kept & is_measured
            self._correct(code, of_metric, *own, roster.metric_rules[code])
        self._count_selections()
        # Imports that no checkpoint has counted are restored as a whole, later.
        is_import = imported & ~unprompted & is_rated & (counts.excluded != EVERYTHING)
        for power, counter in enumerate(IMPORTED):
            amounts = weights * is_import * np.nan_to_num(reward) ** power
            roster.closed[:, counter] += np.bincount(arm, amounts, len(roster.arms))

        tallies = counts.tallies.read(TALLIES).copy()
        tallies[0, Tally.OUTCOMES] += weights[is_closed & ~imported].sum()
        counts.evidence = roster.evidence.to_bytes() if roster.arms else b""
        counts.arms, counts.excluded, counts.facets = (
            roster.arms,
            self._excluded,
            roster.facet_snapshots(),
        )
        counts.closed, counts.tallies = (
            Table.of(COUNTERS, roster.closed),
            Table.of(TALLIES, tallies),
        )

    def _correct(self, code: int, pulls: "_Pulls", weights: Rows, kept: Any, rules: Rules) -> None:
        """The counters change by the weighted pulls. The evidence is made anew from the kept."""
        facet, arms = self._roster.facet(code), len(self._roster.arms)
        pulls.add_to(facet.closed, weights)
        pulls = _Pulls(*(column[kept] for column in pulls))
        facet.evidence = pulls.evidence(rules, arms)
        if self._settings and self._settings.sticky:
            facet, users = self._roster.facet(BY_USER + code), pulls.by_user(rules)
            facet.closed[:], facet.evidence = 0, users.evidence(rules, arms)
            users.add_to(facet.closed, np.ones(len(users.arm)))
            facet.closed[:, Counter.SELECTIONS] = facet.closed[:, Counter.SHOWN]

    def _count_selections(self) -> None:
        if not self._selections:
            return
        keys, *columns = map(np.concatenate, zip(*self._selections, strict=True))
        once, roster = np.unique(keys, return_index=True)[1], self._roster
        arm, position, sign = (column[once] for column in columns)
        for code in {MAIN, *np.unique(position).tolist()}:
            own = sign * (position == code) if code else sign
            roster.facet(code).closed[:, Counter.SELECTIONS] += np.bincount(
                arm, own, len(roster.arms)
            )


def _places_of(selection: Selection) -> Iterable[tuple[int, str | None]]:
    """Each position and its arm. A selection with no slate has position 0."""
    arms = (place.arm for place in selection.slate or ())
    return enumerate(arms, 1) if selection.slate else [(0, selection.arm)]


class _Pulls(NamedTuple):
    """Rows of the log. A reward is NaN for a rating that never came."""

    arm: Any
    time: Any
    user: Any
    was_selected: Any
    reward: Any
    exposure: Any

    def add_to(self, counters: Rows, weights: Rows) -> None:
        is_rated, value = ~np.isnan(self.reward), np.nan_to_num(self.reward)
        for counter, amount in {
            Counter.PULLS: 1,
            Counter.SHOWN: self.was_selected,
            Counter.OBSERVED: is_rated,
            Counter.EXPOSURE: is_rated * self.exposure,
            Counter.REWARD_SUM: value,
            Counter.REWARD_SQUARES: value**2,
        }.items():
            counters[:, counter] += np.bincount(self.arm, weights * amount, len(counters))

    def evidence(self, rules: Rules, arms: int) -> Evidence:
        return evidence_of_log(
            rules, arms, self.arm, self.time, self.reward, self.exposure, self.user
        )

    def by_user(self, rules: Rules) -> "_Pulls":
        """One for each user and arm, at their first time, with all that they earned."""
        order = np.lexsort((self.time, self.arm, self.user))
        user, arm, reward = self.user[order], self.arm[order], self.reward[order]
        is_first = user == NO_USER
        is_first[:1], is_first[1:] = True, is_first[1:] | (np.diff(user) > 0) | (np.diff(arm) > 0)
        users = _Pulls(*(column[order[is_first]] for column in self))
        if rules.silence_is_zero:
            total = np.bincount(is_first.cumsum() - 1, reward, len(users.arm))
            users = users._replace(reward=total.clip(rules.low, rules.high))
        return users._replace(exposure=np.ones(len(users.arm)))
