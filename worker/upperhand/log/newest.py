"""The end of a log, for a reader whose memory must not grow with it."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from upperhand.log.builder import LogBuilder
from upperhand.log.omissions import Omissions


class NewestRows(LogBuilder):
    """Keeps the latest rows by `time`, in whatever order they come, up to so many and so large."""

    def __init__(
        self, columns: Sequence[str], omissions: Omissions, since: int, rows: int, size: int
    ) -> None:
        super().__init__(columns, omissions, since)
        self.is_cut = False
        self._most_rows, self._most_bytes = rows, size
        self._rows = self._bytes = 0

    def add(self, table: pa.Table) -> None:
        super().add(table)
        self._rows += len(self._parts[-1])
        self._bytes += self._parts[-1].nbytes
        if self._rows > 1.5 * self._most_rows or self._bytes > 1.5 * self._most_bytes:
            self._cut()

    def finish(self) -> pa.Table:
        self._cut()
        return super().finish()

    def _cut(self) -> None:
        count = min(self._most_rows, self._rows * self._most_bytes // max(self._bytes, 1))
        if count >= self._rows:
            return
        times = np.concatenate([part["time"].to_numpy() for part in self._parts])
        wanted = np.zeros(len(times), bool)
        wanted[np.argpartition(-times, count)[:count]] = True
        by_part = np.split(wanted, np.cumsum([len(part) for part in self._parts])[:-1])
        self._parts = [
            part if kept.all() else part.filter(kept)
            for part, kept in zip(self._parts, by_part, strict=True)
            if kept.any()
        ]
        self._rows, self._bytes = count, sum(part.nbytes for part in self._parts)
        self.is_cut = True
