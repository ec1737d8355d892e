"""How other commands find the servers of an `upperhand dev` that runs with their file.

It leaves a note, named for the file, and keeps it locked. A note that nobody locks is from a
process that was killed, and means nothing.
"""

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from pydantic import model_validator
from xxhash import xxh3_128_hexdigest

from upperhand.config.settings import Config
from upperhand.runtime.folders import cache_folder

# The rest of `[kafka]` says how to reach other brokers, as all of `[redis]` does another Redis.
_KEPT_KAFKA_KEYS = ("partitions", "fetch_wait", "schema_registry", "https_ca_location")

log = logging.getLogger(__name__)


class DevServers(msgspec.Struct, frozen=True):
    """What takes the place of a configuration's servers and of its `data_dir`."""

    kafka: str = "127.0.0.1:9092"
    redis: str = "redis://127.0.0.1:6379/0"
    data_dir: str | None = None
    """The defaults are for reading the rest of a file, before there are any servers."""

    def config_class(self) -> type[Config]:
        """With it, neither the file nor a variable nor a secret can name any other server."""
        servers = self

        class DevConfig(Config):
            """A configuration whose servers are those of `upperhand dev`."""

            @model_validator(mode="before")
            @classmethod
            def _use_local_servers(cls, values: dict[str, Any]) -> dict[str, Any]:
                return servers._put_into(values)

        return DevConfig

    def _put_into(self, values: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(kafka := values.get("kafka", {}), dict):
            return values  # It is refused.
        kept = {key: value for key, value in kafka.items() if key.startswith(_KEPT_KAFKA_KEYS)}
        own = {"kafka": kept | {"brokers": [self.kafka]}, "redis": {"url": self.redis}}
        if self.data_dir is None:
            return values | own
        if kept != kafka or values.get("redis"):
            log.warning("Using the servers of `upperhand dev`, and not the configured ones.")
        return values | own | {"data_dir": self.data_dir}


def find_dev_servers(config_file: Path) -> DevServers | None:
    try:
        with _note_for(config_file).open("rb") as note:
            try:
                fcntl.flock(note, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return msgspec.json.decode(note.read(), type=DevServers)
    except OSError:
        pass
    return None


@contextmanager
def announced(config_file: Path, servers: DevServers) -> Iterator[None]:
    path = _note_for(config_file)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}")
    with draft.open("wb", buffering=0) as note:
        fcntl.flock(note, fcntl.LOCK_EX)
        note.write(msgspec.json.encode(servers))
        draft.replace(path)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def _note_for(config_file: Path) -> Path:
    return cache_folder() / "dev" / xxh3_128_hexdigest(os.fsencode(os.path.realpath(config_file)))
