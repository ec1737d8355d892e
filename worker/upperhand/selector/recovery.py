"""Carries on after Redis has gone back to an older state, or has been rebuilt."""

import asyncio
import logging
import time
from collections.abc import Sequence

import msgspec

from upperhand import metrics
from upperhand.config import Config
from upperhand.errors import Unreachable
from upperhand.health import health
from upperhand.messages import Selection, to_milliseconds
from upperhand.selector.admission import Experiments
from upperhand.selector.checks import DECODING_ERRORS
from upperhand.selector.session import Session
from upperhand.startup import Wiped, apply_arm_changes, open_ledger
from upperhand.store.catalog import register_arms
from upperhand.store.connection import Store
from upperhand.store.ledger import Commit, Ledger, Openings, closed_before
from upperhand.store.mirror import LedgerChanged, Mirror
from upperhand.store.records import PULLED, SELECTED, Decision
from upperhand.streaming.control import read_control
from upperhand.streaming.reader import Reader

_BATCH = 5000
_decode = msgspec.json.Decoder(Selection).decode

log = logging.getLogger(__name__)


class Keeper:
    """Holds the current session, and replaces it when any part of the selector finds it untrue."""

    def __init__(
        self, config: Config, store: Store, mirror: Mirror, reader: Reader, max_open: int
    ) -> None:
        self._config, self._store, self._reader, self._max_open = config, store, reader, max_open
        self._renewing = asyncio.Lock()
        self.session = Session(config, mirror, reader, max_open)

    async def renew(self, failed: Session) -> None:
        """Returns once there is a newer session, however long that takes."""
        async with self._renewing:
            if self.session is not failed:
                return
            metrics.RECOVERIES.inc()
            health.down("Redis", "its data has gone back or was replaced", seen_by="recovery")
            told = ""
            while self.session is failed:
                try:
                    self.session = await self._recover()
                except (Wiped, Unreachable, LedgerChanged) as error:
                    if str(error) != told:
                        log.error(told := str(error))
                    health.down("Redis", told, seen_by="recovery")
                    await asyncio.sleep(1)
            health.up("Redis", seen_by="recovery")

    async def _recover(self) -> Session:
        config, store = self._config, self._store
        mirror = await open_ledger(config, store)
        session = Session(config, mirror, self._reader, self._max_open)
        with store.reaching():
            await apply_arm_changes(mirror, await read_control(config))
            # Requests will be read again, and must get the arms that their visitors were shown.
            longest = max((live.window for live in session.experiments.values()), default=0)
            since = await closed_before(mirror) - longest
            async with Reader(config) as reader:
                async for _, records in reader.scan_topic(config.topics.selections, since):
                    selections = decode_selections([record.value for record in records])
                    await reopen(selections, session.experiments, mirror, session.from_kafka)
        session.restored_at = time.monotonic()
        return session


def decode_selections(values: Sequence[bytes | None]) -> list[Selection]:
    """Those that opened a decision."""
    selections = []
    for value in values:
        try:
            selection = _decode(value or b"")
        except DECODING_ERRORS:
            continue
        if selection.arm and not selection.reason and selection.time.tzinfo:
            selections.append(selection)
    return selections


async def reopen(
    selections: Sequence[Selection], experiments: Experiments, mirror: Mirror, ledger: Ledger
) -> None:
    """Opens again the decisions of these selections, unless the ledger has or had them."""
    selections = [selection for selection in selections if selection.experiment in experiments]
    for name in {selection.experiment for selection in selections}:
        arms = (s.arm or "" for s in selections if s.experiment == name)
        if new := experiments[name].unknown(arms):
            await register_arms(mirror.store, experiments[name].number, new)
            await mirror.refresh()
    for first in range(0, len(selections), _BATCH):
        openings = Openings()
        for s in selections[first : first + _BATCH]:
            live = experiments[s.experiment]
            openings.experiments.append(live.number)
            openings.ids.append(s.id)
            openings.decisions.append(
                Decision(
                    stage=PULLED if live.rules.pull_at_selection else SELECTED,
                    arm=live.roster.numbers.get(s.arm or "", 0),
                    opened=to_milliseconds(s.time),
                    window=live.window,
                    lead=0,
                    affinity=s.affinity or 1,
                    user=s.user or "",
                    propensity=s.propensity or 0,
                    policy=s.policy,
                    model=s.model or 0,
                    holdout=s.holdout,
                    eligible=s.eligible or 0,
                    only=False,
                    exclude=False,
                )
            )
        await ledger.commit(Commit(openings, restoring=True))
