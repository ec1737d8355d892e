"""How a decision is stored. The scripts in lua/ read the same layout."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Literal

from msgspec import Struct
from xxhash import xxh3_128_digest

FORMAT = 1

# A slot is `experiment * ARMS + arm`. Both are numbered from 1; arm 0 is the experiment itself.
ARMS = 1 << 17
SELECTED, PULLED, JOINED = 1, 2, 3
REWARD = -1
RESTORED = -1
"""The `lead` of a decision made from its selection, until its request is read again."""


class Tally(IntEnum):
    """The columns of an experiment's own row."""

    OPEN = 0
    OUTCOMES = 1
    UNMATCHED = 2


class Decision(Struct, array_like=True, gc=False):
    """As selected. Lua arrays cannot hold nil, so 0, "" and False stand for what is absent."""

    stage: int
    arm: int
    opened: int
    window: int
    lead: int
    """How long before `opened` the request reached Kafka."""
    affinity: float
    user: str
    propensity: float
    policy: str
    model: int
    holdout: bool
    eligible: int
    only: list[int] | bool
    exclude: list[int] | bool


class Closed(Decision):
    verdict: tuple[float | bool, int] | None = None
    """The reward and the selected arm, where there was more than a bare impression."""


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


def decision_keys(experiments: Iterable[int], ids: Sequence[str]) -> list[bytes]:
    """A 128-bit digest stands for the id, which then need be stored only once, in its chunk."""
    return list(map(xxh3_128_digest, map(str.encode, ids), experiments))
