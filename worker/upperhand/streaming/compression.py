"""Replaces aiokafka's codecs with ones that compress quickly and cannot exhaust the memory."""

from collections.abc import Callable
from typing import Any

import cramjam
import numpy as np
from aiokafka.record._crecords import default_records
from isal import igzip

from upperhand.runtime import limits

Unreadable = cramjam.DecompressionError
_USUAL_RATIO = 32


def _bounded(codec: Any) -> Callable[[memoryview], bytes]:
    """A megabyte of zstd can hold tens of gigabytes."""

    def within(size: int, payload: memoryview) -> bytes:
        space = np.empty(min(size, limits.BATCH_BYTES), np.uint8)
        return space[: codec.decompress_into(payload, space)].tobytes()

    def decode(payload: memoryview) -> bytes:
        # Mapping room for the largest batch costs far more than decoding a small one.
        try:
            return within(_USUAL_RATIO * len(payload), payload)
        except Unreadable:
            return within(limits.BATCH_BYTES, payload)

    return decode


def install_codecs() -> None:
    """Snappy needs no bound: it cannot shrink anything more than 22 times."""
    default_records.gzip_encode = lambda payload: igzip.compress(payload, 1)
    default_records.zstd_encode = lambda payload: bytes(cramjam.zstd.compress(payload, 1))
    default_records.gzip_decode = _bounded(cramjam.gzip)
    default_records.lz4_decode = _bounded(cramjam.lz4)
    default_records.zstd_decode = _bounded(cramjam.zstd)
