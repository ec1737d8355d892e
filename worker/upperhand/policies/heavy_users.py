"""Limits what one user can teach an experiment."""

import numpy as np
from numpy.typing import NDArray

from upperhand.policies.inputs import Floats


class UserWeights:
    """Weighs the decisions of one experiment in one selector."""

    def weigh(self, user_keys: NDArray[np.uint64]) -> Floats:
        """A weight in (0, 1] for each new decision. A key of 0 means no user."""
        return np.ones(len(user_keys))
