"""Slates as the ledger stores them, and what its counters say of their positions."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from upperhand.config import Experiment
from upperhand.ledger.events import PLACE, Events
from upperhand.ledger.experiments import ServedExperiment
from upperhand.ledger.roster import Roster
from upperhand.messages import Place, Request
from upperhand.policies import Batch, Counter, choose_slates, position_bias, reach

_BY_POSITION = Counter.SELECTIONS, Counter.SHOWN, Counter.EXPOSURE, Counter.REWARD_SUM


class Positions(NamedTuple):
    """What each position earns relative to the first, and how often each arm's come into view."""

    bias: NDArray[np.float64]
    reach: NDArray[np.float64]


_fitted: WeakKeyDictionary[Roster, tuple[object, Positions]] = WeakKeyDictionary()


def draft_slates(
    experiment: ServedExperiment,
    requests: Sequence[Request],
    batch: Batch,
    events: Events,
    rng: np.random.Generator,
) -> list[bytes]:
    """The events get the first place of each."""
    most, roster = experiment.settings.slate or 1, experiment.roster
    counts = np.array([min(request.count or most, most) for request in requests], np.int32)
    statistics = experiment.statistics
    bias, statistics.reach = positions_of(roster, experiment.settings)
    choices = choose_slates(experiment.rules, statistics, batch, counts, bias, rng)
    places = np.zeros(choices.arm.shape, PLACE)
    places["arm"], places["propensity"] = choices.arm + 1, choices.propensity
    places["bias"] = bias[: choices.arm.shape[-1]]
    if choices.affinity is not None:
        places["affinity"] = choices.affinity * (events["model"] > 0)[:, None]
    for field, column in ("arm", "arm"), ("value", "propensity"), ("affinity", "affinity"):
        events[field] = places[column][:, 0]
    return _split(places[places["arm"] > 0], np.count_nonzero(places["arm"], axis=1))


def positions_of(roster: Roster, settings: Experiment) -> Positions:
    """They are fitted again after each review of the roster."""
    most, estimates = settings.slate or 1, roster.evidence.estimates(len(roster.arms))
    fitted_for, fitted = _fitted.get(roster, (None, None))
    if (
        fitted is None
        or fitted_for is not estimates
        or tuple(map(len, fitted)) != (most, len(roster.arms))
    ):
        counts = np.stack([roster.facet(position).totals for position in range(1, most + 1)])
        selections, shown, pulls, rewards = (counts[:, :, counter] for counter in _BY_POSITION)
        # A place changes whether someone rates an arm, and not how.
        is_rating = settings.reward_type == "rating"
        bias = np.ones(most) if is_rating else position_bias(pulls, rewards, roster.totals)
        fitted = Positions(bias, reach(selections, shown))
        _fitted[roster] = estimates, fitted
    return fitted


def stored_slate(experiment: ServedExperiment, places: Iterable[Place]) -> bytes:
    """Of a slate that was not drafted here. A propensity of 0 is an unknown one."""
    numbers, (bias, _) = (
        experiment.roster.numbers,
        positions_of(experiment.roster, experiment.settings),
    )
    rows = [
        (
            numbers.get(place.arm, 0),
            bias[min(at, len(bias) - 1)],
            place.affinity or 0,
            place.propensity,
        )
        for at, place in enumerate(places)
    ]
    return np.array(rows, PLACE).tobytes()


def _split(places: NDArray[Any], counts: Any) -> list[bytes]:
    data, ends = places.tobytes(), (counts.cumsum() * PLACE.itemsize).tolist()
    return [data[start:end] for start, end in zip([0, *ends], ends, strict=False)]
