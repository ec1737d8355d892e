"""Ids for imported rows that have none, such that a row gets the same id in every import.

Logs hold these ids, so nothing here can ever change.
"""

from binascii import hexlify
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from upperhand.runtime.user_keys import text_keys

Keys = NDArray[np.uint64]

PREFIX = "row-"


def keys_of(text: pa.ChunkedArray) -> Keys:
    """`text_keys`, with each distinct text hashed once."""
    encoded = pc.dictionary_encode(text, null_encoding="encode").combine_chunks()
    keys: Keys = text_keys(encoded.dictionary.to_pylist())[encoded.indices.to_numpy()]
    return keys


def mix(first: Any, *others: NDArray[Any]) -> Keys:
    """One well-spread key from several columns of 8-byte values."""
    keys: Keys = np.array(first).view(np.uint64)
    for other in others:
        for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
            keys = (keys ^ keys >> np.uint64(shift)) * np.uint64(multiplier)
        keys = keys ^ other.view(np.uint64)
    return keys


def of_arm_and_reward(arm_keys: Keys, reward: NDArray[np.float64]) -> Keys:
    # Adding 0 turns -0 into 0.
    return mix(arm_keys, np.where(np.isnan(reward), np.inf, reward + 0.0))


def by_content(content: Keys) -> Keys:
    """Rows that are alike are numbered in turn, so the second in a file is not a repeat."""
    if ((ordered := np.sort(content))[1:] != ordered[:-1]).all():  # Many times quicker to find.
        return mix(content, np.zeros_like(content))
    order = np.argsort(content, kind="stable")
    ordered = content[order]
    place = np.arange(len(content))
    turn = np.empty_like(place)
    turn[order] = place - np.maximum.accumulate(place * (ordered != np.roll(ordered, 1)))
    return mix(content, turn)


def by_place(content: Keys, earlier: Mapping[int, int]) -> Keys:
    """For rows whose content every other such file may have too.

    A row is known by its file and its place in it. `earlier` maps the digests of imported files to
    their lengths; a file that has grown since keeps its first rows' ids.
    """
    place, digests = np.arange(len(content)), _digests(content)
    known = {n for key, n in earlier.items() if n <= len(content) and digests[n - 1] == key}
    ends = np.array(sorted({*known, len(content)})) - 1
    return mix(digests[ends[ends.searchsorted(place)]], place)


def digest(content: Keys) -> int:
    return int(_digests(content)[-1])


def _digests(content: Keys) -> Keys:
    """For each row, a digest of the file up to it."""
    place = np.arange(len(content))
    return np.cumsum(mix(content, place, place))


def without_copies(keys: Keys) -> Keys:
    """Where two parts of one folder begin alike, the later one gets keys of its own."""
    first = np.zeros(len(keys), bool)
    first[np.unique(keys, return_index=True)[1]] = True
    return np.where(first, keys, by_content(keys))


def as_ids(keys: Keys) -> pa.Array:
    digits = pa.py_buffer(hexlify(keys.astype(">u8").tobytes()))
    texts = pa.Array.from_buffers(pa.binary(16), len(keys), [None, digits]).cast(pa.string())
    return pc.binary_join_element_wise(PREFIX, texts, "")
