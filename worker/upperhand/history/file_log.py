"""A file's rows as a log would hold them. `import`, `fit` and `evaluate` all read through this."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from upperhand.config import Experiment
from upperhand.context.packing import pack
from upperhand.evaluation.arrays import array
from upperhand.files import Allowed, RowFile, open_rows
from upperhand.files.contexts import is_context, read_contexts
from upperhand.files.headers import METRIC_PREFIX, context_key_of, label, metric_field, metric_of
from upperhand.files.reader import BAD_ROWS_SHOWN
from upperhand.history.repeats import new_rows
from upperhand.log.schema import identities
from upperhand.runtime import limits
from upperhand.runtime.errors import BadInput
from upperhand.runtime.user_keys import position_term

NO_TIME = 0
_COLUMNS_NAMED = 12


@dataclass
class FileLog:
    """An open file, with the rules by which its rows become outcomes."""

    file: RowFile
    mapping: Mapping[str, str]
    ratings: bool
    """An empty rating was never given. An empty click or amount is 0, as after a left join."""
    cap: float
    metric_caps: Mapping[str, float]
    """By the metric's field."""
    reads_metrics: bool
    context_keys: Collection[str] | bool | None = None
    """The experiment's setting, or None for a command that reads no context."""
    empty: int = 0
    capped: int = 0
    """These two count the rewards that the last reading found empty, and over the cap."""

    def batches(self, as_written: bool = False) -> Iterator[tuple[int, pa.Table]]:
        """Each part's number and its batches, which always have a `time` in milliseconds."""
        self.empty = self.capped = start = bad_count = 0
        bad: dict[int, str] = {}
        for part, batch in self.file.batches(as_written):
            columns = dict(zip(batch.column_names, batch.columns, strict=True))
            time = columns.get("time", pa.nulls(len(batch), pa.int64()))
            columns["time"] = pc.divide(time.fill_null(NO_TIME), 1000)
            reward = columns["reward"] if self.ratings else columns["reward"].fill_null(0)
            over = pc.greater(reward, self.cap)
            self.empty += columns["reward"].null_count
            self.capped += over.true_count
            columns["reward"] = pc.if_else(over, self.cap, reward)
            for field in self.metric_caps.keys() & set(columns):
                values = columns[field].fill_null(0)
                columns[field] = pc.min_element_wise(values, self.metric_caps[field])
            for flag in {"holdout", "unprompted", "sticky"} & set(columns):
                columns[flag] = columns[flag].fill_null(False)
            if cells := {field: columns.pop(field) for field in filter(is_context, list(columns))}:
                contexts, faults = read_contexts(cells, self.context_keys or False)
                columns["context"] = pa.array([own and pack(own) for own in contexts], pa.binary())
                shown = islice(faults.items(), BAD_ROWS_SHOWN - len(bad))
                bad |= {start + row: why for row, why in shown}
                bad_count += len(faults)
            start += len(batch)
            yield part, pa.table(columns)
        if bad:
            advice = "A context is a flat object. To leave its column out, add --map context="
            raise self.file.refuse(bad, bad_count, advice)

    def read(self) -> tuple[pa.Table, int]:
        """The rows that an import into an empty log would add, less `id`, and how many repeat."""
        tables, keys, start = [], [], 0
        for _, rows in self.batches():
            if "id" in rows.column_names:
                # Within one file, only an id makes a row the repeat of another.
                places = np.arange(start, start := start + len(rows), dtype=np.uint64)
                found = identities(rows["id"].to_pylist(), array(rows["time"]))
                keys.append(np.where(array(rows["id"].is_valid()), found, places))
                rows = rows.drop_columns("id")
                if "position" in rows.column_names:
                    keys[-1] += position_term(array(rows["position"].fill_null(0)))
                    rows = rows.append_column("identity", pa.array(keys[-1]))
            arms = rows["arm"].dictionary_encode()
            tables.append(rows.drop_columns("arm").append_column("arm", arms))
        table = pa.concat_tables(tables).unify_dictionaries()
        if not keys or (new := new_rows(self.file, table, np.concatenate(keys))).all():
            return table, 0
        return table.filter(new), int((~new).sum())

    def notes(self) -> list[str]:
        """What the last reading did that its user may not expect, as sentences."""
        notes = []
        absent = [f for f in ("time", "user") if f not in [*self.file.fields, *self.mapping]]
        if absent and (unread := self.file.unread_columns):
            names = ", ".join(repr(name[:40]) for name in unread[:_COLUMNS_NAMED])
            notes.append(
                f"No column was read as {' or '.join(absent)}. If one of these holds it, add "
                f"--map {absent[0]}=COLUMN: {names}{', ...' * (len(unread) > _COLUMNS_NAMED)}"
            )
        unknown = [name for name in self.file.unread_columns if name.startswith(METRIC_PREFIX)]
        if unknown and self.reads_metrics:
            notes.append(f"{unknown[0][:60]!r} was not read: the experiment has no such metric.")
        if "position" not in self.mapping and (
            unread := [name for name in self.file.unread_columns if name.lower() == "position"]
        ):
            notes.append(
                f"{unread[0]!r} was not read. If it is a place in a slate, set the experiment's "
                f"slate, or where there is no experiment add --map position={unread[0]}."
            )
        unread = [name for name in self.file.unread_columns if name.split(".")[0] == "context"]
        if unread and self.context_keys is False:
            notes.append(f"{unread[0][:60]!r} was not read: the experiment does not set context.")
        if self.file.skipped:
            notes.append(f"{self.file.skipped:,} lines are no decision that was shown.")
        if self.empty and not self.ratings:
            notes.append(f"{self.empty:,} empty rewards count as 0.")
        if self.capped:
            notes.append(f"{self.capped:,} amounts were over max, and count as max.")
        return notes


@contextmanager
def open_log(
    path: Path,
    mapping: Mapping[str, str],
    experiment: Experiment | None = None,
    *,
    required: Sequence[str] = (),
    optional: Sequence[str] = (),
    arms: Sequence[str] = (),
    metrics: bool = False,
    context: bool = False,
) -> Iterator[FileLog]:
    """`required` and `optional` are the fields to read beyond those that every command does.

    `arms` are names that are known beyond the experiment's. `metrics` and `context` read those too.
    """
    allowed, cap = Allowed(arms=arms), float(limits.REWARD)
    if experiment:
        cap, ratings = experiment.high, experiment.reward_type == "rating"
        known = [*arms, *(arm.name for arm in experiment.arms or ())]
        high = cap if ratings else limits.REWARD
        allowed = Allowed(experiment.low, high, experiment.reward_type == "click", known)
    named = experiment.metrics if experiment and metrics else {}
    own = {metric_field(name): metric for name, metric in named.items()}
    for field in mapping:
        if metrics and metric_of(field) is not None and field not in own:
            raise BadInput(f"--map {label(field)}: the experiment has no such metric")
    clicks = [field for field, metric in own.items() if metric.reward_type == "click"]
    allowed = replace(allowed, click_metrics=clicks)
    required = ["arm", "reward", *required]
    optional = list(dict.fromkeys([*optional, "user", "time", "id", "position", *own]))
    if experiment and not experiment.slate and mapping.get("position"):
        raise BadInput("--map position: the experiment has no slate")
    # A column of that name may be anything in a file that is not known to hold slates.
    unasked = () if experiment and experiment.slate else ("position",)
    keys = (experiment.context if experiment else True) if context else None
    for field in filter(is_context, mapping) if context else ():
        key = context_key_of(field)
        if mapping[field] and not (keys is True or (keys and key in (None, *keys))):
            raise BadInput(f"--map {label(field)}: the experiment's context does not include it")
    with open_rows(
        path,
        mapping,
        required=required,
        optional=optional,
        allowed=allowed,
        unasked=unasked,
        context=keys or False,
    ) as file:
        ratings = ratings if experiment else file.holds_ratings
        caps = {field: metric.high for field, metric in own.items()}
        yield FileLog(file, mapping, ratings, cap, caps, metrics, keys)
