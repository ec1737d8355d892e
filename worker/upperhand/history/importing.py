"""Adds a file's history to an experiment's log and statistics.

The log decides what is new, and the imported totals are set from it rather than added to. An
import can therefore be killed at any point and run again.
"""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from upperhand.config import Experiment
from upperhand.control import records
from upperhand.control.follower import ControlFollower, read_control
from upperhand.control.seeding import read_experiment
from upperhand.control.writer import write_control
from upperhand.evaluation.arrays import imported_totals
from upperhand.evaluation.clusters import Flags
from upperhand.files import EVERY_FIELD, RowFile
from upperhand.files.headers import label
from upperhand.history import row_ids
from upperhand.history.encoding import encode_outcomes
from upperhand.history.file_log import open_log
from upperhand.history.import_plan import LOG_COLUMNS, ImportPlan
from upperhand.ledger.counters.imports import next_turn, set_imported
from upperhand.ledger.counters.mirror import Mirror
from upperhand.ledger.counters.roster import Roster
from upperhand.log import read_log, read_omissions
from upperhand.recovery.startup import open_for_command
from upperhand.runtime import limits
from upperhand.runtime.errors import BadInput
from upperhand.runtime.spool import Spool
from upperhand.store.connection import Store
from upperhand.streaming.clients import KafkaClients
from upperhand.streaming.publisher import RecordSet

Progress = Callable[[str, int | None], Callable[[int], None]]
"""Starts a step, given its name and its number of rows if known; returns what advances it."""


@dataclass(frozen=True)
class Imported:
    """What an import did with a file's rows."""

    rows: int
    added: int
    repeats: int
    """Rows that the log already had."""
    excluded: int
    """Rows of a period that a rebuild has left out."""
    fields: list[str]
    capped: int
    """Amounts that were over `max`."""
    erased: int
    """Rows that were added without their user."""
    arms_out_of_play: list[str]
    notes: list[str]


async def import_file(
    clients: KafkaClients,
    name: str,
    path: Path,
    mapping: Mapping[str, str],
    progress: Progress = lambda step, rows: lambda done: None,
) -> Imported:
    experiment = await read_experiment(clients, name, to_change=True)
    with (
        open_log(
            path, mapping, experiment, optional=EVERY_FIELD, metrics=True, context=True
        ) as source,
        Spool() as spool,
    ):
        file, found = source.file, ImportPlan.of(source, spool, progress("Checking", None))
        async with Store(clients.config) as store:
            mirror = await open_for_command(clients, store)
            with store.reaching():
                return await _add(clients, name, experiment, file, found, mirror, progress)


async def _add(
    clients: KafkaClients,
    name: str,
    experiment: Experiment,
    file: RowFile,
    found: ImportPlan,
    mirror: Mirror,
    progress: Progress,
) -> Imported:
    progress("Comparing with the log", None)
    out_of_play = _arms_out_of_play(file, found, experiment, mirror.rosters[name])
    files = (await read_control(clients)).all_of(records.ImportedFile)
    earlier = {known.digest: known.rows for known in files if known.experiment == name}
    digests = await asyncio.to_thread(found.name_rows, earlier)
    turn = await next_turn(mirror, name)
    log = await read_log(clients, name, LOG_COLUMNS)
    new = await asyncio.to_thread(found.new_rows, log)
    admitted = (await read_omissions(clients)).admits(found.rows["time"].to_numpy())
    new &= admitted
    totals = imported_totals(log.filter(log["imported"]), rows_added := found.rows.filter(new))
    new_totals = imported_totals(rows_added)
    del log, rows_added

    erased = 0
    if new.any():
        for digest, rows in digests.items():
            await write_control(clients, records.ImportedFile(name, digest, rows))
        erased = await _publish(clients, name, found, new, progress("Importing", len(new)))
    while not await set_imported(mirror, name, turn, totals, new_totals):
        # Another import ended meanwhile, and the log now has the rows of both.
        turn = await next_turn(mirror, name)
        log = await read_log(clients, name, LOG_COLUMNS)
        totals, new_totals = imported_totals(log.filter(log["imported"])), {}
    # By this a selector can tell whether Redis has lost the totals since.
    await write_control(clients, records.Imported(name, count=turn + 1))
    added, excluded, fields = int(new.sum()), int((~admitted).sum()), list(map(label, file.fields))
    repeats = len(new) - added - excluded
    capped, notes = found.source.capped, found.source.notes()
    return Imported(len(new), added, repeats, excluded, fields, capped, erased, out_of_play, notes)


def _arms_out_of_play(
    file: RowFile, found: ImportPlan, experiment: Experiment, roster: Roster
) -> list[str]:
    arms = found.rows["arm"].chunk(0).dictionary.to_pylist()
    if len({*arms, *roster.arms}) > limits.ARMS_IN_EXPERIMENT:
        raise BadInput(
            f"{file.path}: its {len(arms):,} arms would take the experiment past the limit of "
            f"{limits.ARMS_IN_EXPERIMENT:,}; is the right column read as arm?"
        )
    if experiment.arms is None:
        return []
    known = {arm.name for arm in experiment.arms} | {roster.arms[n - 1] for n in roster.states}
    if known.isdisjoint(arms):
        raise BadInput(
            f"{file.path}: none of its arms, such as {arms[0]!r}, is among the experiment's, such "
            f"as {experiment.arms[0].name!r}"
        )
    return sorted(set(arms) - known)


async def _publish(
    clients: KafkaClients,
    name: str,
    found: ImportPlan,
    new: Flags,
    advance: Callable[[int], None],
) -> int:
    """Returns how many rows were an erased user's."""
    start = erased = 0
    async with clients.publisher("zstd") as publisher, ControlFollower(clients) as follower:
        for batch in map(found.batches.read, range(len(found.batches))):
            columns = dict(zip(batch.column_names, batch.columns, strict=True))
            rows = slice(start, start := start + len(batch))
            if new[rows].any():
                made = row_ids.as_ids(found.generated[rows])
                columns["id"] = pc.coalesce(columns["id"], made) if "id" in columns else made
                await follower.catch_up()  # a user may be erased during a long import
                if len(erased_keys := follower.state.erased) and "user" in columns:
                    gone = np.isin(row_ids.keys_of(columns["user"]), erased_keys) & new[rows]
                    for field in {"user", "context"}.intersection(columns):
                        columns[field] = pc.if_else(gone, None, columns[field])
                    erased += int(gone.sum())
                values = encode_outcomes(name, pa.table(columns).filter(new[rows]))
                await publisher.publish(
                    [RecordSet.keyed(clients.config.topics.outcomes, name.encode(), values)]
                )
            advance(rows.stop - rows.start)
    return erased
