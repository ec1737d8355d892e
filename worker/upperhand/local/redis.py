"""One Redis, Valkey or Sentinel."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from upperhand.local.fetch import program
from upperhand.local.server import HOST, Server


class Redis(Server):
    """`settings` are lines of redis.conf.

    By default nothing is saved unless a client sends SAVE, and `snapshot` is loaded on `start`.
    """

    name = "Redis"

    def __init__(
        self,
        settings: Mapping[str, object] | None = None,
        *,
        port: int | None = None,
        executable: str = "redis-server",
        sentinel: bool = False,
    ) -> None:
        super().__init__(port)
        self.url = f"redis://{self.address}/0"
        self.ready_line = "+monitor" if sentinel else "Ready to accept connections"
        defaults = {} if sentinel else {"save": '""'}
        self.settings = {"bind": HOST, "port": self.port, **defaults, **(settings or {})}
        self._executable = executable
        self._mode = ["--sentinel"] if sentinel else []

    @property
    def snapshot(self) -> Path:
        return self.folder / "dump.rdb"

    def command(self) -> Sequence[str | Path]:
        file = self.folder / "redis.conf"
        file.write_text("".join(f"{key} {value}\n" for key, value in self.settings.items()))
        return [program(self._executable), file, *self._mode]
