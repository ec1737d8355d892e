"""Erases users: from all later reading of the log, and from every stored model."""

from collections.abc import Sequence

from upperhand.admin.models import open_registry
from upperhand.control.follower import read_control
from upperhand.control.records import Erasure, ModelVersion
from upperhand.control.writer import write_control
from upperhand.messages import check_name
from upperhand.runtime.clock import Clock, milliseconds
from upperhand.runtime.user_keys import text_keys
from upperhand.streaming.clients import KafkaClients


async def forget(clients: KafkaClients, users: Sequence[str], clock: Clock = milliseconds) -> int:
    """Returns how many stored models were searched. It is safe to repeat."""
    for user in users:
        check_name(user, "a user")
    async with open_registry(clients) as registry:
        await write_control(clients, *(Erasure(key, clock()) for key in text_keys(users).tolist()))
        await registry.reconcile()
    return len((await read_control(clients)).all_of(ModelVersion))
