"""Keeps a long-running process fast, and its memory level."""

import asyncio
import ctypes
import gc
from itertools import count

_EVERY = 10.0
_ROUNDS_TO_A_FULL_COLLECTION = 60
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_REUSED_BYTES = 64 << 20


async def keep_level() -> None:
    """Call it once the imports are done. It runs until cancelled."""
    # Collections would otherwise walk every module, and every record of a large fetch.
    gc.freeze()
    gc.set_threshold(200_000, 20, 100)
    # glibc keeps the holes that fetch buffers leave, and they add up without end.
    libc = ctypes.CDLL(None)
    if trim := getattr(libc, "malloc_trim", None):
        # Between trims a batch's buffers are reused, which saves faulting their pages in again.
        libc.mallopt(_M_MMAP_THRESHOLD, _REUSED_BYTES // 2)
        libc.mallopt(_M_TRIM_THRESHOLD, _REUSED_BYTES)
    for turn in count(1):
        await asyncio.sleep(_EVERY)
        gc.collect(1 if turn % _ROUNDS_TO_A_FULL_COLLECTION else 2)
        if trim:
            trim(0)
