"""`upperhand dev`, and how other commands find its servers."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.support import eventually
from upperhand import local
from upperhand.config import load_config
from upperhand.config.dev import DevServers, announced

README = Path(__file__).parents[2] / "README.md"
UPPERHAND = [sys.executable, "-m", "upperhand"]
SERVERS = DevServers("127.0.0.1:22001", "redis://127.0.0.1:22002/0", "/dev-data")
PRODUCTION = """
[kafka]
brokers = ["kafka.invalid:9093"]
security_protocol = "SASL_SSL"
ssl_ca_location = "/not/on/this/machine.pem"
partitions = 7

[redis]
url = "rediss://redis.invalid"
cluster = true
"""
SHOP = """
[[inputs]]
kind = "reward"
topic = "shop.orders"
experiment = "banner"
"""


def upperhand(*words, **options):
    return subprocess.run([*UPPERHAND, *words], capture_output=True, text=True, **options)


@contextmanager
def dev(folder):
    """Yields the process, and the addresses that it printed."""
    with (
        (folder / "errors").open("w") as errors,
        subprocess.Popen(
            [*UPPERHAND, "dev"],
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            start_new_session=True,
        ) as process,
    ):
        try:
            places = {}
            while "Data" not in places:
                line = process.stdout.readline()
                assert line, (folder / "errors").read_text()
                places |= re.findall(r"^  (\w+) +(.*)", line)
            yield process, places
        finally:
            process.kill()


def have_ended(processes):
    return not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in processes)


@pytest.mark.kafka
@pytest.mark.timeout(900)
def test_the_readme_example_works_in_an_empty_folder_and_its_counts_last(tmp_path, monkeypatch):
    bind = f"127.0.0.1:{local.free_port()}"
    monkeypatch.setenv("UPPERHAND_HTTP__BIND", bind)
    monkeypatch.setenv("UPPERHAND_HTTP__TRAINER_BIND", f"127.0.0.1:{local.free_port()}")
    tools = local.program("curl").parent, Path(sys.executable).parent, os.defpath
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, tools)))
    file = tmp_path / "upperhand.toml"
    example = re.search(r"```sh\n(curl .*?)```", README.read_text(), re.DOTALL)[1]

    def clicks():
        """From another folder, where `data_dir` would mean another place."""
        status = json.loads(upperhand("status", "--json", "--config", file, cwd="/").stdout)
        return sum(arm["reward_sum"] for arm in status["experiments"]["banner"]["arms"].values())

    with dev(tmp_path) as (process, places):
        script = example.replace("localhost:6066", bind)
        subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True)
        eventually(lambda: clicks() == 1)
        assert "already running" in upperhand("dev", cwd=tmp_path).stderr
        family = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        assert process.wait(120) == 0
    assert "Traceback" not in (tmp_path / "errors").read_text()
    eventually(lambda: have_ended(family))

    file.write_text(file.read_text() + PRODUCTION + SHOP)
    with dev(tmp_path) as (process, places_again):
        assert (clicks(), places_again) == (1, places)
        family = psutil.Process(process.pid).children(recursive=True)
    eventually(lambda: have_ended(family))
    assert Path(places["Data"], "kafka/data/shop.orders-6").is_dir()
    assert "kafka.ssl_ca_location" in upperhand("status", cwd=tmp_path).stderr


def test_only_its_own_file_finds_its_servers_whatever_else_is_configured(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (file := tmp_path / "a.toml").write_text(PRODUCTION)
    (link := tmp_path / "link.toml").symlink_to(file)
    (other := tmp_path / "b.toml").write_text("")
    with announced(file, SERVERS):
        assert load_config(other).kafka.brokers == ["127.0.0.1:9092"]
        monkeypatch.setenv("UPPERHAND_REDIS__URL", "redis://other.invalid")
        monkeypatch.setenv("UPPERHAND_KAFKA__SASL_PASSWORD", "secret")
        config = load_config(link)
    assert (config.kafka.brokers, config.kafka.partitions) == ([SERVERS.kafka], 7)
    assert (config.kafka.security_protocol, config.kafka.sasl_password) == ("PLAINTEXT", None)
    assert (config.redis.url.get_secret_value(), config.redis.cluster) == (SERVERS.redis, False)
    assert config.data_dir == Path(SERVERS.data_dir)
    assert "not the configured ones" in caplog.text


@pytest.mark.parametrize("absent", ["the configuration", "Redis", "Kafka"])
def test_run_suggests_dev_when_it_finds_nothing(absent, tmp_path, redis_server):
    nowhere = f"127.0.0.1:{local.free_port()}"
    redis = redis_server.url if absent == "Kafka" else f"redis://{nowhere}"
    if absent != "the configuration":
        servers = f'kafka.brokers = ["{nowhere}"]\nredis.url = "{redis}"\n'
        (tmp_path / "upperhand.toml").write_text(servers + 'experiments.e.count_on = "selection"')
    [line] = upperhand("run", cwd=tmp_path).stderr.splitlines()
    assert absent in line and "`upperhand dev`" in line


def test_dev_names_a_taken_port_before_it_starts_a_server(tmp_path, redis_server, monkeypatch):
    monkeypatch.setenv("UPPERHAND_HTTP__BIND", redis_server.address)
    refused = upperhand("dev", cwd=tmp_path)
    assert (refused.returncode, "set http.bind" in refused.stderr) == (1, True)
    assert not (tmp_path / "upperhand-data/dev/kafka").exists()
