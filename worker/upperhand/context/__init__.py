"""Learns which arm suits which context. Arrays in, arrays out: no I/O and no clock.

Most of its modules hold compiled code, which is slow to load, so this one imports none of them.
"""

FEWEST_ROWS = 50
GROWTH = 1.2


def has_outgrown(rows: int, fitted_rows: int) -> bool:
    """Whether a log has grown enough to be fitted again."""
    return rows >= max(GROWTH * fitted_rows, FEWEST_ROWS)
