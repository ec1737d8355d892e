"""Removes deleted values from RocksDB's files, where they could otherwise stay for ever."""

import logging
import threading
from typing import Any

import rocksdict

log = logging.getLogger(__name__)


class Purge:
    """Rewrites all of a database's files, in a thread that starts at once."""

    def __init__(self, database: Any) -> None:
        self._database, self._is_cancelled = database, False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def cancel(self) -> None:
        """Call it before closing the database, which is then fit for nothing else."""
        if self._thread.is_alive():
            self._is_cancelled = True
            self._database.cancel_all_background(True)
            self._thread.join()

    def _run(self) -> None:
        options = rocksdict.CompactOptions()
        options.set_bottommost_level_compaction(
            rocksdict.BottommostLevelCompaction.force_optimized()
        )
        collecting = "enable_blob_garbage_collection"
        try:
            self._database.set_options(
                {collecting: "true", "blob_garbage_collection_age_cutoff": "1.0"}
            )
            self._database.compact_range(None, None, options)
            self._database.set_options({collecting: "false"})
        except Exception as error:  # RocksDB's errors have no class of their own
            if not self._is_cancelled:
                log.warning("could not remove deleted rows from data_dir: %s", error)
