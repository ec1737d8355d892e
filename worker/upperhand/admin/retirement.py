"""Retires the arms that were removed or are long unseen, and then frees their places."""

import numpy as np

from upperhand.control.changes import new_change
from upperhand.control.records import ArmRecord
from upperhand.control.stages import write_changes
from upperhand.ledger.counters.backlog import Backlog
from upperhand.ledger.counters.mirror import JournalEntry
from upperhand.ledger.experiments.activity import ALL_OFFERED, noting_delay
from upperhand.ledger.experiments.served import GRACE, ServedExperiment
from upperhand.ledger.session import Session
from upperhand.policies import Counter
from upperhand.runtime import limits
from upperhand.store.catalog import ArmState, Place

# Above the first share of the limit, the longest unseen are retired until the second is left.
_CROWDED, _ROOMY = 0.9, 0.8
_SWEPT = "swept"
_SWEEPS_A_PERIOD = 30
_AT_ONCE = 5000


class Retirement:
    """The chores of the leading selector, for one session. Each is safe to repeat."""

    def __init__(self, session: Session) -> None:
        self._session, self._changed = session, Backlog(session.mirror)

    async def run(self) -> None:
        session = self._session
        async for roster in self._changed.some():
            if experiment := session.running.get(roster.name):
                try:
                    await self._retire_removed(experiment)
                    if self._is_due(experiment):
                        await self._retire_unseen(experiment)
                    await self._free(experiment)
                except BaseException:
                    self._changed.add(roster)
                    raise
                if roster.retired:
                    self._changed.add(roster)

    async def _retire_removed(self, experiment: ServedExperiment) -> None:
        roster = experiment.roster
        await self._retire(experiment, list(roster.leaving - roster.retired.keys()))

    def _is_due(self, experiment: ServedExperiment) -> bool:
        if not experiment.takes_arms or experiment.winner is not None:
            return False
        if experiment.roster.arms_in_use > _CROWDED * limits.ARMS_IN_EXPERIMENT:
            return True
        period = 1000 * experiment.settings.retire_after / _SWEEPS_A_PERIOD
        last = max(experiment.swept_at, experiment.record.windows[0][0])
        return self._session.clock() > last + period

    async def _retire_unseen(self, experiment: ServedExperiment) -> None:
        session, roster, settings = self._session, experiment.roster, experiment.settings
        catalog, period = session.mirror.catalog, 1000 * settings.retire_after
        now = experiment.swept_at = session.clock()
        seen = await catalog.all_seen(roster)
        # While an experiment has no traffic at all, its arms are not to blame.
        was_idle = now - seen.get(_SWEPT, now) > period / 2
        await catalog.note_seen(roster, [_SWEPT, *[ALL_OFFERED] * was_idle], now)
        unnoted = [n for n in roster.numbers.values() if str(n) not in seen]
        await catalog.note_seen(roster, unnoted, now, unless_known=True)

        kept = roster.numbers.get(settings.baseline_arm or "")
        playing = [n for n in roster.numbers.values() if roster.place(n).state in ArmState.ADDED]
        arms = np.array([n for n in playing if n != kept], np.int64)
        times = np.array([seen.get(str(n), now) for n in arms.tolist()])
        before = session.mirror.closed_before - period - noting_delay(settings.retire_after) - GRACE
        is_unseen = (times < before) & (not was_idle and seen.get(ALL_OFFERED, 0) < before)
        if roster.arms_in_use > _CROWDED * limits.ARMS_IN_EXPERIMENT and len(arms):
            # Requests that list no arms name none, so those that are shown most go last.
            pulls = roster.totals[arms - 1, Counter.PULLS]
            order = np.lexsort((pulls, times, pulls > np.quantile(pulls, 0.99)))
            is_unseen[order[: roster.arms_in_use - int(_ROOMY * limits.ARMS_IN_EXPERIMENT)]] = True
        if unseen := arms[is_unseen].tolist():
            await self._forget_records(experiment, [roster.arms[n - 1] for n in unseen])
            await self._retire(experiment, unseen)

    async def _forget_records(self, experiment: ServedExperiment, arms: list[str]) -> None:
        """A record would bring its arm back at the next start."""
        session, name = self._session, experiment.name
        await session.catch_up()
        records = [session.control.state.get(ArmRecord, name, arm) for arm in arms]
        own = [r for r in records if r and ArmState.parse(r.state) in ArmState.ADDED]
        await session.control.write(delete=own)
        detail = f"{len(arms):,}: {', '.join(arms[:20])}"
        await write_changes(
            session.control,
            new_change(name, session.clock(), "retired arms", detail, "retire_after"),
        )
        await session.follow_control()

    async def _retire(self, experiment: ServedExperiment, arms: list[int]) -> None:
        mirror, roster, now = self._session.mirror, experiment.roster, self._session.clock()
        changes = {
            arm: (old, Place(old.state & ArmState.REMOVED | ArmState.RETIRED, now))
            for arm in arms
            if ArmState.PAUSED not in (old := roster.place(arm)).state
        }
        if changes:
            await mirror.catalog.replace_states(roster, changes)
            await mirror.refresh()

    async def _free(self, experiment: ServedExperiment) -> None:
        """An impression may name a removed arm for one more window, and so open a decision."""
        mirror, roster = self._session.mirror, experiment.roster
        waits = {
            t: 2 * (experiment.longest_window_since(t) + GRACE) for t in {*roster.retired.values()}
        }
        due = [arm for arm, t in roster.retired.items() if t + waits[t] < mirror.closed_before]
        if due := due[:_AT_ONCE]:
            entry = JournalEntry(freed={roster.number: due}).encoded()
            await mirror.catalog.free_arms(roster, {arm: roster.place(arm) for arm in due}, entry)
            await mirror.refresh()
