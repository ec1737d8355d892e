"""A log that need not fit in memory. It is sorted in runs, which are merged as they are read."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from upperhand.evaluation.arrays import array, between
from upperhand.log.builder import LogBuilder, Repeats
from upperhand.log.omissions import read_omissions
from upperhand.log.reading import expiry, fill
from upperhand.runtime.clock import Clock, milliseconds
from upperhand.runtime.spool import Spool
from upperhand.streaming.clients import KafkaClients

RUN_BYTES = 128 << 20
_BLOCKS_IN_RUN = 128
_FEWEST_BLOCKS_MERGED = 32


class _Block(NamedTuple):
    """Some neighbouring rows of a run, and their number in the spool."""

    first_time: int
    run: int
    number: int


class LongLog:
    """Each outcome once, in tables of a bounded size. It keeps 8 bytes a row in memory."""

    def __init__(self, spool: Spool, columns: Sequence[str]) -> None:
        self._spool, self._columns = spool, list(columns)
        self._blocks: list[_Block] = []
        self._waiting: list[pa.Table] = []
        self._waiting_bytes = 0
        self._repeats = Repeats()

    def __len__(self) -> int:
        return self._repeats.distinct

    def add(self, table: pa.Table) -> None:
        """It has `time` and `identity` besides the columns."""
        self._waiting.append(table)
        self._waiting_bytes += table.get_total_buffer_size()
        self._repeats.note(table)
        if self._waiting_bytes > RUN_BYTES:
            self._store_run()

    def finish(self) -> None:
        if self._waiting:
            self._store_run()
        self._repeats.find()

    def parts(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """In the order of time, and otherwise as they were added. There is at least one."""
        columns = list(columns or self._columns)
        first_sightings = self._repeats.filter()
        for part in self._merged(list(dict.fromkeys([*columns, "time", "identity"]))):
            yield first_sightings(part).select(columns)

    def _store_run(self) -> None:
        rows = _sorted(pa.concat_tables(self._waiting), "time")
        self._waiting, self._waiting_bytes = [], 0
        run = len(self._blocks)
        step = len(rows) * RUN_BYTES // _BLOCKS_IN_RUN // max(rows.nbytes, 1) + 1
        for start in range(0, len(rows) or not run, step):
            block = rows.slice(start, step).combine_chunks()
            first_time = pc.min(block["time"]).as_py() or 0
            self._blocks.append(_Block(first_time, run, len(self._spool)))
            self._spool.append(block)

    def _merged(self, columns: list[str]) -> Iterator[pa.Table]:
        """Blocks are read in the order of their first rows. All before the next one is final."""
        blocks, start = sorted(self._blocks), 0
        # Each run can leave a block over, so reading as many keeps the sorting again in proportion.
        step = max(_FEWEST_BLOCKS_MERGED, len({block.run for block in blocks}))
        left: list[pa.Table] = []
        while start < len(blocks):
            some = blocks[start : start + step]
            start += len(some)
            tables = [*left, *(self._read(block, columns) for block in some)]
            rows = _sorted(pa.concat_tables(tables), "time", "run")
            final = len(rows)
            if start < len(blocks):
                time, run, following = array(rows["time"]), array(rows["run"]), blocks[start]
                tied = (time == following.first_time) & (run <= following.run)
                final = int(np.count_nonzero(tied | (time < following.first_time)))
            left = [rows.slice(final)] * (final < len(rows))
            yield rows.slice(0, final)

    def _read(self, block: _Block, columns: list[str]) -> pa.Table:
        table = self._spool.read(block.number, columns)
        return table.append_column("run", pa.array(np.full(len(table), block.run, np.int32)))


def _sorted(table: pa.Table, *keys: str) -> pa.Table:
    """Stable. A log is mostly in order already, and then no row is moved."""
    table = table.unify_dictionaries()
    order = np.lexsort([array(table[key]) for key in reversed(keys)])
    return table if (order[1:] > order[:-1]).all() else table.take(order)


@asynccontextmanager
async def open_long_log(
    clients: KafkaClients,
    experiment: str,
    columns: Sequence[str],
    period: tuple[int | None, int | None] = (None, None),
    clock: Clock = milliseconds,
) -> AsyncIterator[LongLog]:
    omissions, since = await read_omissions(clients), expiry(clients.config, clock)
    builder = LogBuilder(list(dict.fromkeys([*columns, "time"])), omissions, since)
    with Spool() as spool:
        log = LongLog(spool, columns)
        log.add(builder.take())
        async for _ in fill(clients, {experiment: builder}):
            log.add(between(builder.take(), *period))
        log.finish()
        yield log
