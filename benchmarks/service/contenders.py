"""Starts each contender on a service's topics and Redis, and yields the ids of its processes."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from tests.support import service as support
from tests.support.releases import EarlierRelease
from upperhand import local

HERE = Path(__file__).parent
UV = os.environ.get("UV") or shutil.which("uv") or "uv"


class Peer(local.Server):
    """A script of peers/, which is told its settings as JSON."""

    ready_line = "peer is ready"

    def __init__(self, name, service=None, own_environment=False, **settings):
        super().__init__()
        self.name, self._own_environment = name, own_environment
        self._settings = {"port": self.port, **settings}
        if service:
            self._settings |= service.settings | {"broker": service.broker}

    def command(self):
        script, python = HERE / "peers" / f"{self.name}.py", sys.executable
        if self._own_environment:
            subprocess.run([UV, "sync", "--quiet", "--script", script], check=True)
            found = subprocess.check_output([UV, "python", "find", "--script", script], text=True)
            python = found.strip()
        return [python, script, json.dumps(self._settings)]


def peer(name, **options):
    @contextmanager
    def start(service):
        with Peer(name, service, **options) as process:
            try:
                yield [process.pid]
            except Exception:
                print(process.log()[-3000:], file=sys.stderr)
                raise

    return start


def upperhand(selectors=1, profile=None):
    @contextmanager
    def start(service):
        command = support.UPPERHAND
        if profile and profile.suffix == ".prof":
            command = [sys.executable, HERE / "profiled.py", profile]
        with mock.patch.object(support, "UPPERHAND", command):
            workers = [service.start(wait=False) for _ in range(selectors)]
        for worker in workers:
            support.eventually(worker.is_ready, timeout=180)
        yield [worker.pid for worker in workers]

    return start


def at_commit(commit, folder):
    """One selector, as the code was then."""
    release = EarlierRelease(commit, folder)

    @contextmanager
    def start(service):
        with release.running(), upperhand()(service) as pids:
            yield pids

    return start


@contextmanager
def profiling(pid, file):
    """FILE.prof is cProfile's. FILE.svg is py-spy's flame graph, and any other name its stacks."""
    if file is None:
        yield
    elif file.suffix == ".prof":
        os.kill(pid, signal.SIGUSR1)
        yield
        os.kill(pid, signal.SIGUSR2)
    else:
        form = "flamegraph" if file.suffix == ".svg" else "raw"
        options = ["--pid", str(pid), "--output", file, "--format", form, "--nonblocking"]
        command = [UV, "tool", "run", "py-spy", "record", "--rate", "250", *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as spy:
            spy.stdout.readline()
            try:
                yield
            finally:
                os.killpg(spy.pid, signal.SIGINT)
                spy.communicate()
