"""Bounds what a compressed batch may grow to. A megabyte of zstd can hold tens of gigabytes."""

from collections.abc import Callable
from typing import Any

import cramjam
import numpy as np
from aiokafka.record._crecords import default_records

from upperhand.runtime import limits

Unreadable = cramjam.DecompressionError


def _bounded(codec: Any) -> Callable[[memoryview], bytes]:
    def decode(payload: memoryview) -> bytes:
        space = np.empty(limits.BATCH_BYTES, np.uint8)  # which costs only the pages written
        return space[: codec.decompress_into(payload, space)].tobytes()

    return decode


def bound_inflation() -> None:
    """Snappy needs no bound: it cannot shrink anything more than 22 times."""
    default_records.gzip_decode = _bounded(cramjam.gzip)
    default_records.lz4_decode = _bounded(cramjam.lz4)
    default_records.zstd_decode = _bounded(cramjam.zstd)
