"""Gives a batch of requests the affinities of the models that serve."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

from upperhand.ledger.experiments.served import ServedExperiment, ServedModel
from upperhand.messages import Request
from upperhand.policies import POLICIES, Batch

_context = attrgetter("context")


def personalise(
    batch: Batch,
    experiment: ServedExperiment,
    models: Mapping[str, ServedModel],
    requests: Sequence[Request],
    keys: Any,
) -> Any:
    """`keys` are the users'. Returns the version of the model that knows each request, or 0."""
    served = models.get(experiment.name)
    if not (served and POLICIES[experiment.settings.policy].personal):
        return 0
    # The holdout's users are strangers, and their affinities are not recorded.
    known = keys if batch.holdout is None else keys * ~batch.holdout
    reading = served.model.read(
        known, list(map(_context, requests)) if experiment.settings.context else None
    )
    is_known = reading.known if batch.holdout is None else reading.known & ~batch.holdout
    if is_known.any() and experiment.roster.arms:
        batch.affinity, batch.optimism = reading.for_policy(experiment.model_rows(served))
    return served.version * is_known
