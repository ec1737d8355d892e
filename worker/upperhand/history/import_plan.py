"""Decides which of a file's rows an import adds, before anything is written."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from upperhand.evaluation.arrays import array
from upperhand.evaluation.clusters import Flags
from upperhand.files.query import AS_WRITTEN
from upperhand.history import repeats, row_ids
from upperhand.history.file_log import FileLog
from upperhand.history.row_ids import Keys
from upperhand.log.schema import identities
from upperhand.runtime.spool import Spool
from upperhand.runtime.user_keys import position_term

LOG_COLUMNS = ("identity", "arm", "reward", "time", "imported", "unprompted", "position")
_ROWS_AT_ONCE = 8192  # few enough to stay in the processor's cache
_HOUR_MS = 3_600_000
_MOST_LOOKALIKES = 0.01


@dataclass
class ImportPlan:
    """What one pass over a file keeps of each row, about 40 bytes, to compare it with the log."""

    source: FileLog
    batches: Spool
    """All that was read, so that the file is parsed only once."""
    rows: pa.Table
    """`arm`, `reward`, `time`, `unprompted`, and whether it came `with_id`, and any `position`."""
    parts: list[slice]
    identity: Keys
    """Less its position. Until `name_rows`, it is a digest of the content of a row with no id."""
    anonymous: bool
    """Whether no row has an id or a user."""
    generated: Keys = field(init=False)
    """The keys behind the ids of the rows that have none."""
    _content: Keys | None = None

    @classmethod
    def of(cls, source: FileLog, batches: Spool, advance: Callable[[int], None]) -> "ImportPlan":
        tables, keys, sizes, anonymous = [], [], Counter[int](), True
        for part, rows in source.batches(as_written=True):
            count, time, names = len(rows), array(rows["time"]), rows.column_names
            ids = rows["id"] if "id" in names else pa.chunked_array([pa.nulls(count)])
            with_id = array(ids.is_valid())
            key = identities(ids.to_pylist(), time) if with_id.any() else np.uint64(0)
            # A row keeps its id even if a later release reads its arm or its user in another way.
            arms, users = rows["arm_as_written"], rows["user_as_written"]
            if not with_id.all():
                shown = row_ids.of_arm_and_reward(row_ids.keys_of(arms), array(rows["reward"]))
                key = np.where(with_id, key, row_ids.mix(shown, row_ids.keys_of(users), time))
            keys.append(key)
            anonymous &= not with_id.any() and users.null_count == count
            unprompted = rows["unprompted"] if "unprompted" in names else np.zeros(count, bool)
            kept = {"arm": rows["arm"].dictionary_encode(), "reward": rows["reward"], "time": time}
            if "position" in names:
                kept["position"] = rows["position"]
            tables.append(pa.table(kept | {"unprompted": unprompted, "with_id": with_id}))
            batches.append(rows.drop_columns(list(AS_WRITTEN)))
            sizes[part] += count
            advance(count)
        source.file.check_unchanged()
        parts = [slice(*ends) for ends in pairwise(accumulate(sizes.values(), initial=0))]
        table = pa.concat_tables(tables).unify_dictionaries()
        return cls(source, batches, table, parts, np.concatenate(keys), anonymous)

    def name_rows(self, earlier: Mapping[int, int]) -> dict[int, int]:
        """Gives each row its identity.

        Rows that their content cannot tell apart are known by their place in their part. Each such
        part's digest and length are returned, and `earlier` holds those of earlier imports.
        """
        without, digests = ~array(self.rows["with_id"]), {}
        self.generated = np.zeros(len(self.rows), np.uint64)
        if self.anonymous and self._has_lookalikes():
            self._content = self.identity.copy()
            for part in self.parts:
                digests[row_ids.digest(self.identity[part])] = part.stop - part.start
            known = {**earlier, **digests}
            for part in self.parts:
                self.generated[part] = row_ids.by_place(self.identity[part], known)
            if len(self.parts) > 1:
                self.generated = row_ids.without_copies(self.generated)
        else:
            self.generated[without] = row_ids.by_content(self.identity[without])
        self.identity[without] = _identities(self.generated[without], self._times[without])
        return digests

    def new_rows(self, log: pa.Table) -> Flags:
        """The rows to add to a log, which has the `LOG_COLUMNS`."""
        placed = self.identity + self._position_terms
        new = repeats.new_rows(self.source.file, self.rows, placed, log)
        if "position" in self.rows.column_names:
            # The file may have been imported without its positions, before there were slates.
            new &= ~np.isin(self.identity, array(log["identity"]))
        if not (self.anonymous and new.any() and self._times.any()):
            return new
        logged = array(log["identity"])
        others = log.filter(array(log["imported"]) & ~np.isin(logged, placed))
        if not len(others):
            return new
        alike = np.zeros(len(new), bool)
        alike[new], overlaps = repeats.alike_in_log(self.rows.filter(new), others)
        if overlaps:
            return new & ~alike
        # A log may also know a part's rows by their content. It then has every one of them.
        for part in self.parts:
            if self._content is not None and alike[part][new[part]].all():
                known = _identities(row_ids.by_content(self._content[part]), self._times[part])
                new[part] &= not np.isin(known + self._position_terms[part], logged).all()
        return new

    @cached_property
    def _times(self) -> NDArray[np.int64]:
        return array(self.rows["time"])

    @cached_property
    def _position_terms(self) -> Keys:
        if "position" not in self.rows.column_names:
            return np.broadcast_to(np.uint64(0), len(self.rows))
        return position_term(array(self.rows["position"].fill_null(0)))

    def _has_lookalikes(self) -> bool:
        """Whether the times are too coarse to tell one pull from another."""
        if not (self._times % _HOUR_MS).any():
            return True
        ordered = np.sort(self.identity)
        return int((ordered[1:] == ordered[:-1]).sum()) > _MOST_LOOKALIKES * len(ordered)


def _identities(generated: Keys, times: NDArray[np.int64]) -> Keys:
    found = np.empty_like(generated)
    for start in range(0, len(found), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        found[rows] = identities(row_ids.as_ids(generated[rows]).to_pylist(), times[rows])
    return found
