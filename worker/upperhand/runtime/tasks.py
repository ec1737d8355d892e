"""Runs a role's loops side by side."""

import asyncio
from collections.abc import Awaitable

_CLEAN_STOP = 3.6


async def run_together(*work: Awaitable[object]) -> None:
    """If one fails or this is cancelled, the rest are cancelled and awaited."""
    tasks = [asyncio.ensure_future(part) for part in work]
    try:
        pending = set(tasks)
        while pending:
            done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                if task.cancelled():  # by a library's slip, and the rest must not go on without it
                    raise RuntimeError(f"{task.get_coro()} was cancelled")
                task.result()
    finally:
        # Before Python 3.12, `wait_for` drops a cancellation that arrives along with its result.
        patience = _CLEAN_STOP
        while running := [task for task in tasks if task.cancel()]:
            await asyncio.wait(running, timeout=patience)
            patience = 0.1
        await asyncio.gather(*tasks, return_exceptions=True)
