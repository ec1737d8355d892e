"""A ranker for an experiment as the ledger has it now."""

import numpy as np

from upperhand.ledger.choosing.slates import with_positions
from upperhand.ledger.experiments.served import ServedExperiment, ServedModel
from upperhand.personal.model import PersonalModel
from upperhand.policies import Counter, Evidence, Rules, Statistics
from upperhand.policies.inputs import Floats
from upperhand.ranking.ranker import Arms, Ranker


def live_ranker(experiment: ServedExperiment, served: ServedModel | None) -> Ranker:
    """It copies what can change, so it may be used while the experiment goes on counting."""
    experiment.update()
    roster, rules, statistics = experiment.roster, experiment.rules, experiment.statistics
    means = _means(rules, with_positions(statistics, roster, experiment.settings))
    playing = means[statistics.in_play]
    typical = playing.mean() if len(playing) else (rules.low + rules.high) / 2
    rows = np.empty((0, 1), np.int32)
    if served:
        unnamed = served.model.arm_rows([""])
        rows = np.vstack([experiment.model_rows(served), unnamed]) if len(means) else unnamed
    arms = Arms(
        roster.arms,
        roster.numbers,
        np.append(statistics.in_play, experiment.takes_arms),
        np.append(statistics.unit_reward, 1.0),
        np.append(means, typical),
        rows,
    )
    if served is None:
        return Ranker(arms)
    factors = served.model.factorization
    if factors and experiment.takes_arms and (rows[:, 0] >= 0).sum() < len(factors.arm_names):
        arms = _with_arms_of(served.model, arms)
    return Ranker(arms, served.model, served.version)


def warm_up() -> None:
    """Compiles, or loads from the cache, what `live_ranker` would on its first call."""
    totals = np.zeros((1, len(Counter)))
    _means(Rules(), Statistics(totals, Evidence(), np.ones(1), np.ones(1, np.bool_)))


def _means(rules: Rules, statistics: Statistics) -> Floats:
    """Those of `ucb`, which are shrunk, so that one lucky pull does not put an arm first."""
    from upperhand.policies.bounding import bounds

    rates = bounds(rules, statistics, 0.0).mean / statistics.unit_reward
    return rules.low + (rules.high - rules.low) * rates


def _with_arms_of(model: PersonalModel, arms: Arms) -> Arms:
    """The ledger lacks an arm that has only imported ratings with no decision."""
    more = [name for name in model.arm_names if name not in arms.numbers]
    in_play = np.pad(arms.in_play, (0, len(more)), "edge")
    unit_reward, means = (np.pad(v, (0, len(more)), "edge") for v in (arms.unit_reward, arms.means))
    return Arms.named([*arms.names, *more], in_play, unit_reward, means, model)
