"""Plays the site's part over Kafka: sends requests, reads selections, sends feedback."""

import time
from collections.abc import Sequence

import msgspec

from upperhand.config import Config
from upperhand.demo.site import Visitors
from upperhand.messages import Selection
from upperhand.streaming.publisher import Publisher, RecordSet
from upperhand.streaming.reader import Offsets, Reader

VISITS_A_SECOND = 300
# Visitors wait for a slow machine, so that the policy hears of clicks before all have come.
_MOST_WAITING = 500


class Traffic:
    """Carries the visitors' messages to and from Kafka."""

    def __init__(
        self, config: Config, visitors: Visitors, publisher: Publisher, reader: Reader
    ) -> None:
        self._topics, self._visitors = config.topics, visitors
        self._publisher, self._reader = publisher, reader
        self._offsets: Offsets = {}
        self._last_visit = time.monotonic()
        self.waiting: set[tuple[str, str]] = set()
        self.feedback_sent = 0

    async def admit_visitors(self, a_second: int = VISITS_A_SECOND) -> None:
        """Those who have come since the last call."""
        since, self._last_visit = self._last_visit, time.monotonic()
        if len(self.waiting) < _MOST_WAITING:
            count = round(a_second * min(self._last_visit - since, 0.5))
            requests = list(self._visitors.visit(count))
            self.waiting |= {(str(request.experiment), str(request.id)) for request in requests}
            await self._send(self._topics.requests, requests)

    async def show_selections(self) -> None:
        if not self._offsets:
            partitions = await self._reader.partitions([self._topics.selections])
            self._offsets = dict.fromkeys(partitions, 0)
        feedback = []
        async for partition, records in self._reader.scan(dict(self._offsets)):
            self._offsets[partition] = records[-1].offset + 1
            for record in records:
                selection = msgspec.json.decode(record.value or b"", type=Selection)
                # Selections are delivered at least once.
                if (decision := (selection.experiment, selection.id)) in self.waiting:
                    self.waiting.remove(decision)
                    if selection.reason is None:  # Else no decision was opened.
                        feedback.append(self._visitors.see(selection))
        rewards = [reward for _, reward in feedback if reward]
        await self._send(self._topics.impressions, [impression for impression, _ in feedback])
        await self._send(self._topics.rewards, rewards)
        self.feedback_sent += len(feedback) + len(rewards)

    async def _send(self, topic: str, messages: Sequence[object]) -> None:
        await self._publisher.publish([RecordSet(topic, list(map(msgspec.json.encode, messages)))])
