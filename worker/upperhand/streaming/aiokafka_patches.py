"""Works around what aiokafka gets wrong when a connection breaks at a bad moment."""

import asyncio
from collections.abc import Callable
from typing import Any

from aiokafka import AIOKafkaConsumer
from aiokafka.conn import AIOKafkaConnection, CloseReason


def mend_writes() -> None:
    """uvloop refuses a write to a lost connection with an error that aiokafka does not expect."""
    AIOKafkaConnection.send = _checked(AIOKafkaConnection.send)
    AIOKafkaConnection._send_sasl_token = _checked(AIOKafkaConnection._send_sasl_token)


def _checked(send: Callable[..., Any]) -> Callable[..., Any]:
    def checked(connection: Any, *args: Any, **kwargs: Any) -> Any:
        if connection._writer and connection._writer.is_closing():
            connection.close(CloseReason.CONNECTION_BROKEN)
        return send(connection, *args, **kwargs)

    return checked


def has_died(consumer: AIOKafkaConsumer) -> bool:
    """Nothing restarts these tasks, and without one the consumer waits for ever."""
    vital = consumer._coordinator._coordination_task, consumer._fetcher._fetch_task
    return any(task.done() for task in (*vital, consumer._client._sync_task))


async def close_consumer(consumer: AIOKafkaConsumer, patience: float = 1.0) -> None:
    """In place of `stop`, which can hang, or raise a cancellation of its own and end halfway."""
    consumer._closed = True
    tasks: list[Any] = []
    if coordinator := consumer._coordinator:
        tasks.append(asyncio.ensure_future(coordinator.close()))
        await asyncio.wait(tasks, timeout=patience)
        tasks += [part for part in vars(coordinator).values() if isinstance(part, asyncio.Task)]
    if fetcher := consumer._fetcher:
        tasks += [fetcher._fetch_task, *fetcher._pending_tasks]
    # Some of them swallow a cancellation and carry on.
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=0.01)
    await asyncio.gather(*tasks, consumer._client.close(), return_exceptions=True)
