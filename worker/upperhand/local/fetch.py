"""Programs from conda-forge and Kafka's jars from Maven Central, fetched once into the cache."""

import asyncio
import fcntl
import hashlib
import http.client
import os
import shutil
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rattler
from rattler.exceptions import GatewayError, InstallerError, SolverError
from rattler.install import InstallerReporter
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

from upperhand.runtime.errors import Unreachable, UpperhandError
from upperhand.runtime.folders import cache_folder

CONDA_PINS = Path(__file__).with_name("conda.lock")
JAR_PINS = Path(__file__).with_name("jars.lock")
MAVEN_CENTRAL = "https://repo.maven.apache.org/maven2"

# The conda-forge package of each program, and where it puts it.
PROGRAMS = {
    "java": ("openjdk", "lib/jvm/bin/java"),
    "redis-server": ("redis-server", "bin/redis-server"),
    "redis-cli": ("redis-server", "bin/redis-cli"),
    "valkey-server": ("valkey-server", "bin/valkey-server"),
    "prometheus": ("prometheus", "bin/prometheus"),
    "kcat": ("kafkacat", "bin/kcat"),
    "curl": ("curl", "bin/curl"),
    "node": ("nodejs", "bin/node"),
    "wrk": ("wrk", "bin/wrk"),
    "docker-compose": ("docker-compose", "bin/docker-compose"),
}

Advance = Callable[[int], None]


def program(name: str) -> Path:
    """The path of one of `PROGRAMS`. Blocks while it is fetched, the first time."""
    package, path = PROGRAMS[name]
    records = _pinned_records(package) or _solved_records(package)

    def install(folder: Path, advance: Advance) -> None:
        packages = cache_folder() / "packages"
        downloads = _Downloads(advance)  # type: ignore[abstract]
        asyncio.run(rattler.install(records, folder, packages, reporter=downloads))

    pins = "".join(sorted(record.url for record in records))
    return _once(package, pins, sum(record.size or 0 for record in records), install) / path


def kafka_classpath() -> str:
    """Apache Kafka's broker and client, as a value for `java -cp`."""
    pins = JAR_PINS.read_text()
    jars = [line.split() for line in pins.splitlines()]

    def install(folder: Path, advance: Advance) -> None:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda jar: _download_jar(jar[0], jar[2], folder, advance), jars))

    return str(_once("kafka", pins, sum(int(size) for _, size, _ in jars), install) / "*")


def jar_url(coordinates: str) -> str:
    group, artifact, version = coordinates.split(":")
    repository = os.environ.get("MAVEN_REPOSITORY_URL", MAVEN_CENTRAL).rstrip("/")
    return f"{repository}/{group.replace('.', '/')}/{artifact}/{version}/{artifact}-{version}.jar"


def _once(name: str, pins: str, size: int, install: Callable[[Path, Advance], None]) -> Path:
    """The folder that `install` fills. Of several processes that ask at once, one fills it."""
    folder = cache_folder() / f"{name}-{hashlib.sha256(pins.encode()).hexdigest()[:12]}"
    # A conda package records where it was installed, so a folder cannot be renamed into place.
    complete = folder / ".complete"
    if complete.exists():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                with _progress() as progress:
                    task = progress.add_task(f"Fetching {name:<14}", total=size)
                    install(folder, lambda count: progress.advance(task, count))
                    progress.update(task, completed=size)
                complete.touch()
    except (OSError, http.client.HTTPException, InstallerError) as error:
        raise Unreachable(f"cannot fetch {name} into {folder.parent}: {error}") from error
    return folder


def _progress() -> Progress:
    columns = TextColumn("{task.description}"), BarColumn(), DownloadColumn()
    return Progress(*columns, console=Console(stderr=True))


def _download_jar(coordinates: str, sha256: str, folder: Path, advance: Advance) -> None:
    url = jar_url(coordinates)
    content = bytearray()
    with urllib.request.urlopen(url, timeout=120) as response:
        while chunk := response.read(1 << 16):
            content += chunk
            advance(len(chunk))
    if hashlib.sha256(content).hexdigest() != sha256:
        raise UpperhandError(f"{url} does not match its pinned SHA-256, so it was not used")
    (folder / url.rpartition("/")[2]).write_bytes(content)


def _pinned_records(package: str) -> list[rattler.RepoDataRecord] | None:
    environment = rattler.LockFile.from_path(CONDA_PINS).environment(package)
    assert environment is not None
    return environment.conda_repodata_records().get(str(rattler.Subdir.current()))


def _solved_records(package: str) -> list[rattler.RepoDataRecord]:
    """For a platform with no pins. The hashes then come from conda-forge's index."""
    system = rattler.VirtualPackage.detect()
    try:
        return asyncio.run(rattler.solve(["conda-forge"], [package], virtual_packages=system))
    except (GatewayError, SolverError) as error:
        raise Unreachable(f"cannot get {package} from conda-forge: {error}") from error


class _Downloads(InstallerReporter):
    """Passes the progress of conda packages' downloads on to the progress bar."""

    def __init__(self, advance: Advance) -> None:
        self._advance = advance
        self._received: list[int] = []

    def on_download_start(self, cache_entry: int) -> int:
        self._received.append(0)
        return len(self._received) - 1

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._advance(progress - self._received[download_idx])
        self._received[download_idx] = progress
