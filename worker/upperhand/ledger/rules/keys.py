"""The keys of records. A digest stands for the id, which is then stored only in its chunk."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_128_digest

from upperhand.ledger.rules.events import Indices
from upperhand.runtime.compiled import lean_kernel


class RecordKeys(NamedTuple):
    """The distinct records that some rows name, in order of appearance."""

    joined: bytes
    experiments: Indices
    of_rows: Indices
    """Each row's place among the records."""


def record_keys(experiments: Any, ids: Iterable[str]) -> RecordKeys:
    numbers = np.asarray(experiments, np.int64)
    digests = bytearray().join(map(xxh3_128_digest, map(str.encode, ids)))
    keys = np.frombuffer(digests, "<i8").reshape(-1, 2)
    # Not as the seed: XXH3 XORs that into a short input, so ids would collide across experiments.
    keys[:, 0] ^= numbers
    slots = np.full(2 << len(keys).bit_length(), -1)
    firsts, of_rows = np.empty((2, len(keys)), np.int64)
    firsts = firsts[: _number_distinct(keys, slots, firsts, of_rows)]
    return RecordKeys(keys.take(firsts, axis=0).tobytes(), numbers[firsts], of_rows)


@lean_kernel
def _number_distinct(keys: Any, slots: Any, firsts: Any, of_rows: Any) -> int:
    """`slots` is a hash table with open addressing, which holds the first row of each key."""
    count, mask = 0, len(slots) - 1
    for row in range(len(keys)):
        low, high = keys[row, 0], keys[row, 1]
        slot = low & mask
        while slots[slot] >= 0 and (keys[slots[slot], 0] != low or keys[slots[slot], 1] != high):
            slot = (slot + 1) & mask
        if slots[slot] < 0:
            slots[slot], firsts[count], of_rows[row], count = row, row, count, count + 1
        else:
            of_rows[row] = of_rows[slots[slot]]
    return count
