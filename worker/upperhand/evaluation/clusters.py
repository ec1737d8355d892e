"""Groups pulls by user, since one user's rewards are not independent evidence."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from upperhand.runtime.user_keys import NO_USER

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Codes = NDArray[np.intp]


def clusters_of(user_keys: NDArray[np.uint64]) -> Codes:
    """Numbers the users from 0, with no gaps. Each pull with no user is a cluster of its own."""
    known = user_keys != NO_USER
    encoded = pa.array(user_keys[known]).dictionary_encode()
    clusters = np.empty(len(user_keys), dtype=np.intp)
    clusters[known] = encoded.indices.to_numpy()
    clusters[~known] = len(encoded.dictionary) + np.arange(len(known) - len(encoded))
    return clusters


def clustered_variance(influence: Floats, clusters: Codes) -> float:
    """The variance of an estimate whose error is the sum of `influence`."""
    sums = np.bincount(clusters, influence)
    count = int(np.count_nonzero(sums))
    return float(np.square(sums).sum()) * count / max(count - 1, 1)
