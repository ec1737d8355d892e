"""From segments to a log. Training, upkeep and every command read through this one class."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from upperhand.log import segments
from upperhand.log.omissions import Omissions
from upperhand.log.schema import SCHEMA
from upperhand.runtime.user_keys import NO_USER, NO_USER_NAMES, text_keys

# Stored segments may hold the key of a name such as "undefined", which means no user.
_NOBODY = text_keys(sorted(filter(None, NO_USER_NAMES)))


class LogBuilder:
    """Gives each outcome once, without expired rows, excluded periods or erased users' identity.

    Rows that entered the log before `since` have expired. An erased user's rows stay, with no user
    and no context. `types` narrows columns as they arrive, by a cast or a function, to save memory.
    """

    def __init__(
        self,
        columns: Sequence[str] | None,
        omissions: Omissions,
        since: int,
        types: Mapping[str, pa.DataType | Callable[[Any], Any]] | None = None,
        only_id: str | None = None,
    ) -> None:
        self._only_id = only_id
        self._columns = list(SCHEMA.names if columns is None else columns)
        self._omissions, self._since, self._types = omissions, since, types or {}
        self._kept = list(dict.fromkeys([*self._columns, "identity"]))
        self._erasing = bool({"user", "user_key", "context"} & set(self._kept))
        self._nameless = np.union1d(omissions.erased, _NOBODY)
        self._needed = {*self._kept, "entered"}
        self._needed |= {"user_key"} if self._erasing else set()
        self._needed |= {"time"} if omissions.periods else set()
        self._needed |= {"id"} if only_id else set()
        self._parts: list[pa.Table] = []

    def add_segment(self, value: bytes) -> None:
        self.add(segments.decode(value, list(self._needed)))

    def add(self, table: pa.Table) -> None:
        if self._only_id:
            table = table.filter(pc.equal(table["id"], self._only_id))
            if not len(table) and self._parts:
                return
        wanted = table["entered"].to_numpy() >= self._since
        if self._omissions.periods:
            wanted &= self._omissions.admits(table["time"].to_numpy())
        if self._erasing:
            table = without_users(table, self._nameless)
        table = table.select(self._kept)
        for name, narrow in self._types.items():
            column = table[name]
            table = _with(table, name, narrow(column) if callable(narrow) else column.cast(narrow))
        self._parts.append(table if wanted.all() else table.filter(wanted))

    def take(self) -> pa.Table:
        """What was added since the last call, with its repeats and its `identity`."""
        return pa.concat_tables(self._take_parts())

    def finish(self) -> pa.Table:
        """Of an outcome's repeats, the one that was added first is kept."""
        parts, repeats = self._take_parts(), Repeats()
        for part in parts:
            repeats.note(part)
        repeats.find()
        first_sightings = repeats.filter()
        for index, part in enumerate(parts):
            parts[index] = first_sightings(part).select(self._columns)
        return pa.concat_tables(parts).unify_dictionaries()

    def _take_parts(self) -> list[pa.Table]:
        if not self._parts:
            self.add(SCHEMA.empty_table())
        parts, self._parts = self._parts, []
        return parts


class Repeats:
    """Finds the outcomes that a log has more than once, from 8 bytes of each row."""

    def __init__(self) -> None:
        self._identities = bytearray()
        self._repeated: NDArray[np.uint64] = np.empty(0, np.uint64)
        self.distinct = 0

    def note(self, part: pa.Table) -> None:
        self._identities += part["identity"].to_numpy().tobytes()

    def find(self) -> None:
        """Call it once every part is noted."""
        ordered, self._identities = np.frombuffer(self._identities, np.uint64), bytearray()
        ordered.sort()
        self._repeated = ordered[1:][ordered[1:] == ordered[:-1]]
        self.distinct = len(ordered) - len(self._repeated)

    def filter(self) -> Callable[[pa.Table], pa.Table]:
        """For one reading of the parts. It drops the rows whose outcome it has let through."""
        seen = np.zeros(len(self._repeated), bool)
        return lambda part: _first_sightings(part, self._repeated, seen) if len(seen) else part


def _places(values: NDArray[np.uint64], ascending: NDArray[np.uint64]) -> tuple[Any, Any]:
    """Which values are in `ascending`, and where."""
    places = ascending.searchsorted(values)
    found = np.flatnonzero(ascending.take(places, mode="clip") == values)
    return found, places[found]


def _first_sightings(part: pa.Table, repeated: NDArray[np.uint64], seen: Any) -> pa.Table:
    rows, places = _places(part["identity"].to_numpy(), repeated)
    if not len(rows):
        return part
    distinct, first = np.unique(places, return_index=True)
    wanted = np.ones(len(part), bool)
    wanted[rows] = False
    wanted[rows[first]] = ~seen[distinct]
    seen[distinct] = True
    return part.filter(wanted)


def without_users(table: pa.Table, erased: NDArray[np.uint64]) -> pa.Table:
    """These users' rows lose their user and context. Returns `table` itself if it has none."""
    if not len(erased):
        return table
    keys = table["user_key"].to_numpy()
    rows, _ = _places(keys, erased)
    if not len(rows):
        return table
    gone = np.zeros(len(table), bool)
    gone[rows] = True
    table = _with(table, "user_key", pa.array(np.where(gone, np.uint64(NO_USER), keys)))
    for name in {"user", "context"}.intersection(table.column_names):
        table = _with(table, name, table[name].take(pa.array(np.arange(len(table)), mask=gone)))
    return table


def _with(table: pa.Table, name: str, column: Any) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, column)
