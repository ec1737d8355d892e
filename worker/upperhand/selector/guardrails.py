"""The chore that pauses an arm which a guardrail finds harmful."""

import asyncio
import logging
import math
from contextlib import suppress
from dataclasses import replace
from weakref import WeakKeyDictionary

import msgspec

from upperhand.config import Experiment
from upperhand.control.changes import new_change
from upperhand.control.records import ArmRecord
from upperhand.control.stages import write_changes
from upperhand.evaluation.guardrails import Harm
from upperhand.ledger.counters.backlog import Backlog
from upperhand.ledger.experiments.guardrails import harms_of, pauses_of
from upperhand.ledger.experiments.served import ServedExperiment
from upperhand.ledger.session import Session
from upperhand.runtime.errors import Unreachable
from upperhand.selector.upkeep import Upkeep
from upperhand.store.catalog import ArmState

# A large experiment is tested less often, as its arms and this many a second allow.
_ARMS_A_SECOND = 5000
_PAUSE_WITHIN = 20.0

log = logging.getLogger(__name__)


class Guardrails:
    """Every selector keeps a suspected arm in comparison with the others. The first one pauses."""

    def __init__(self, upkeep: Upkeep) -> None:
        self._upkeep = upkeep
        self._changed: Backlog | None = None
        self._made_for: tuple[Session, bool] | None = None
        self._tested: WeakKeyDictionary[ServedExperiment, tuple[object, int]] = WeakKeyDictionary()

    async def watch(self, session: Session) -> None:
        await session.follow_control()
        if not self._changed or self._made_for != (session, self._upkeep.is_leader):
            self._changed = Backlog(session.mirror)
            self._made_for = session, self._upkeep.is_leader
        async for roster in self._changed.some():
            experiment, now = session.running.get(roster.name), session.clock()
            if not experiment or not experiment.settings.metrics or experiment.winner:
                continue
            seen = roster.changed_at, roster.edition, self._upkeep.is_leader
            seen_before, last = self._tested.get(experiment, (None, 0))
            if seen == seen_before:
                continue
            self._changed.add(roster)  # until a round finds it tested
            if abs(now - last) < 1000 * len(roster.arms) // _ARMS_A_SECOND:
                continue
            # Other chores report an outage. The arm is still harmful in the next round.
            with suppress(Unreachable, TimeoutError):
                if _test(session, experiment) and self._upkeep.is_leader:
                    async with asyncio.timeout(_PAUSE_WITHIN):
                        await _pause(session, experiment.name)
                self._tested[experiment] = seen, now


def _test(session: Session, experiment: ServedExperiment) -> tuple[str, Harm] | None:
    """Sets the floor. Returns the metric that is surest of an arm's harm, if any is sure."""
    roster, settings = experiment.roster, experiment.settings
    if not settings.guardrails:
        return None
    roster.review(session.clock())
    harms = harms_of(roster, settings, pauses_of(session.control.state, experiment.name))
    if settings.floor is None:
        floor = max((harm.floor for harm in harms.values()), default=0.0)
        experiment.rules = replace(
            experiment.rules, floor=max(floor, roster.rules.floor or 0.0) or None
        )
    sure = [(name, harm) for name, harm in harms.items() if harm.certainty.max() >= 1]
    return max(sure, key=lambda found: found[1].certainty.max(), default=None)


async def _pause(session: Session, name: str) -> None:
    """One arm at a time, since the rest are then compared without it."""
    await session.catch_up()  # someone may just have paused, resumed or concluded
    experiment = session.running.get(name)
    if not experiment or experiment.winner or not (found := _test(session, experiment)):
        return
    metric, harm = found
    row = int(harm.certainty.argmax())
    arm = experiment.roster.arms[row]
    reason = _reason(experiment.settings, metric, float(harm.ratio[row]))
    record = session.control.state.get(ArmRecord, name, arm) or ArmRecord(name, arm, "")
    state = ArmState.parse(record.state) | ArmState.PAUSED
    await write_changes(
        session.control,
        msgspec.structs.replace(record, state=state.text, paused_by=metric, paused_reason=reason),
        new_change(name, session.clock(), "paused arm", f"{arm}: {reason}", "guardrail"),
    )
    log.warning("experiment %r: a guardrail paused arm %r. %r", name, arm, reason)
    await session.follow_control()


def _reason(settings: Experiment, name: str, ratio: float) -> str:
    others = f"the baseline {settings.baseline}" if settings.baseline_arm else "the other arms"
    found = f"Its {name} was about {ratio:.3g} times that of {others}"
    if math.isinf(ratio):
        found = f"It had {name} while {others} had none"
    tolerance = settings.metrics[name].tolerance or 0.0
    return f"{found}, which is surely worse by more than the tolerance of {100 * tolerance:g}%."
