"""A Faust table of bytes in RocksDB, whose writes return only once the changelog has them.

Faust's own writes only log a failed send, and let the input be committed all the same.
"""

import fcntl
import itertools
import logging
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import faust
import rocksdict
from faust.stores import rocksdb
from faust.types import TP

from upperhand.runtime.clock import milliseconds
from upperhand.runtime.errors import BadInput
from upperhand.streaming.app import WholeFetchApp
from upperhand.streaming.publisher import Publisher, RecordSet
from upperhand.streaming.purge import Purge
from upperhand.streaming.reader import Reader
from upperhand.streaming.runs import Partition

# Each key is stored a second time, with no value, so that listing keys reads no values.
_LISTED, _STORED = b"k", b"v"
_CHECKED = b"\0checked"  # when the local copy last matched the changelog; never sent
_ROLL = b"\0roll"  # never has a value
_ROLL_EVERY = 3600.0
_PURGED = b"\0purged"  # when deleted values were last removed from the files; never sent
_PURGE_EVERY = 24 * 3600 * 1000
_MEGABYTE = 1 << 20


class Moved(Exception):
    """The partitions were reassigned meanwhile."""


class CacheLost(Exception):
    """The local copy is gone or wrong. A new app will restore it from the changelog."""


def _is_news(record: logging.LogRecord) -> bool:
    """Whoever catches `CacheLost` logs it in one line, so Faust's tracebacks would be noise."""
    return not (record.exc_info and isinstance(record.exc_info[1], CacheLost))


logging.getLogger("faust").addFilter(_is_news)


@contextmanager
def own_folder(parent: Path) -> Iterator[Path]:
    """The first numbered folder that no other process is using."""
    for number in itertools.count():
        folder = parent / str(number)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = (folder / "lock").open("w")
        except OSError as error:
            raise BadInput(f"data_dir: cannot write to {folder}: {error.strerror}") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield folder
            return


@contextmanager
def _caching() -> Iterator[None]:
    try:
        yield
    except CacheLost:
        raise
    except Exception as error:  # RocksDB's errors have no class of their own
        raise CacheLost(f"RocksDB failed: {error}") from error


class _Store(rocksdb.Store):
    """The local copy of the table: one RocksDB database for each partition in hand."""

    logger = logging.getLogger("faust.stores")

    @cached_property
    def _purges(self) -> dict[int, Purge]:
        return {}

    def _open_for_partition(self, partition: int) -> Any:
        """Values are large and compressed already: they go to files that compaction leaves be."""
        options = rocksdict.Options(raw_mode=True)
        options.create_if_missing(True)
        options.set_compression_type(rocksdict.DBCompressionType.none())
        options.set_write_buffer_size(16 * _MEGABYTE)
        options.set_enable_blob_files(True)
        options.set_min_blob_size(64 * 1024)
        options.set_keep_log_file_num(2)
        blocks = rocksdict.BlockBasedOptions()
        blocks.set_block_cache(rocksdict.Cache(4 * _MEGABYTE))
        options.set_block_based_table_factory(blocks)
        with _caching():
            return rocksdict.Rdict(str(self.partition_path(partition)), options)

    def change(self, partition: int, changes: Iterable[tuple[bytes | None, bytes | None]]) -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        for key, value in changes:
            if key and value is None:
                batch.delete(_LISTED + key)
                batch.delete(_STORED + key)
            elif key:
                batch.put(_LISTED + key, b"")
                batch.put(_STORED + key, value)
        with _caching():
            self._db_for_partition(partition).write(batch)

    def apply_changelog_batch(self, batch: Iterable[Any], to_key: Any, to_value: Any) -> None:
        try:
            for event in batch:
                message = event.message
                self.change(message.partition, [(message.key, message.value)])
                self.set_persisted_offset(message.tp, message.offset)
        except CacheLost as error:
            # Faust would log it, and then call the table recovered.
            self.app.fail(error)  # type: ignore[attr-defined]

    async def on_rebalance(self, assigned: set[TP], *_: Any, **__: Any) -> None:
        """A copy that nobody keeps up would hold rows past their retention, so it is deleted."""
        stored = {int(folder.stem.rpartition("-")[2]) for folder in self.path.glob("*.db")}
        for partition in (stored | self._dbs.keys()) - {tp.partition for tp in assigned}:
            self.discard(partition)

    def purge(self, partition: int) -> None:
        self._purges[partition] = Purge(self._db_for_partition(partition))

    def release(self, partition: int) -> None:
        if purge := self._purges.pop(partition, None):
            purge.cancel()
        self._dbs.pop(partition, None)  # dropping the last reference closes it, and cannot fail

    def discard(self, partition: int) -> None:
        self.release(partition)
        shutil.rmtree(self.partition_path(partition), ignore_errors=True)


class Table(faust.Table):  # type: ignore[type-arg]
    """Add it to an app before that starts. Only the app's agent may write to it."""

    app: WholeFetchApp
    data: _Store
    logger = logging.getLogger("faust.tables")

    def __init__(self, app: WholeFetchApp, topic: str, publisher: Publisher, reader: Reader):
        changelog = app.topic(
            topic, key_serializer="raw", value_serializer="raw", acks=False, allow_empty=True
        )
        super().__init__(
            app,
            name="log",
            key_type=bytes,
            value_type=bytes,
            changelog_topic=changelog,
            recovery_buffer_size=8,
        )
        self._topic, self._publisher, self._reader = topic, publisher, reader
        self._unconfirmed: dict[int, int] = {}
        self._written_at: dict[int, float] = {}
        app.tables.add(self)

    async def on_start(self) -> None:
        """Faust would also start a producer of its own, to create the changelog."""
        await self.add_runtime_dependency(self.data)

    def _new_store(self) -> _Store:
        return _Store("rocksdb://", self.app, self, table_name=self.name)

    async def on_rebalance(self, assigned: set[TP], *args: Any, **kwargs: Any) -> None:
        self._unconfirmed.clear()
        await super().on_rebalance(assigned, *args, **kwargs)
        for changelog in [Partition(*tp) for tp in assigned if tp.topic == self._topic]:
            # A copy that is older than the changelog's first record is of an earlier topic.
            at = self.read(changelog.partition, _CHECKED)
            if not (at and (await self._reader.offsets_at([changelog], int(at)))[changelog]):
                self.data.discard(changelog.partition)
                self.app.tables.recovery.revoke(TP(*changelog))  # type: ignore[attr-defined]

    @property
    def generation(self) -> int | None:
        """Changes with each assignment of partitions. None until the table has been recovered."""
        return self.app.consumer_generation_id if self.app.tables.actives_ready else None

    def holds(self, partition: int) -> bool:
        return TP(self._topic, partition) in self.app.assignor.assigned_actives()

    def keys_of(self, partition: int) -> list[bytes]:
        with _caching():
            keys = self.data._db_for_partition(partition).keys(from_key=_LISTED)
            return [key[1:] for key in itertools.takewhile(lambda k: k[:1] == _LISTED, keys)]

    def read(self, partition: int, key: bytes) -> bytes | None:
        if not self.holds(partition):
            raise Moved
        with _caching():
            value: bytes | None = self.data._db_for_partition(partition).get(_STORED + key)
        return value

    async def write(self, partition: int, changes: Mapping[bytes, bytes | None]) -> None:
        """None deletes a key. Waits for as long as Kafka is away."""
        if not changes:
            return
        generation = self.generation
        if generation is None or not self.holds(partition):
            raise Moved
        record_set = RecordSet(self._topic, list(changes.values()), list(changes), spread=partition)
        await self._publisher.publish_patiently([record_set])
        if generation != self.generation:
            raise Moved
        self.data.change(partition, changes.items())
        self._written_at[partition] = time.monotonic()
        self._unconfirmed[partition] = self._unconfirmed.get(partition, 0) + len(changes)

    async def checkpoint(self, partition: int) -> bool:
        """Notes how much of the changelog the local copy has. True if that needed catching up.

        It does after a send was repeated, or when a trainer that had lost the partition wrote.
        """
        now = time.monotonic()
        if now - self._written_at.setdefault(partition, now) > _ROLL_EVERY:
            # Kafka never compacts its newest segment, and only a write starts another.
            await self.write(partition, {_ROLL: None})
        generation, changelog = self.generation, Partition(self._topic, partition)
        end = (await self._reader.end_offsets([changelog]))[changelog]
        if generation is None or generation != self.generation:
            raise Moved
        if not self.data.path.exists():
            raise CacheLost("data_dir was deleted")
        last = self.persisted_offset(TP(*changelog))
        start = 0 if last is None else last + 1
        expected = start + self._unconfirmed.get(partition, 0)
        if end < expected:
            raise CacheLost(f"{self._topic} has lost records")
        if end > expected:
            async for _, records in self._reader.scan({changelog: start}, {changelog: end}):
                if generation != self.generation:
                    raise Moved
                self.data.change(partition, [(record.key, record.value) for record in records])
        if end > start or (end and not self.read(partition, _CHECKED)):
            self.data.set_persisted_offset(TP(*changelog), end - 1)
            self.data.change(partition, [(_CHECKED, b"%d" % milliseconds())])
        self._unconfirmed.pop(partition, None)
        if abs(milliseconds() - int(self.read(partition, _PURGED) or 0)) > _PURGE_EVERY:
            self.data.change(partition, [(_PURGED, b"%d" % milliseconds())])
            self.data.purge(partition)
        return end > expected

    def close(self) -> None:
        for partition in {*self.data._dbs, *self.data._purges}:
            self.data.release(partition)
