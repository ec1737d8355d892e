"""All that a selector knows of the ledger. It is thrown away whole when the ledger changes."""

import secrets
import time

from upperhand.config import Config
from upperhand.selector.fences import Fences
from upperhand.selector.live import Live
from upperhand.store.ledger import Ledger
from upperhand.store.mirror import Mirror
from upperhand.store.presence import LANES
from upperhand.streaming.reader import Reader

# Statistics older than this are read again before a choice.
_FRESH_FOR = 0.04


class Session:
    def __init__(self, config: Config, mirror: Mirror, reader: Reader, max_open: int) -> None:
        self.name = secrets.token_urlsafe(6)
        self.mirror = mirror
        self.fences = Fences(mirror, reader)
        self.experiments = {
            name: Live(settings, mirror.rosters[name])
            for name, settings in config.experiments.items()
        }
        windows = {live.number: live.window for live in self.experiments.values()}
        self.from_kafka, self.from_http, self.closing = (
            Ledger(mirror, self.name + lane, windows, max_open) for lane in LANES
        )
        self.restored_at: float | None = None
        """When published selections were put back in the ledger, if they were."""

    async def freshen(self, seen_by: str) -> None:
        if time.monotonic() - self.mirror.fresh_at > _FRESH_FOR:
            await self.mirror.store.patiently(self.mirror.refresh, seen_by)
