"""Runs a role's loops side by side."""

import asyncio
from collections.abc import Awaitable


async def run_together(*work: Awaitable[object]) -> None:
    """If one fails or this is cancelled, the rest are cancelled and awaited."""
    tasks = [asyncio.ensure_future(part) for part in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
