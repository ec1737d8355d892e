"""The named metrics and the guardrails, as `status` has them."""

from typing import Any

import numpy as np

from upperhand.config import Experiment
from upperhand.ledger.counters.facets import metric_code
from upperhand.ledger.counters.roster import Roster
from upperhand.ledger.experiments.guardrails import Pauses, harms_of
from upperhand.policies import Counter, summarise


def add_metrics(
    arms: dict[str, dict[str, Any]], roster: Roster, experiment: Experiment, pauses: Pauses | None
) -> None:
    """Adds to the figures of each arm of a roster that was just reviewed."""
    if not arms:
        return
    for name in experiment.metrics:
        code = metric_code(name)
        summary = summarise(roster.metric_rules[code], roster.statistics(experiment, name))
        sums = roster.facet(code).totals[:, Counter.REWARD_SUM]
        rows = np.column_stack([sums, summary.mean, summary.low, summary.high]).tolist()
        for arm, row in zip(roster.arms, rows, strict=True):
            if arm in arms:
                figures = dict(zip(("sum", "mean", "low", "high"), row, strict=True))
                arms[arm].setdefault("metrics", {})[name] = figures
    for arm, (name, reason) in pauses.paused.items() if pauses else ():
        if arm in arms and arms[arm]["state"] == "paused":
            arms[arm] |= {"paused_by": name, "paused_reason": reason}
    if experiment.floor is None:
        for name, harm in harms_of(roster, experiment, pauses).items():
            for row in np.flatnonzero(harm.suspected).tolist():
                arms[roster.arms[row]]["suspected_by"] = name
