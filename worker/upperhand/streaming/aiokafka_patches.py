"""Works around what aiokafka gets wrong when a connection breaks at a bad moment, or is refused."""

import asyncio
from collections.abc import Callable
from typing import Any

from aiokafka import AIOKafkaConsumer
from aiokafka.conn import AIOKafkaConnection, CloseReason, OAuthAuthenticator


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


def mend_token_login() -> None:
    """A broker refuses a token with a status, which aiokafka takes for a welcome.

    RFC 7628 has the client acknowledge it. The broker then fails the login in the usual way.
    """
    step = OAuthAuthenticator.step

    async def acknowledging(authenticator: Any, answer: bytes | None) -> Any:
        return (
            (b"\x01", True) if b'"status"' in (answer or b"") else await step(authenticator, answer)
        )

    OAuthAuthenticator.step = acknowledging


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
