"""Slates as the ledger stores them, and what its counters say of their positions."""

from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from upperhand.config import Experiment
from upperhand.ledger.counters.journal import Tally
from upperhand.ledger.counters.roster import Roster
from upperhand.ledger.experiments.served import ServedExperiment
from upperhand.ledger.rules.events import PLACE, Events
from upperhand.messages import Place, Request
from upperhand.policies import Batch, Placement, Statistics, choose_slates, placement_of

_fitted: WeakKeyDictionary[Roster, tuple[object, object, Placement]] = WeakKeyDictionary()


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
    statistics = with_positions(experiment.statistics, roster, experiment.settings)
    bias = positions_of(roster, experiment.settings).bias
    choices = choose_slates(experiment.rules, statistics, batch, counts, bias, rng)
    places = np.zeros(choices.arm.shape, PLACE)
    places["arm"], places["propensity"] = choices.arm + 1, choices.propensity
    places["bias"] = bias[: choices.arm.shape[-1]]
    if choices.affinity is not None:
        places["affinity"] = choices.affinity * (events["model"] > 0)[:, None]
    for field, column in ("arm", "arm"), ("value", "propensity"), ("affinity", "affinity"):
        events[field] = places[column][:, 0]
    return _split(places[places["arm"] > 0], np.count_nonzero(places["arm"], axis=1))


def positions_of(roster: Roster, settings: Experiment) -> Placement:
    """They are fitted again after each review of the roster, and after each import."""
    most, estimates = settings.slate or 1, roster.evidence.estimates(len(roster.arms))
    state = most, len(roster.arms), roster.tally(Tally.IMPORTS)
    known = _fitted.get(roster)
    if known is None or known[0] is not estimates or known[1] != state:
        counts = np.stack([roster.facet(position).totals for position in range(1, most + 1)])
        fitted = placement_of(counts, roster.totals, settings.reward_type == "rating")
        known = _fitted[roster] = estimates, state, fitted
    return known[2]


def with_positions(statistics: Statistics, roster: Roster, settings: Experiment) -> Statistics:
    """For whoever summarises the arms' rewards, since a slate's places bear on them."""
    statistics.placement = positions_of(roster, settings) if settings.slate else None
    return statistics


def stored_slate(experiment: ServedExperiment, places: Iterable[Place]) -> bytes:
    """Of a slate that was not drafted here. A propensity of 0 is an unknown one."""
    numbers = experiment.roster.numbers
    bias = positions_of(experiment.roster, experiment.settings).bias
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
