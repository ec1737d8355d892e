"""What the /v1 routes need from the selector."""

from collections.abc import Sequence
from typing import Protocol

from upperhand.messages import Fallback, Impression, Message, Request, Reward


class Backend(Protocol):
    """The routes call `check` first, and pass the same objects on to `select` or `forward`."""

    async def check(self, messages: Sequence[Message]) -> None:
        """Raises `Unusable`, with its `place`, for the first message that cannot be used.

        It may complete the messages, and may wait to learn of an experiment that is new.
        """

    async def select(self, requests: list[Request]) -> list[bytes]:
        """The selections as JSON, in the requests' order, within `http.deadline`."""

    def impressions_of(self, fallbacks: Sequence[Fallback]) -> list[Impression]:
        """The impression that each fallback counts as, leaving out those that count as none."""

    async def forward(self, topic: str, messages: Sequence[Impression | Reward]) -> None:
        """Returns once Kafka has the messages. After `Unreachable` it may have some of them."""
