"""Keeps a long-running process fast, and its memory level."""

import asyncio
import ctypes
import gc
from itertools import count

_EVERY = 10.0
_ROUNDS_TO_A_FULL_COLLECTION = 60


async def keep_level() -> None:
    """Call it once the imports are done. It runs until cancelled."""
    # Collections would otherwise walk every module, and every record of a large fetch.
    gc.freeze()
    gc.set_threshold(200_000, 20, 100)
    # glibc keeps the holes that fetch buffers leave, and they add up without end.
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    for turn in count(1):
        await asyncio.sleep(_EVERY)
        gc.collect(1 if turn % _ROUNDS_TO_A_FULL_COLLECTION else 2)
        if trim:
            trim(0)
