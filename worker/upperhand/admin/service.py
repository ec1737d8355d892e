"""What the admin operations work on, inside a selector or in a command."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Protocol

from upperhand.control.follower import ControlFollower
from upperhand.ledger.counters.mirror import Mirror
from upperhand.recovery.startup import open_for_command
from upperhand.runtime.clock import Clock
from upperhand.store.connection import Store
from upperhand.streaming.clients import KafkaClients

BY_HAND = "admin"


class Service(Protocol):
    """A selector's `Session` is one."""

    control: ControlFollower
    mirror: Mirror

    @property
    def clock(self) -> Clock: ...


@dataclass
class _Connected:
    """A command's own connections."""

    control: ControlFollower
    mirror: Mirror
    clock: Clock


@asynccontextmanager
async def connect(clients: KafkaClients, experiment: str) -> AsyncIterator[Service]:
    """For work on one experiment. It needs Kafka and Redis, but no selector."""
    async with Store(clients.config) as store:
        mirror = await open_for_command(clients, store, experiment)
        async with ControlFollower(clients) as control, clients.clock() as clock:
            yield _Connected(control, mirror, clock)
