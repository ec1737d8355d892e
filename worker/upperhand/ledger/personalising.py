"""Gives a batch of requests the affinities of the models that serve."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from upperhand.ledger.experiments import ServedExperiment, ServedModel
from upperhand.messages import Request
from upperhand.policies import POLICIES, Batch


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
    model = served.model
    user_rows, arm_rows = model.user_rows(keys), experiment.model_rows(served)
    if batch.holdout is not None:
        user_rows = np.where(batch.holdout, np.int32(-1), user_rows)
    if (is_known := user_rows >= 0).any():
        batch.affinity = lambda rows, arms: model.affinity(user_rows[rows], arm_rows[arms])
    return served.version * is_known
