"""Runs a role's loops side by side."""

import asyncio
from collections.abc import Awaitable

_CLEAN_STOP = 3.6


async def run_together(*work: Awaitable[object]) -> None:
    """If one fails or this is cancelled, the rest are cancelled and awaited."""
    tasks = [asyncio.ensure_future(part) for part in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
        for task in done:
            task.result()
    finally:
        # Before Python 3.12, `wait_for` drops a cancellation that arrives along with its result.
        patience = _CLEAN_STOP
        while running := [task for task in tasks if task.cancel()]:
            await asyncio.wait(running, timeout=patience)
            patience = 0.1
        await asyncio.gather(*tasks, return_exceptions=True)
