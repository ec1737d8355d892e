"""The process that reads logs for the console. It takes jobs until its standard input closes."""

import asyncio
import os
import pickle
import struct
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from upperhand.config import Config
from upperhand.evaluation.arrays import between
from upperhand.evaluation.report import figures_of
from upperhand.log import Omissions
from upperhand.log.newest import NewestRows
from upperhand.log.reading import expiry, fill
from upperhand.messages import to_time
from upperhand.reports.overview import Overview
from upperhand.reports.pages import render
from upperhand.reports.report import columns_for, sections_of, with_users_named
from upperhand.reports.sections.source import Source
from upperhand.runtime import limits
from upperhand.runtime.errors import UpperhandError
from upperhand.streaming.clients import KafkaClients

LENGTH = struct.Struct("<I")
_NICENESS = 10


@dataclass(frozen=True)
class Job:
    """Asks for the sections of one experiment."""

    config: Config
    overview: Overview
    omissions: Omissions
    until: int
    """When the overview was taken. Later rows are left out, so that the two agree."""


async def sections_html(job: Job) -> str:
    clients, overview = KafkaClients(job.config), job.overview

    async def read(columns: Sequence[str]) -> tuple[pa.Table, bool]:
        most = limits.CONSOLE_LOG_ROWS, limits.CONSOLE_LOG_BYTES
        rows = NewestRows(columns, job.omissions, expiry(job.config), *most)
        async for _ in fill(clients, {overview.name: rows}):
            pass
        return between(rows.finish(), None, job.until), rows.is_cut

    log, is_cut = await read(columns_for(overview.experiment))
    figures = figures_of(log, overview.experiment)
    if figures.heavy_users:
        figures = with_users_named(figures, (await read(("time", "user", "user_key")))[0])
    sections = await sections_of(Source(overview, log, figures, clients))
    start = to_time(pc.min(log["time"]).as_py() or 0) if is_cut else None
    return render("console/sections.html", sections=sections, rows=len(log), start=start)


def main() -> None:
    os.nice(_NICENESS)
    pa.set_cpu_count(1)
    while header := sys.stdin.buffer.read(LENGTH.size):
        job, started = (
            pickle.loads(sys.stdin.buffer.read(*LENGTH.unpack(header))),
            time.process_time(),
        )
        try:
            html = asyncio.run(sections_html(job))
        except UpperhandError as error:
            html = render("console/unread.html", cause=str(error))
        pa.default_memory_pool().release_unused()
        answer = pickle.dumps((html, time.process_time() - started))
        sys.stdout.buffer.write(LENGTH.pack(len(answer)) + answer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    with suppress(BrokenPipeError):  # The selector has gone.
        main()
