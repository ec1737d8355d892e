"""Which selectors are alive, and which configuration file each was started with."""

from typing import NamedTuple

from upperhand.store.connection import lua
from upperhand.store.ledger import LANES, LedgerStore


class Presence(NamedTuple):
    """One running selector."""

    name: str
    file_digest: str


async def announce(ledger: LedgerStore, own: Presence, *, alive: bool = True) -> list[Presence]:
    """Returns the selectors that have announced themselves in the last few seconds, in order."""
    store = ledger.store
    script = store.script(lua("announce", flags="allow-oom"))
    keys = [store.key("selectors"), ledger.key("state")]
    members = await script(keys, [" ".join(own), "alive" if alive else "gone", *LANES])
    return sorted(Presence(*member.decode().partition(" ")[::2]) for member in members)
