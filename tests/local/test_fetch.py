import hashlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import rattler

from upperhand.local import fetch
from upperhand.runtime.errors import Unreachable, UpperhandError

CONTENT = b"a jar"


@pytest.fixture
def jar(tmp_path, monkeypatch):
    """The only pinned jar, in a repository on disk, with an empty cache."""
    jar = tmp_path / "repository/org/example/tool/1.0/tool-1.0.jar"
    jar.parent.mkdir(parents=True)
    jar.write_bytes(CONTENT)
    pins = tmp_path / "jars.lock"
    pins.write_text(f"org.example:tool:1.0 {len(CONTENT)} {hashlib.sha256(CONTENT).hexdigest()}\n")
    monkeypatch.setattr(fetch, "JAR_PINS", pins)
    monkeypatch.setenv("MAVEN_REPOSITORY_URL", (tmp_path / "repository").as_uri())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return jar


def fetched():
    return (Path(fetch.kafka_classpath()).parent / "tool-1.0.jar").read_bytes()


def test_first_uses_at_once_fetch_once(jar, capsys):
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: fetched(), range(8))) == [CONTENT] * 8
    assert capsys.readouterr().err.count("Fetching kafka") == 1


def test_a_later_use_needs_no_repository(jar):
    fetched()
    jar.unlink()
    assert fetched() == CONTENT


def test_an_altered_jar_is_refused_and_the_next_try_starts_afresh(jar):
    jar.write_bytes(b"another")
    with pytest.raises(UpperhandError, match=r"tool-1\.0\.jar does not match its pinned SHA-256"):
        fetched()
    jar.write_bytes(CONTENT)
    assert fetched() == CONTENT


def test_a_failed_download_names_what_was_wanted(jar):
    jar.unlink()
    with pytest.raises(Unreachable, match=r"cannot fetch kafka.*tool-1\.0\.jar"):
        fetched()


def test_every_program_is_pinned_by_hash():
    lock = rattler.LockFile.from_path(fetch.CONDA_PINS)
    for package, _ in fetch.PROGRAMS.values():
        records = lock.environment(package).conda_repodata_records()["linux-64"]
        assert package in {record.name.normalized for record in records}
        assert all(record.sha256 for record in records)


@pytest.mark.parametrize("call", ["program('redis-server')", "kafka_classpath()"])
def test_downloads_go_through_the_proxy_and_its_refusal_is_reported(call, tmp_path):
    asked = []

    class Refusing(BaseHTTPRequestHandler):
        """A proxy that lets nothing through."""

        def do_CONNECT(self):
            asked.append(self.path)
            self.send_error(403)

    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as proxy, ThreadPoolExecutor() as pool:
        pool.submit(proxy.serve_forever)
        address = f"http://127.0.0.1:{proxy.server_port}"
        environment = {"XDG_CACHE_HOME": str(tmp_path), "HTTPS_PROXY": address}
        command = [sys.executable, "-c", f"from upperhand import local; local.{call}"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        proxy.shutdown()
    assert asked
    assert "Unreachable: cannot fetch" in done.stderr
