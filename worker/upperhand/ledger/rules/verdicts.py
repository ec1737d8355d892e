"""What the judge says of a record, as rows of numbers."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from upperhand.ledger.rules.events import Indices

# The types of verdict. A rating with no decision has `RATING`, as its event does.
DECISION = 1
"""One with a slate counts only as open. Its pulls are in verdicts of their own."""
STRAY = 2
"""Feedback that belongs to no decision, and waits for one until it is due."""
SLATE_PLACE = 3
METRIC = 4
"""What a decision or a place earned of one metric, as its `reward`."""

NEVER = 2**62

VERDICT = np.dtype(
    [
        ("type", "i8"),
        ("record", "i8"),
        ("experiment", "i8"),
        ("opened", "i8"),
        ("time", "i8"),  # of its outcome
        ("asked", "i8"),  # when the earliest request reached Kafka
        ("last_asked", "i8"),
        ("due", "i8"),
        ("closes_at", "i8"),  # the due time, rounded up to a step
        ("remind_at", "i8"),  # when a reminder must bring the record up, or NEVER
        # The next five are places among the events, or -1.
        ("selection", "i8"),  # it has the arm that the caller was given
        ("replaced", "i8"),  # it has the arm that the caller was given before that
        ("opener", "i8"),  # its chunk has the decision's user and details, and closes it
        ("shown_to", "i8"),  # the first feedback that names a user
        ("named", "i8"),  # the first impression that names an arm or a slate
        ("selected", "i8"),
        ("arm", "i8"),  # the one that was shown
        ("propensity", "f8"),
        ("affinity", "f8"),
        ("exposure", "f8"),
        ("discount", "i8"),
        ("pulled", "i8"),
        ("observed", "i8"),
        ("reward", "f8"),
        ("rewarded_at", "i8"),
        ("idle_repeats", "i8"),
        ("position", "i8"),
        ("metric", "i8"),
        ("parent", "i8"),  # the place among the verdicts of what earned the metric
    ]
)
Verdicts = NDArray[Any]


class Judgement(NamedTuple):
    """The verdicts in the order of their records, and what each event has to do with them."""

    verdicts: Verdicts
    owners: Indices
    """The place of the decision's or the stray's verdict that the event belongs to, or -1."""
    is_idle: NDArray[np.bool_]
    """The event is a repeat that changed nothing, and need not be kept."""
