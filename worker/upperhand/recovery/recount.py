"""Counts closed decisions from the log and the selections topic, where a checkpoint will not do.

That is so when the excluded periods have changed, and when an experiment has no checkpoint.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from upperhand.control.records import ExperimentRecord
from upperhand.control.state import ControlState
from upperhand.evaluation.arrays import array, numbered
from upperhand.ledger.journal import COUNTERS, TALLIES, Rows, Table, Tally
from upperhand.ledger.judge import closing_time
from upperhand.ledger.output import UNAVAILABLE
from upperhand.ledger.roster import Roster
from upperhand.ledger.selections import decode_selections
from upperhand.ledger.verdicts import NEVER
from upperhand.log.builder import LogBuilder
from upperhand.log.omissions import Omissions
from upperhand.log.reading import expiry, fill
from upperhand.log.schema import identities
from upperhand.messages import to_milliseconds
from upperhand.policies import Counter, evidence_of_log
from upperhand.recovery.checkpoints import FinalCounts
from upperhand.runtime.clock import Clock
from upperhand.runtime.sequences import grouped, picked
from upperhand.store.lifecycle import Periods
from upperhand.streaming.clients import KafkaClients

EVERYTHING = ((-NEVER, NEVER),)
"""Counts that exclude this have counted nothing yet."""

_COLUMNS = "arm", "time", "reward", "policy", "affinity", "imported", "unprompted", "user_key"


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
        if settings := control.settings_of(counts.experiment):
            self._roster.configure(settings)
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

    def add_selections(self, selections: list[Any]) -> None:
        times = np.array([to_milliseconds(selection.time) for selection in selections])
        weights = self._weights(times) * self._is_closed(times)
        if own := picked(selections, (wanted := weights.nonzero()[0]).tolist()):
            arms = self._rows_of(pa.array([selection.arm for selection in own]))
            keys = identities([selection.id for selection in own], times[wanted])
            self._selections.append((keys, arms, weights[wanted].astype(np.int8)))

    def finish(self, log: pa.Table) -> None:
        counts, roster = self._counts, self._roster
        arm, time, reward = self._rows_of(log["arm"]), array(log["time"]), array(log["reward"])
        imported, unprompted = array(log["imported"]), array(log["unprompted"])
        exposure = array(pc.fill_null(log["affinity"], 1.0))
        is_closed, is_rated = self._is_closed(time, ~unprompted), ~np.isnan(reward)
        is_pull, value = is_closed & ~imported & ~unprompted, np.nan_to_num(reward)
        # Imports that no checkpoint has counted are restored as a whole, later.
        is_import = imported & ~unprompted & is_rated & (counts.excluded != EVERYTHING)
        amounts = {
            Counter.PULLS: is_pull,
            Counter.SHOWN: is_pull & array(log["policy"].is_valid()),
            Counter.OBSERVED: is_pull & is_rated,
            Counter.EXPOSURE: (is_pull & is_rated) * exposure,
            Counter.REWARD_SUM: is_pull * value,
            Counter.REWARD_SQUARES: is_pull * value**2,
            Counter.IMPORTED_PULLS: is_import,
            Counter.IMPORTED_REWARD_SUM: is_import * value,
            Counter.IMPORTED_REWARD_SQUARES: is_import * value**2,
        }
        closed, weights, arms = roster.closed, self._weights(time), len(roster.arms)
        closed[: len(counts.arms)] = counts.closed.read(COUNTERS)
        for counter, amount in amounts.items():
            closed[:, counter] += np.bincount(arm, weights * amount, arms)
        if self._selections:
            keys, selected, signs = map(np.concatenate, zip(*self._selections, strict=True))
            once = np.unique(keys, return_index=True)[1]
            closed[:, Counter.SELECTIONS] += np.bincount(selected[once], signs[once], arms)
        tallies = counts.tallies.read(TALLIES).copy()
        tallies[0, Tally.OUTCOMES] += weights[is_closed & ~imported].sum()

        kept = is_pull & Omissions(periods=self._excluded).admits(time)
        columns = (c[kept] for c in (arm, time, reward, exposure, array(log["user_key"])))
        counts.evidence = evidence_of_log(roster.rules, arms, *columns).to_bytes() if arms else b""
        counts.arms, counts.excluded = roster.arms, self._excluded
        counts.closed, counts.tallies = Table.of(COUNTERS, closed), Table.of(TALLIES, tallies)
