"""Which arm to choose: arrays in, arrays out, with no I/O, no clock and a generator passed in.

Importing this package costs only numpy. A policy's compiled code loads when it first chooses.
"""

from upperhand.policies.choosing import choose, warm_up
from upperhand.policies.evidence import Evidence
from upperhand.policies.heavy_users import UserWeights
from upperhand.policies.holdout import in_holdout
from upperhand.policies.inputs import (
    Affinity,
    Batch,
    Choices,
    Counter,
    Eligibility,
    Observed,
    Placement,
    Rules,
    Statistics,
    Totals,
)
from upperhand.policies.registry import POLICIES
from upperhand.policies.replay import evidence_of_log
from upperhand.policies.slates import choose_slates, placement_of, position_bias, warm_up_slates
from upperhand.policies.summary import Summary, summarise

__all__ = [
    "POLICIES",
    "Affinity",
    "Batch",
    "Choices",
    "Counter",
    "Eligibility",
    "Evidence",
    "Observed",
    "Placement",
    "Rules",
    "Statistics",
    "Summary",
    "Totals",
    "UserWeights",
    "choose",
    "choose_slates",
    "evidence_of_log",
    "in_holdout",
    "placement_of",
    "position_bias",
    "summarise",
    "warm_up",
    "warm_up_slates",
]
