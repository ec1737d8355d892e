"""The two calls that change records. Each is numbered, so that it can be repeated safely."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from upperhand.store.ledger import Claim, LedgerStore, OutboxEntry, Progress

# Closing trims a flooded record long before this. The limit makes sure that it gets its turn.
_LONGEST_RECORD = 1 << 20


class Pieces(NamedTuple):
    """Bytes for each of some records. Record i has `joined[ends[i]:ends[i + 1]]`."""

    keys: bytes = b""
    joined: bytes = b""
    ends: Sequence[int] = ()


class IndexEntries(NamedTuple):
    """Entries for the index, each with the place of its record among the batch's."""

    records: Sequence[int] = ()
    entries: Sequence[bytes] = ()


class Admission(NamedTuple):
    """Which new records may be made. With no pools, all may."""

    pools: Sequence[int] = ()
    """For each record, the place in `rooms` that it draws on, counted from 1."""
    rooms: Sequence[int] = ()
    when_full: bool = False
    """Whether to write even if Redis is past its `maxmemory`."""


class Writer:
    """One lane of calls, which must not overlap."""

    def __init__(self, ledger: LedgerStore, name: str) -> None:
        self.name, self._ledger, self._sequence = name, ledger, 1

    @property
    def next_entry(self) -> str:
        return f"{self.name}{self._sequence:x}"

    def _numbered(self, **call: Any) -> dict[str, Any]:
        writer = f"writer:{self.name}"
        return call | {"writer": writer, "sequence": self._sequence, "entry": self.next_entry}

    async def append(
        self,
        batch: bytes,
        events: Pieces,
        index: IndexEntries,
        earliest: int,
        admission: Admission,
        progress: Progress,
    ) -> OutboxEntry | None:
        """Closing stays before `earliest` until the entry is settled.

        Returns None for an empty batch, and if another selector has delivered the entry already.
        """
        fences = progress.fences.items()
        call = self._numbered(
            fences=[(f"fence:{name}", old.text, new.text) for name, (old, new) in fences],
            read_through=[part for pair in progress.read_through.items() for part in pair],
            due_from=False if progress.due_from is None else progress.due_from,
            takes=progress.takes,
            ends=events.ends,
            indexed=index.records,
            earliest=earliest,
            pools=admission.pools,
            rooms=admission.rooms,
            longest_record=_LONGEST_RECORD,
        )
        flags = "allow-oom" if admission.when_full else ""
        found, refused = await self._ledger.call(
            "append", call, batch, events.keys, events.joined, *index.entries, flags=flags
        )
        self._sequence += 1
        return None if found is None else OutboxEntry.parse(call["entry"], batch, found, refused)

    async def close(
        self,
        claim: Claim,
        found: bytes,
        rests: Pieces,
        changes: bytes,
        chunks: Mapping[int, bytes],
        outcomes: bytes,
        unindexed: Sequence[bytes],
    ) -> bytes | None:
        """Returns None once it is done. If the records are no longer `found`, it returns them."""
        ends = rests.ends if rests.joined else ()
        call = self._numbered(claimed=claim.names, dues=list(chunks), ends=ends)
        arguments = changes, rests.keys, found, rests.joined, outcomes, *chunks.values()
        changed: list[bytes | None] = await self._ledger.call("close", call, *arguments, *unindexed)
        self._sequence += changed[0] is None
        return changed[0]
