"""The loops that put tokens into cells, and that add up the table rows of cells."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from upperhand.runtime.compiled import kernel, lean_kernel, lean_step

Cells = NDArray[np.uint16]
"""[columns, rows]: each row falls in one cell of each column."""

MISSING, OTHER, FIRST_VALUE = range(3)

# Where a value goes. A key's own entry has the cell of its first bin, and its edges' range.
ENTRY = np.dtype([("hash", "u8"), ("column", "i4"), ("cell", "i4"), ("low", "i4"), ("high", "i4")])


@lean_step
def _place(index: Any, wanted: Any) -> Any:
    """Of the entry with this hash, or of the empty one where it would be."""
    last = len(index) - 1
    place: Any = np.int64(wanted & np.uint64(last))
    while index[place].hash != wanted and index[place].hash != 0:
        place = (place + 1) & last
    return place


@lean_kernel
def hashed(entries: Any, index: Any) -> None:
    """Fills an empty index, whose length is a power of 2 and more than that of the entries."""
    for at in range(len(entries)):
        index[_place(index, entries[at].hash)] = entries[at]


@lean_kernel
def assign(tokens: Any, index: Any, edges: NDArray[np.float64], cells: Cells) -> None:
    """Of a list's values that share a column, the most common one is kept."""
    for token in tokens:
        entry = index[_place(index, token.pair)]
        if entry.hash != 0:
            held = cells[entry.column, token.row]
            if held < FIRST_VALUE or entry.cell < held:
                cells[entry.column, token.row] = entry.cell
            continue
        entry = index[_place(index, token.key)]
        if entry.hash == 0:
            continue
        if entry.cell == OTHER or token.in_list or np.isnan(token.number):
            cells[entry.column, token.row] = max(cells[entry.column, token.row], OTHER)
            continue
        low, left = entry.low, entry.high - entry.low
        while left > 0:
            half = left >> 1
            low += (left - half) * (edges[low + half] < token.number)
            left = half
        cells[entry.column, token.row] = entry.cell + low - entry.low


@lean_step
def add_rows(cells: Cells, row: int, columns: Any, starts: Any, table: Any, out: Any) -> None:
    """Adds to `out` the rows of `table` that stand for this row's cells in these columns."""
    for at in range(len(columns)):
        line = starts[at] + cells[columns[at], row]
        for place in range(len(out)):
            out[place] += table[line, place]


@kernel
def nearest(
    cells: Cells, columns: Any, starts: Any, costs: NDArray[np.float32], ends: Any, out: Cells
) -> None:
    """Each row's cheapest cluster in each clustering. Clustering i has the costs to `ends[i]`."""
    total = np.empty(costs.shape[1], np.float32)
    for row in range(cells.shape[1]):
        total[:] = 0.0
        add_rows(cells, row, columns, starts, costs, total)
        first = 0
        for clustering in range(len(ends)):
            best, least = first, total[first]
            for cluster in range(first + 1, ends[clustering]):
                if total[cluster] < least:
                    best, least = cluster, total[cluster]
            out[clustering, row], first = best - first, ends[clustering]


@kernel
def score(
    cells: Cells,
    rows: NDArray[np.int32],
    columns: Any,
    starts: Any,
    table: NDArray[np.float32],
    intercepts: NDArray[np.float32],
    arms: NDArray[np.int32],
    boldness: float,
) -> NDArray[np.float32]:
    """Rows by arms: the rate at so many standard deviations above the likeliest logit.

    A line of `table` holds effects and then their variances, and its last line is for every row.
    An arm is its place in `intercepts`, followed by its places in a line.
    """
    rates, width = np.empty((len(rows), len(arms)), np.float32), table.shape[1] // 2
    total = np.empty(2 * width if boldness else width, np.float32)
    for at in range(len(rows)):
        for place in range(len(total)):
            total[place] = table[-1, place]
        add_rows(cells, rows[at], columns, starts, table, total)
        for arm in range(len(arms)):
            logit, variance = intercepts[arms[arm, 0]], np.float32(0.0)
            for view in range(1, arms.shape[1]):
                logit += total[arms[arm, view]]
                if boldness:
                    variance += total[width + arms[arm, view]]
            logit += np.float32(boldness) * np.sqrt(variance)
            rates[at, arm] = np.float32(1.0) / (np.float32(1.0) + np.exp(-logit))
    return rates
