"""How well predicted rewards order each user's arms."""

import numpy as np
from numpy.typing import NDArray


def ndcg(
    user: NDArray[np.int32],
    rewards: NDArray[np.floating],
    predictions: NDArray[np.floating],
    depth: int,
    rng: np.random.Generator,
) -> float:
    """The mean over users of nDCG at `depth` among their own rows, with a gain of 2^(reward - 1).

    Equal predictions are ordered at random, so that the order of the rows cannot help.
    """
    shuffled = rng.permutation(len(user))
    user, rewards, predictions = user[shuffled], rewards[shuffled], predictions[shuffled]
    ideal, ours = np.lexsort((-rewards, user)), np.lexsort((-predictions, user))
    _, first, counts = np.unique(user[ideal], return_index=True, return_counts=True)
    place = np.arange(len(user)) - np.repeat(first, counts)
    discount = (place < depth) / np.log2(place + 2)
    # Dividing a user's gains by their largest changes no ratio, and keeps the powers finite.
    best = np.repeat(rewards[ideal][first], counts)
    reached, possible = (
        np.add.reduceat(np.exp2(rewards[order] - best) * discount, first) for order in (ours, ideal)
    )
    return float(np.mean(reached / possible))
