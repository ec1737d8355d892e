"""Which arm to choose: arrays in, arrays out, with no I/O, no clock and a generator passed in.

Importing this package costs only numpy. A policy's compiled code loads when it first chooses.
"""

from upperhand.policies.choosing import choose, warm_up
from upperhand.policies.evidence import MEMORY_WIDTH
from upperhand.policies.forgetting import review
from upperhand.policies.holdout import in_holdout
from upperhand.policies.inputs import (
    Affinity,
    Batch,
    Choices,
    Counter,
    Eligibility,
    Memory,
    Rules,
    Statistics,
    Totals,
)
from upperhand.policies.registry import POLICIES
from upperhand.policies.summary import Summary, summarise

__all__ = [
    "MEMORY_WIDTH",
    "POLICIES",
    "Affinity",
    "Batch",
    "Choices",
    "Counter",
    "Eligibility",
    "Memory",
    "Rules",
    "Statistics",
    "Summary",
    "Totals",
    "choose",
    "in_holdout",
    "review",
    "summarise",
    "warm_up",
]
