"""A server in a child process, with a folder of its own. It does not outlive its owner."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from upperhand.runtime.errors import UpperhandError

HOST = "127.0.0.1"
PORTS = range(22_000, 32_000)
START_SECONDS = 180
STOP_SECONDS = 60

_given_out: set[int] = set()


def is_taken(port: int) -> bool:
    """Whether a server could not listen there. One that has just stopped does not count."""
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return True
    return False


def free_port(preferred: int = 0) -> int:
    """Below the ports of outgoing connections, one of which could take a stopped server's."""
    if preferred in PORTS and preferred not in _given_out and not is_taken(preferred):
        _given_out.add(preferred)
        return preferred
    while True:
        port = random.SystemRandom().choice(PORTS)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind((HOST, port))
            if port not in _given_out:
                _given_out.add(port)
                return port


class Server(ABC):
    """Entering blocks until the server is ready. Leaving kills it and deletes its data.

    In between, `stop` or `kill` and then `start` bring it back on the same port and data.
    """

    name: str
    ready_line: str
    folder: Path
    lasting_folder: Path | None = None
    """If this is set before entering, the data are kept there, and leaving stops it cleanly."""

    def __init__(self, port: int | None = None) -> None:
        self.port = port or free_port()
        self.address = f"{HOST}:{self.port}"
        self._process: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    @abstractmethod
    def command(self) -> Sequence[str | Path]:
        """Writes the configuration into `folder`, and says what to run there."""

    def is_ready(self) -> bool:
        return self.ready_line in self.log()

    def __enter__(self) -> Self:
        prefix = f"upperhand-{type(self).__name__.lower()}-"
        self.folder = self.lasting_folder or Path(tempfile.mkdtemp(prefix=prefix))
        self.folder.mkdir(exist_ok=True)
        (self.folder / "log").write_bytes(b"")
        to_delete = [] if self.lasting_folder else [self.folder]
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("watchdog.py"), *to_delete],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            if self.lasting_folder:
                self.stop()
        finally:
            self.kill()
            self._watchdog.communicate()

    @property
    def pid(self) -> int:
        if self._process is None:
            raise UpperhandError(f"{self.name} is stopped")
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def log(self) -> str:
        """What the server has printed since it last started."""
        return (self.folder / "log").read_bytes()[self._log_start :].decode(errors="replace")

    def last_words(self) -> str:
        return " | ".join(self.log().strip().splitlines()[-5:])

    def start(self) -> None:
        if self.running:
            return
        command = self.command()
        with (self.folder / "log").open("ab") as log:
            self._log_start = log.tell()
            # In a session of its own, Ctrl-C reaches only the owner, which stops servers in order.
            self._process = subprocess.Popen(
                command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._watch(self.pid)
        deadline = time.monotonic() + START_SECONDS
        while not self.is_ready():
            if not self.running or time.monotonic() > deadline:
                self.kill()
                raise UpperhandError(f"{self.name} did not start: {self.last_words()}")
            time.sleep(0.05)

    def stop(self) -> None:
        """Shuts down cleanly, and waits."""
        if self._process is not None:
            self._process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(STOP_SECONDS)
        self.kill()

    def kill(self) -> None:
        """Ends the server and its children as a crash would."""
        if self._process is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._process = None
            self._watch(0)

    def _watch(self, pid: int) -> None:
        assert self._watchdog.stdin is not None
        self._watchdog.stdin.write(b"%d\n" % pid)
