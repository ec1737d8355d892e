"""What the holdout gets when that is not an even split: a named arm, or the request's own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from upperhand.ledger.experiments.served import ServedExperiment
from upperhand.ledger.rules.events import (
    FULL_WEIGHT,
    HOLDOUT,
    Details,
    Events,
    Indices,
    policy_code,
)
from upperhand.messages import Request
from upperhand.policies import Batch, choose
from upperhand.runtime.sequences import picked

BASELINE_POLICY = "baseline"


def give_baseline(
    experiment: ServedExperiment,
    requests: Sequence[Request],
    batch: Batch,
    details: Details,
    events: Events,
    rng: np.random.Generator,
) -> None:
    """The events have the policy's arms, which for the holdout become mere suggestions.

    Where the baseline's arm cannot be shown, the holdout gets an even split.
    """
    settings, roster = experiment.settings, experiment.roster
    is_held_out = events["flags"] & HOLDOUT > 0
    rows = is_held_out.nonzero()[0]
    events["suggested"][rows], events["model"][rows] = events["arm"][rows], 0
    events["affinity"][rows] = 0
    if name := settings.baseline_arm:
        arms = np.full(len(rows), roster.numbers.get(name, 0))
        can_show = may_show(experiment, arms, rows, details)
    else:
        own = picked(requests, rows.tolist())
        arms = np.array([roster.numbers.get(str(r.default), 0) for r in own], np.int64)
        can_show = may_show(experiment, arms, rows, {})
    shown, others = rows[can_show], rows[~can_show]
    events["arm"][shown], events["value"][shown] = arms[can_show], 1
    events["policy"][shown] = policy_code(BASELINE_POLICY)
    discount_defaults(experiment, events)
    if len(others):
        evenly = replace(batch, holdout=is_held_out, affinity=None)
        choices = choose(experiment.rules, experiment.statistics, evenly, rng)
        events["arm"][others] = choices.arm[others] + 1
        events["value"][others] = choices.propensity[others]


def discount_defaults(experiment: ServedExperiment, events: Events) -> None:
    """The caller may aim its arms at keen visitors, which would mislead the policy.

    Only in shadow mode, where there is nothing else to learn from, do its choices count in full.
    """
    if experiment.settings.baseline == "request" and experiment.settings.holdout < 1:
        events["discount"][events["policy"] == policy_code(BASELINE_POLICY)] = FULL_WEIGHT - 1


def may_show(
    experiment: ServedExperiment, arms: Indices, rows: Indices, details: Details
) -> NDArray[np.bool_]:
    """Whether each arm is in play, and is eligible for the request in that row of `details`."""
    is_eligible: NDArray[np.bool_] = np.append(False, experiment.statistics.in_play)[arms]
    if "arms" in details:
        lists = (picked(details[name], rows.tolist()) for name in ("arms", "exclude"))
        is_eligible &= np.array(
            [
                arm not in (excluded or ()) if only is None else arm in only
                for arm, only, excluded in zip(arms.tolist(), *lists, strict=True)
            ],
            np.bool_,
        )
    return is_eligible
