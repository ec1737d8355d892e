"""Sums the selections and outcomes from before the cuts, each once, spilling to disk if it must."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import duckdb
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from upperhand.config import Config
from upperhand.inputs.checks import DECODING_ERRORS
from upperhand.log.builder import LogBuilder
from upperhand.log.omissions import Omissions
from upperhand.log.reading import expiry, fill
from upperhand.log.schema import identities
from upperhand.messages import to_milliseconds
from upperhand.policies import Counter
from upperhand.runtime.errors import BadInput
from upperhand.selector.restoring import decode_selections
from upperhand.store.catalog import register_arms
from upperhand.store.mirror import Mirror
from upperhand.store.records import ARMS, Tally
from upperhand.streaming.clients import KafkaClients
from upperhand.streaming.reader import Reader
from upperhand.streaming.runs import Record

_MEMORY = "300MB"
_COLUMNS = ("identity", "arm", "time", "reward", "policy", "affinity", "imported", "unprompted")
_TABLES = """
    CREATE TABLE selections (experiment INT, arm TEXT, identity UBIGINT);
    CREATE TABLE outcomes (
        sign TINYINT, experiment INT, arm TEXT, identity UBIGINT, reward DOUBLE, as_selected BOOL,
        exposure DOUBLE, imported BOOL, unprompted BOOL
    )"""
_PULL = "NOT imported AND NOT unprompted"
_IMPORTED = "imported AND NOT unprompted AND reward IS NOT NULL"
_SUMS = {
    Counter.SHOWN: ("1", f"{_PULL} AND as_selected"),
    Counter.PULLS: ("1", _PULL),
    Counter.OBSERVED: ("1", f"{_PULL} AND reward IS NOT NULL"),
    Counter.EXPOSURE: ("exposure", f"{_PULL} AND reward IS NOT NULL"),
    Counter.REWARD_SUM: ("reward", _PULL),
    Counter.REWARD_SQUARES: ("reward * reward", _PULL),
    Counter.IMPORTED_PULLS: ("1", _IMPORTED),
    Counter.IMPORTED_REWARD_SUM: ("reward", _IMPORTED),
    Counter.IMPORTED_REWARD_SQUARES: ("reward * reward", _IMPORTED),
}
_ADDITIONS_A_CALL = 5000


class _Brief(msgspec.Struct, gc=False):
    """Times stay text, which Arrow converts many times faster than `datetime` objects."""

    experiment: str
    id: str
    arm: str | None
    time: str
    reason: str | None = None


_decode_brief = msgspec.json.Decoder(_Brief).decode


def _selections(records: list[Record]) -> pa.Table:
    """Those that opened a decision."""
    found: list[Any]
    try:
        found = [s for r in records if (s := _decode_brief(r.value or b"")).arm and not s.reason]
        texts = pa.array([s.time for s in found], pa.string())
        times = texts.cast(pa.timestamp("us", "UTC")).cast(pa.int64()).to_numpy() // 1000
    except DECODING_ERRORS:
        found = decode_selections(records)
        times = np.array([to_milliseconds(s.time) for s in found], np.int64)
    return pa.table(
        {
            "experiment": pa.array([s.experiment for s in found], pa.string()),
            "arm": pa.array([s.arm for s in found], pa.string()),
            "identity": identities([s.id for s in found], times),
            "time": times,
        }
    )


class History:
    def __init__(self, config: Config, mirror: Mirror, omissions: Omissions, database: Any) -> None:
        self._config, self._mirror, self._omissions = config, mirror, omissions
        self._database = database
        database.execute(_TABLES)

    @classmethod
    @contextmanager
    def open(cls, config: Config, mirror: Mirror, omissions: Omissions) -> Iterator[Self]:
        # A fixed name, so that the next rebuild clears what a killed one leaves.
        scratch = config.data_dir / f"{config.prefix}.rebuild"
        shutil.rmtree(scratch, ignore_errors=True)
        settings: Any = {"memory_limit": _MEMORY, "threads": 1, "preserve_insertion_order": False}
        try:
            scratch.mkdir(parents=True, exist_ok=True)
            with duckdb.connect(scratch / "history.db", config=settings) as database:
                yield cls(config, mirror, omissions, database)
        except (PermissionError, NotADirectoryError, duckdb.IOException) as error:
            raise BadInput(f"data_dir: cannot write to {scratch}: {error}") from None
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    async def read_selections(
        self, reader: Reader, before: Mapping[str, int], advance: Callable[[int], None]
    ) -> None:
        names = pa.array(list(before), pa.string())
        numbers = np.array([self._mirror.rosters[name].number for name in before], np.int32)
        limits, since = np.array(list(before.values()), np.int64), expiry(self._config)
        async for _, records in reader.scan_topic(self._config.topics.selections, since):
            advance(len(records))
            table = _selections(records)
            table = table.filter(pc.is_in(table["experiment"], names))
            place, time = (
                pc.index_in(table["experiment"], names).to_numpy(),
                table["time"].to_numpy(),
            )
            wanted = time < limits[place]
            for start, end in self._omissions.periods:
                wanted &= (time < start) | (time >= end)
            columns = {
                "experiment": numbers[place],
                "arm": table["arm"],
                "identity": table["identity"],
            }
            self._database.from_arrow(pa.table(columns).filter(wanted)).insert_into("selections")

    async def read_log(self, before: Mapping[str, int], advance: Callable[[int], None]) -> None:
        logs = {
            name: LogBuilder(_COLUMNS, self._omissions, expiry(self._config)) for name in before
        }
        async for name in fill(KafkaClients(self._config), logs):
            part = logs[name].finish()
            self._add(1, name, part, f"imported OR time < {before[name]}")
            advance(len(part))

    def take_back(self, experiment: str, outcomes: pa.Table) -> None:
        """For pulls that the ledger has counted, and that are the log's to count."""
        self._add(-1, experiment, outcomes.select(_COLUMNS), "true")

    def _add(self, sign: int, experiment: str, outcomes: pa.Table, condition: str) -> None:
        self._database.from_arrow(outcomes).filter(condition).project(
            f"{sign}, {self._mirror.rosters[experiment].number}, arm, identity, reward, "
            "policy IS NOT NULL, coalesce(affinity, 1), imported, unprompted"
        ).insert_into("outcomes")

    async def add_to_ledger(self) -> None:
        sums = [f"sum(sign * {value}) FILTER ({rows})" for value, rows in _SUMS.values()]
        sums.append("sum(sign) FILTER (NOT imported)")
        selections, outcomes = self._sum("selections", ["count(*)"]), self._sum("outcomes", sums)
        arms: dict[int, list[str]] = {}
        for experiment, arm in sorted({*selections, *outcomes}):
            arms.setdefault(experiment, []).append(arm)
        for experiment, names in arms.items():
            await register_arms(self._mirror.store, experiment, names)
        await self._mirror.refresh()

        additions: list[tuple[int, int, float]] = []
        for (experiment, _), row in outcomes.items():
            additions.append((experiment * ARMS, Tally.OUTCOMES, float(row[-1])))
        for totals, counters in (selections, [Counter.SELECTIONS]), (outcomes, list(_SUMS)):
            for (experiment, arm), row in totals.items():
                if number := self._mirror.numbered[experiment].numbers.get(arm):
                    amounts = zip(counters, row.tolist(), strict=False)
                    additions += [(experiment * ARMS + number, c, x) for c, x in amounts if x]
        for first in range(0, len(additions), _ADDITIONS_A_CALL):
            some = additions[first : first + _ADDITIONS_A_CALL]
            await self._mirror.add_once(f"history {first}", some)

    def _sum(self, table: str, sums: list[str]) -> dict[tuple[int, str], Any]:
        """For each experiment and arm. Of an outcome's repeats, the log keeps the first."""
        key = "sign, experiment, identity" if table == "outcomes" else "experiment, identity"
        query = f"""
            SELECT experiment, arm, {", ".join(f"coalesce({each}, 0)::DOUBLE" for each in sums)}
            FROM {table} WHERE rowid IN (SELECT min(rowid) FROM {table} GROUP BY {key})
            GROUP BY ALL"""
        rows = self._database.execute(query).fetchall()
        return {(experiment, arm): np.array(row) for experiment, arm, *row in rows}
