import json
import socket
from importlib.metadata import version

import psutil
import pytest
from typer.testing import CliRunner

from tests.support import eventually
from upperhand import local
from upperhand.cli.app import app

BANNER = {"banner": {"arms": ["a", "[red]b"], "count_on": "impression"}}


def one_line(done, status):
    assert done.returncode == status
    [line] = done.stderr.splitlines()
    return line


@pytest.mark.parametrize("server", ["kafka", "redis"])
def test_a_server_that_is_away_is_named_in_one_line(make_service, server):
    address = f"127.0.0.1:{local.free_port()}"
    absent = {"kafka": {"brokers": [address]}, "redis": {"url": f"redis://:hunter2@{address}"}}
    line = one_line(make_service(BANNER, **{server: absent[server]}).command("run", check=False), 1)
    assert address in line
    assert "hunter2" not in line


def test_a_port_in_use_is_named_in_one_line(make_service):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        done = make_service(BANNER, http={"bind": address}).command("run", check=False)
    assert f"cannot listen on {address}" in one_line(done, 1)


def test_the_service_refuses_to_start_off_loopback_without_a_token(make_service):
    service = make_service(BANNER, http={"bind": "0.0.0.0:6066"}, redis={"url": "unix:///absent"})
    assert "http.token" in one_line(service.command("run", check=False), 2)


def test_the_service_refuses_to_start_with_no_experiment(make_service):
    service = make_service({}, redis={"url": "unix:///absent"})
    assert "[experiments.NAME]" in one_line(service.command("run", check=False), 2)


def test_a_change_of_scale_is_refused(make_service):
    stars = {"count_on": "impression", "reward_type": "rating", "min": 1, "max": 5}
    service = make_service({"stars": stars})
    service.command("arms", "add", "stars", "a")
    stars["max"] = 10
    service.save()
    for command in "run", "status":
        assert "experiments.stars.max" in one_line(service.command(command, check=False), 2)


def test_status_before_the_first_run_shows_zeros_and_says_so(make_service):
    service = make_service(BANNER)
    done = service.command("status", "--json")
    banner = json.loads(done.stdout)["experiments"]["banner"]
    assert (banner["arms"]["a"]["pulls"], banner["open"], banner["model"]) == (0, 0, None)
    assert "holds nothing" in done.stderr
    assert "[red]b" in service.command("status", "banner").stdout
    assert "typo" in one_line(service.command("status", "typo", check=False), 2)


def test_both_roles_run_log_json_and_end_with_their_parent(make_service):
    worker = make_service(BANNER, log={"format": "json"}).start(role=None)
    eventually(lambda: '"trainer"' in worker.log())
    assert {json.loads(line)["role"] for line in worker.log().splitlines()} == {
        "selector",
        "trainer",
    }
    [trainer] = psutil.Process(worker.pid).children()
    trainer.kill()
    [again] = eventually(lambda: [p for p in psutil.Process(worker.pid).children() if p != trainer])
    worker.kill()
    eventually(lambda: not again.is_running() or again.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize("words", ["arms pause banner a", "models list banner"])
@pytest.mark.parametrize("place", [1, 2, 4])
def test_the_configuration_can_be_named_anywhere_after_the_command(words, place, tmp_path):
    (path := tmp_path / "other.toml").write_text("misspelt = 1")
    words = words.split()
    words[place:place] = ["--config", str(path)]
    assert "misspelt: unknown key" in str(CliRunner().invoke(app, words).exception)


def test_the_version_is_printed():
    printed = CliRunner().invoke(app, ["--version"])
    assert (printed.exit_code, printed.stdout) == (0, f"upperhand {version('upperhand')}\n")
