"""Runs each example in the docs as it stands."""

import json
import os
import subprocess
import tomllib
from pathlib import Path

import pytest

from tests.support import Service, eventually
from upperhand import local
from upperhand.local.kafka import JVM_OPTIONS

EXAMPLES = Path(__file__).parents[2] / "docs/examples"
TOKEN = "the-token"


@pytest.fixture(scope="module")
def service(kafka, redis_server, tmp_path_factory):
    experiments = tomllib.loads((EXAMPLES / "upperhand.toml").read_text())["experiments"]
    folder = tmp_path_factory.mktemp("examples")
    http = {"token": TOKEN, "deadline": "30s"}
    with Service(folder, kafka.address, redis_server.url, experiments, http=http) as service:
        service.start()
        yield service


def command(example):
    if example.suffix == ".java":
        return [local.program("java"), *JVM_OPTIONS, "-cp", local.kafka_classpath(), example]
    return [example]


@pytest.mark.parametrize("name", ["curl.sh", "kcat.sh", "Client.java"])
def test_an_example_leaves_one_clicked_pull(name, service):
    def counts(arms, arm):
        return [arms[arm][counter] for counter in ("selections", "pulls", "reward_sum")]

    tools = [str(local.program(tool).parent) for tool in ("curl", "kcat")]
    environment = {
        "PATH": os.pathsep.join([*tools, os.defpath]),
        "URL": f"http://{service.workers[0].address}",
        "TOKEN": TOKEN,
        "BROKERS": service.broker,
        "PREFIX": service.prefix,
    }
    before = service.status("banner")["arms"]
    printed = subprocess.check_output(command(EXAMPLES / name), env=environment, timeout=120)
    arm = json.loads(printed.splitlines()[0])["arm"]
    expected = [count + 1 for count in counts(before, arm)]
    eventually(lambda: counts(service.status("banner")["arms"], arm) == expected)
    assert service.read("rejected") == []
