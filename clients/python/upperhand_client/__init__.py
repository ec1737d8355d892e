"""The Python client of Upperhand. `upperhand_client.testing` has fakes for unit tests."""

from upperhand_client.answers import Decision, Ranking, ScoredArm
from upperhand_client.async_client import AsyncClient
from upperhand_client.client import Client
from upperhand_client.errors import Refused, Unavailable, UpperhandError

__all__ = [
    "AsyncClient",
    "Client",
    "Decision",
    "Ranking",
    "Refused",
    "ScoredArm",
    "Unavailable",
    "UpperhandError",
]
