"""Which of an experiment's segments to merge, trim or delete."""

from collections import defaultdict
from collections.abc import Collection

from upperhand.log.segments import SEGMENT_BYTES, Segment

MERGED_AT_ONCE = 16
_SMALL = SEGMENT_BYTES // 8
_DAY = 24 * 3600 * 1000


def expired(segments: Collection[Segment], since: int) -> list[Segment]:
    return [segment for segment in segments if segment.newest < since]


def to_rewrite(segments: Collection[Segment], since: int, retention: float) -> list[Segment]:
    """One round's work: small segments of like size, or else some that are partly expired.

    Merging only like sizes means that a row is rewritten at most three times on its way up.
    """
    tiers = defaultdict(list)
    for segment in segments:
        if segment.size < _SMALL:
            tiers[min((segment.rows.bit_length() - 1) // 4, 2)].append(segment)
    crowded = [s for tier in tiers.values() if len(tier) >= MERGED_AT_ONCE for s in tier]
    # Reading skips expired rows anyway, so trimming can wait until it frees something.
    overdue = since - min(_DAY, retention * 1000 / 10)
    stale = [segment for segment in segments if segment.oldest < overdue]
    return crowded[: 8 * MERGED_AT_ONCE] or stale[:MERGED_AT_ONCE]
