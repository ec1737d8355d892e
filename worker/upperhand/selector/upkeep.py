"""The selector's slow chores: evidence, compaction, checkpoints, and whose file is in force."""

import asyncio
import time
from contextlib import suppress
from weakref import WeakKeyDictionary

import msgspec
from xxhash import xxh3_64_hexdigest

from upperhand.control.seeding import retire_experiments, seed_experiments
from upperhand.ledger.choosing.drafting import Chooser
from upperhand.ledger.counters.backlog import Backlog
from upperhand.ledger.counters.roster import Roster
from upperhand.ledger.session import Session
from upperhand.recovery.checkpoints import Checkpointer
from upperhand.runtime.errors import Unreachable
from upperhand.store.presence import Presence, announce
from upperhand.streaming.clients import KafkaClients

# A large experiment is reviewed less often, as its arms and this many a second allow.
_ARMS_A_SECOND = 20_000
_COMPACT_EVERY, _COMPACT_AFTER_BYTES = 10.0, 1 << 20
# With thousands of busy experiments, a compaction is followed by this many times its length.
_COMPACTION_REST, _LONGEST_REST = 9, 120.0
# After an outage selectors announce themselves one by one, so agreement must last to count.
_AGREEMENT_LASTS = 10.0
_CHECKPOINT_WITHIN = 20.0


class Upkeep:
    """Every selector reviews its own evidence. The first by name does what one is enough for."""

    def __init__(self, clients: KafkaClients, chooser: Chooser, checkpointer: Checkpointer) -> None:
        self._clients, self._chooser, self._checkpointer = clients, chooser, checkpointer
        self._file = clients.config.experiments
        settings = {name: own.model_dump(mode="json") for name, own in sorted(self._file.items())}
        self._digest = xxh3_64_hexdigest(msgspec.json.encode(settings))
        self.is_leader = self._all_agree = False
        self._agreed_since = self._compacted_at = self._rests_until = time.monotonic()
        self._enforced_edition = self._seen_edition = -1
        self._reviewed = WeakKeyDictionary[Roster, int]()
        self._unreviewed: Backlog | None = None

    async def start(self, session: Session) -> None:
        """A selector that starts puts its file into force, and retires the rest if it is alone."""
        await self.announce(session)
        await self._enforce_file(session, retire=self._all_agree)
        await session.follow_control()

    async def announce(self, session: Session, *, alive: bool = True) -> None:
        ledger, own = session.mirror.ledger, Presence(session.name, self._digest)
        selectors = await ledger.store.patiently(
            lambda: announce(ledger, own, alive=alive), "upkeep"
        )
        self._chooser.crowd, self.is_leader = max(len(selectors), 1), selectors[:1] == [own]
        self._all_agree = all(other.file_digest == self._digest for other in selectors)
        if not self._all_agree:
            self._agreed_since = time.monotonic()
        await session.capacity.measure(ledger)

    async def review(self, session: Session) -> None:
        await session.follow_control()
        await session.mirror.freshen("review")
        if not self._unreviewed or self._unreviewed.mirror is not session.mirror:
            self._unreviewed = Backlog(session.mirror)
        async for roster in self._unreviewed.some():
            now = session.clock()
            is_stale = roster.reviewed_at != roster.changed_at or roster.rules.half_life
            if is_stale and roster.name in session.running:
                pause = 1000 * len(roster.arms) / _ARMS_A_SECOND
                if is_due := abs(now - self._reviewed.get(roster, 0)) >= pause:
                    roster.review(now)
                    self._reviewed[roster] = now
                if roster.rules.half_life or not is_due:
                    self._unreviewed.add(roster)

    async def compact(self, session: Session) -> None:
        mirror, started = session.mirror, time.monotonic()
        is_due = started - self._compacted_at > _COMPACT_EVERY
        size, has_rested = mirror.bytes_since_compaction, started > self._rests_until
        if self.is_leader and size and has_rested and (is_due or size > _COMPACT_AFTER_BYTES):
            await mirror.store.patiently(lambda: mirror.compact(session.clock()), "compaction")
            self._compacted_at = time.monotonic()
            rest = _COMPACTION_REST * (self._compacted_at - started)
            self._rests_until = self._compacted_at + min(rest, _LONGEST_REST)

    async def checkpoint(self, session: Session) -> None:
        # Other chores report an outage, and an older checkpoint only makes a rebuild longer.
        with suppress(Unreachable, TimeoutError), session.mirror.store.reaching():
            async with asyncio.timeout(_CHECKPOINT_WITHIN + len(session.running) / 100):
                if self.is_leader:
                    await self._checkpointer.write_if_due(session)

    async def keep_file_in_force(self, session: Session) -> None:
        """During a rolling deploy every experiment of every file is served."""
        state = session.control.state
        if state.file_edition != self._seen_edition:
            # A selector with another file may have written it, and not yet announced itself.
            self._seen_edition, self._agreed_since = state.file_edition, time.monotonic()
        have_agreed = time.monotonic() - self._agreed_since > _AGREEMENT_LASTS
        with suppress(Unreachable):
            if self.is_leader and have_agreed and self._enforced_edition != state.file_edition:
                await session.control.catch_up()
                if state.file_edition == self._seen_edition:
                    await self._enforce_file(session, retire=True)
            elif retired := [
                name
                for name in self._file
                if name not in state.experiments and state.stage_of(name).state != "archived"
            ]:
                own = {name: self._file[name] for name in retired}
                await seed_experiments(self._clients, session.control, own, session.clock(), True)

    async def _enforce_file(self, session: Session, retire: bool) -> None:
        clients, control = self._clients, session.control
        await seed_experiments(clients, control, self._file, session.clock(), overwrite=True)
        if retire:
            await retire_experiments(clients, control, self._file)
            self._enforced_edition = control.state.file_edition
