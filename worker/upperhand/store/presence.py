"""Which selectors are alive."""

from upperhand.store.connection import Store, lua

LANES = "khc"
"""A selector writes under its name and one of these letters: for Kafka, HTTP and closing."""


async def announce(store: Store, selector: str) -> list[str]:
    """Returns the selectors that have done so lately, in order."""
    script = store.script(lua("announce", flags="allow-oom"))
    names = await script([store.key("selectors"), store.key("state")], [selector, *LANES])
    return sorted(name.decode() for name in names)
