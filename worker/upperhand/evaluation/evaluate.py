"""Evaluates a target on a table with the log's columns, using the pulls that can speak for it."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from upperhand.config import Experiment
from upperhand.evaluation.arrays import array, flags, numbered, unit_rewards
from upperhand.evaluation.clusters import Codes, Flags, Floats, clusters_of
from upperhand.evaluation.off_policy import WEIGHT_TOLERANCE, Estimates, Sample, estimate
from upperhand.evaluation.positions import decision_keys, places_of, position_exposure
from upperhand.evaluation.targets import Pulls, chosen_arms, even_split
from upperhand.evaluation.visits import Visits
from upperhand.personal.model import PersonalModel
from upperhand.runtime.errors import BadInput

COLUMNS = (
    *("time", "arm", "reward", "propensity", "user_key", "eligible", "arms", "exclude"),
    *("sticky", "suggested"),
)
CELLS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class EvenSplit:
    """Each eligible arm equally often."""


@dataclass(frozen=True)
class FixedArm:
    """Always the same arm."""

    name: str


@dataclass(frozen=True)
class FixedSlate:
    """Always the same arms, in the same positions."""

    names: tuple[str, ...]


@dataclass(frozen=True)
class Greedy:
    """The eligible arms from which a model expects the most for the visitor, best first."""

    model: PersonalModel
    trained: int
    """In milliseconds. Earlier pulls would flatter the model, which has seen their rewards."""


Target = EvenSplit | FixedArm | FixedSlate | Greedy


@dataclass(frozen=True)
class Evaluation:
    """A target's estimates, and what went into them."""

    estimates: Estimates
    left_out: dict[str, int]
    """How many pulls went unused, by reason."""
    notes: list[str] = field(default_factory=list)
    per: Literal["pull", "user"] = "pull"


def evaluate(
    log: pa.Table,
    target: Target,
    experiment: Experiment | None = None,
    max_weight: float | None = None,
) -> Evaluation:
    if not len(log):
        raise BadInput("no estimate: the log has no pulls")
    if log["propensity"].null_count == len(log):
        raise BadInput(
            "no estimate: no pull has a propensity, the probability with which its arm was drawn, "
            "and without them any estimate is biased. If a file has them, use "
            "--map propensity=COLUMN."
        )
    left_out = {"no propensity": log["propensity"].null_count}
    log = log.filter(log["propensity"].is_valid()) if log["propensity"].null_count else log
    left_out["the baseline chose the arm"] = named = len(log) - log["suggested"].null_count
    if named == len(log):
        raise BadInput(
            "no estimate: the baseline chose every arm, so the log cannot show what another arm "
            "would have earned. Only a random share can: lower holdout below 1."
        )
    log = log.filter(log["suggested"].is_null()) if named else log
    if by_user := bool(experiment and experiment.sticky) or bool(flags(log["sticky"]).any()):
        log, left_out["a kept arm whose draw is not in the log"] = _by_user(log, experiment)
    arm, names = numbered(log["arm"])
    propensity, user_keys = array(log["propensity"]), decision_keys(log)
    eligible = array(log["eligible"]).astype(np.float64)
    if (unsaid := ~(eligible >= 1)).any():
        eligible[unsaid] = _guess_eligible(arm[unsaid], propensity[unsaid])

    conditions = {"no reward": array(log["reward"].is_valid())}
    chosen = None
    if isinstance(target, FixedArm):
        chosen = np.full(len(log), _number_of(target.name, names))
        conditions["the arm was not eligible"] = _allowed(log, [target.name])[:, 0]
    elif isinstance(target, FixedSlate):
        if "position" not in log.column_names or log["position"].null_count == len(log):
            raise BadInput(
                "no estimate: no pull has a position; for a file, add --map position=COLUMN"
            )
        place, slate = places_of(log), list(target.names)
        conditions["the slate has no such position"] = place < len(slate)
        conditions["an arm was not eligible"] = _allowed(log, slate).min(axis=1)
        chosen = np.array([_number_of(name, names) for name in slate]).take(place, mode="clip")
    elif isinstance(target, Greedy):
        later = array(log["time"].fill_null(0)) >= target.trained
        conditions["the model was trained on it"] = later
        chosen = np.zeros(len(log), np.intp)
        chosen[later] = _favourites(log.filter(later), names, target.model, experiment)

    used = np.ones(len(log), bool)
    for reason, met in conditions.items():
        left_out[reason] = int((used & ~met).sum())
        used &= met
    left_out = {reason: count for reason, count in left_out.items() if count}
    if not used.any():
        reasons = ", ".join(f"{reason} ({count:,})" for reason, count in left_out.items())
        raise BadInput(f"no estimate: every pull is left out: {reasons}")

    worth = array(log["reward"]) * unit_rewards(names, experiment)[arm]
    pulls = Pulls(
        arm[used], worth[used], propensity[used], user_keys[used], eligible[used], len(names)
    )
    ratings = experiment is not None and experiment.reward_type == "rating"
    if (bias := position_exposure(log, ratings)) is not None:
        pulls = replace(pulls, exposure=bias[used].astype(np.float64))
    sample = even_split(pulls) if chosen is None else chosen_arms(pulls, chosen[used])
    if "context" in log.column_names and log["context"].null_count < len(log):
        from upperhand.evaluation.context_guesses import with_context

        guessed = log.filter(used), pulls, None if chosen is None else chosen[used]
        sample = with_context(sample, *guessed, unit_rewards(names, experiment))
    tolerance = WEIGHT_TOLERANCE
    if chosen is None and unsaid.any():
        # A wrong guess at the eligible arms shows only in the weights, so they must be closer.
        tolerance = min(tolerance, _rounding_error(sample))
    lowest = experiment.low if experiment else min(0.0, float(sample.reward.min()))
    estimates = estimate(sample, max_weight, tolerance, lowest)
    return Evaluation(estimates, left_out, per="user" if by_user else "pull")


def _number_of(name: str, names: list[str]) -> int:
    if name not in names:
        raise BadInput(f"no estimate: no pull with a propensity shows the arm {name!r}")
    return names.index(name)


def _by_user(log: pa.Table, experiment: Experiment | None) -> tuple[pa.Table, int]:
    """The draws, each with the rewards of the pulls that kept its arm, and how many have none.

    A kept arm was certain, so only the draw's propensity says what else could have happened.
    """
    (arm, names), kept, reward = numbered(log["arm"]), flags(log["sticky"]), array(log["reward"])
    keys = clusters_of(array(log["user_key"])) * len(names) + arm
    visits = Visits.gather(keys, array(log["time"].fill_null(0)), ~kept)
    most: float | None = float(np.nanmax(reward, initial=1.0))
    if experiment:
        most = None if experiment.reward_type == "rating" else experiment.high
    drawn = ~kept[visits.first]
    totals = pa.array(visits.reward(reward, most)[drawn], from_pandas=True)
    draws = log.take(visits.first[drawn]).drop_columns("reward").append_column("reward", totals)
    if not len(draws):
        raise BadInput("no estimate: every pull kept an arm that was drawn before the log begins")
    return draws, int(visits.sum()[~drawn].sum())


def _guess_eligible(arm: Codes, propensity: Floats) -> Floats | int:
    """How many arms each pull could have shown, where the log does not say.

    A log of even splits gives it away: the pulls with a propensity of 1/k show just k arms. In any
    other log, every arm that it shows is taken to have been eligible throughout.
    """
    ways: Floats = np.rint(1 / propensity.clip(1e-9))
    even = ((ways > 1) & (np.abs(propensity * ways - 1) < 0.05)).all()
    if even and all(len(np.unique(arm[ways == k])) == k for k in np.unique(ways)):
        return ways
    return int(np.count_nonzero(np.bincount(arm)))


def _rounding_error(sample: Sample) -> float:
    """The most that the mean weight could be off because propensities were saved as 0.33."""
    propensity = sample.propensity.clip(1e-9)
    return float(np.mean(sample.target_probability / propensity * 0.005 / propensity))


def _allowed(log: pa.Table, names: list[str]) -> Flags:
    """Pulls by arms: whether the request's `arms` and `exclude` let the arm be drawn."""
    allowed = np.repeat(array(log["arms"].is_null())[:, None], len(names), axis=1)
    for column, verdict in (log["arms"], True), (log["exclude"], False):
        if column.null_count < len(column):
            arm = pc.index_in(pc.list_flatten(column), pa.array(names))
            row = pc.list_parent_indices(column).filter(arm.is_valid())
            allowed[array(row), array(arm.drop_null())] = verdict
    return allowed


def _favourites(
    log: pa.Table, names: list[str], model: PersonalModel, experiment: Experiment | None
) -> Codes:
    arm_rows, units = model.arm_rows(names), unit_rewards(names, experiment).astype(np.float32)
    best = np.empty(len(log), np.intp)
    step = max(1, CELLS_AT_ONCE // len(names))
    for start in range(0, len(log), step):
        part = log.slice(start, step)
        cells = None
        if model.context:
            from upperhand.evaluation.contexts import cells_of, contexts_in

            cells = cells_of(contexts_in(part), model.context)
        reading = model.read_cells(array(part["user_key"]), cells)
        expected = reading.expected(np.arange(len(part), dtype=np.int32), arm_rows) * units
        expected, place = np.where(_allowed(part, names), expected, -np.inf), places_of(part)
        for above in range(int(place.max())):
            later = np.flatnonzero(place > above)
            expected[later, expected.argmax(axis=1)[later]] = -np.inf
        best[start : start + step] = expected.argmax(axis=1)
    return best
