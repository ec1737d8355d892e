"""How a decision is stored. The scripts in lua/ read the same layout."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from operator import add
from typing import Literal, Self

from cramjam import zstd
from msgspec import Struct, msgpack
from xxhash import xxh3_128_digest

from upperhand.runtime.sequences import picked

FORMAT = 1
DUE_STEP = 250
"""Ids that are due within so many milliseconds of each other share a chunk."""

# A slot is `experiment * ARMS + arm`. Both are numbered from 1; arm 0 is the experiment itself.
ARMS = 1 << 17
SELECTED, PULLED = 1, 2
REWARD = -1
RESTORED = -1
"""The `lead` of a decision made from its selection, until its request is read again."""


class Tally(IntEnum):
    """The columns of an experiment's own row."""

    OPEN = 0
    OUTCOMES = 1
    UNMATCHED = 2


class Decision(Struct, array_like=True, gc=False):
    """As selected, but for its id and user, so that many in a batch are alike and cost as one.

    Lua arrays cannot hold nil, so 0, "" and False stand for what is absent.
    """

    stage: int
    arm: int
    opened: int
    window: int
    lead: int
    """How long before `opened` the request reached Kafka."""
    affinity: float
    has_user: bool
    propensity: float
    policy: str
    model: int
    holdout: bool
    eligible: int
    only: list[int] | bool
    exclude: list[int] | bool


class Closed(Decision):
    verdict: tuple[float | bool, int, str] | None = None
    """Where events were joined: the reward, the selected arm, and an impression's user."""


class Listing(Struct, array_like=True):
    experiments: list[int]
    ids: list[str]
    users: list[str | None] = []

    def only(self, own: Sequence[int]) -> "Listing":
        return Listing(
            picked(self.experiments, own), picked(self.ids, own), picked(self.users, own)
        )


class Chunk(Struct, array_like=True):
    """Ids to look at when they are due: those that one batch opened, or else reminders."""

    opened: bytes
    """A compressed `Listing`, which halves what UUIDs take. Empty in a chunk of reminders."""
    reminders: Listing | None = None
    places: list[int] = []
    """The requests' places in their batch, if it has several chunks."""
    skipped: list[int] = []
    """The places of those that opened nothing. The script fills this in, so it comes last."""

    @classmethod
    def of(cls, openings: Listing, places: Sequence[int] = ()) -> Self:
        return cls(bytes(zstd.compress(msgpack.encode(openings), 1)), None, list(places))

    def openings(self) -> Listing:
        listed = msgpack.decode(zstd.decompress(self.opened), type=Listing)
        if skipped := set(self.skipped):
            places = enumerate(self.places or range(len(listed.ids)))
            return listed.only([index for index, place in places if place not in skipped])
        return listed


class Event(Struct, array_like=True):
    time: int
    order: int
    named: int
    """An impression's arm or 0, or REWARD."""
    text: str
    """An impression's user, or a reward's id."""
    number: float
    """An impression's propensity or 0, or a reward's value."""


class Open(Decision):
    events: list[Event] | None = None


Scale = tuple[Literal["click", "amount", "rating"], float, float]
"""The reward type, and the lowest and highest reward."""


def decision_keys(experiments: Sequence[int], ids: Iterable[bytes]) -> list[bytes]:
    """A 128-bit digest stands for the id, which then need be stored only once, in its chunk."""
    # Not as the seed: XXH3 XORs that into a short input, so ids would collide across experiments.
    prefixes = {experiment: b"%d:" % experiment for experiment in set(experiments)}
    return list(map(xxh3_128_digest, map(add, map(prefixes.__getitem__, experiments), ids)))
