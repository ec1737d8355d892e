"""Installs each client by itself in an empty folder, and runs the manual's examples there."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support import Service, eventually
from upperhand import local

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/clients.md").read_text()
MISTAKES = """
import { Client, Refused, type Decision } from "upperhand-client";
import { Tracker } from "upperhand-client/browser";

const decision: Decision = await new Client().select("banner");
const taken: boolean = await new Tracker("/").click(decision.ticket);
const status: number = new Refused("").status;
// @ts-expect-error
const arm: string = decision.arm;
// @ts-expect-error
new Client().reward(decision, { value: "5" });
// @ts-expect-error
new Client().select("banner", { usr: "ann" });
"""


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


def run(folder, *command):
    path = os.pathsep.join([str(local.program("node").parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "npm_config_update_notifier": "false"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def npm(folder, *words):
    return run(folder, "npm", *words, "--no-audit", "--no-fund", "--prefer-offline")


@pytest.fixture(scope="module")
def service(kafka, redis_server, tmp_path_factory):
    [settings] = map(tomllib.loads, blocks("toml"))
    folder, http = tmp_path_factory.mktemp("manual"), {"deadline": "30s"}
    with Service(folder, kafka.address, redis_server.url, **settings, http=http) as service:
        service.start()
        yield service


@pytest.fixture(scope="module")
def node_project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("node")
    (folder / "package.json").write_text('{"type": "module"}')
    npm(folder, "install", "--install-links", ROOT / "clients/javascript")
    return folder


@pytest.fixture(scope="module")
def typescript(tmp_path_factory):
    """A copy of the package, with its development tools."""
    folder = tmp_path_factory.mktemp("typescript") / "package"
    unwanted = shutil.ignore_patterns("node_modules", "types")
    shutil.copytree(ROOT / "clients/javascript", folder, ignore=unwanted)
    npm(folder, "ci")
    return folder


def check_examples(service, folder, program, language, suffix, gains):
    """`gains` has each experiment's pulls and rewards."""

    def totals():
        return [service.total(name, key) for name in gains for key in ("pulls", "reward_sum")]

    expected = [was + gain for was, gain in zip(totals(), sum(gains.values(), ()), strict=True)]
    patience = "deadline=60" if language == "python" else "{ deadlineMs: 60000 }"
    for number, block in enumerate(blocks(language)):
        own = f'"http://{service.workers[0].address}", {patience}'
        script = folder / f"example_{number}.{suffix}"
        script.write_text(block.replace('"http://127.0.0.1:6066"', own))
        assert run(folder, program, script).stderr == "" or "FakeClient" in block
    eventually(lambda: totals() == pytest.approx(expected))
    assert service.read("rejected") == []


def test_the_python_examples_work_with_only_the_client_installed(service, tmp_path):
    uv, python = max(ROOT.glob(".tools/uv-*/bin/uv")), tmp_path / "venv/bin/python"
    run(tmp_path, uv, "venv", "--python", sys.executable, "venv")
    run(tmp_path, uv, "pip", "install", "--python", python, ROOT / "clients/python")
    assert list(tmp_path.glob("venv/lib/*/site-packages/upperhand_client/py.typed"))
    gains = {"banner": (2, 1), "shelf": (2, 1), "checkout": (1, 59.9)}
    check_examples(service, tmp_path, python, "python", "py", gains)


def test_the_javascript_examples_work_with_only_the_client_installed(service, node_project):
    gains = {"banner": (1, 1), "shelf": (2, 1), "checkout": (1, 59.9)}
    check_examples(service, node_project, "node", "js", "js", gains)


def test_the_types_are_those_of_the_source(typescript):
    def types(package):
        return {path.name: path.read_text() for path in (package / "types").iterdir()}

    npm(typescript, "run", "types")
    assert types(typescript) == types(ROOT / "clients/javascript"), "run `npm run types`"


def test_the_types_accept_the_example_and_refuse_mistakes(typescript, node_project):
    (node_project / "example.ts").write_text(blocks("js")[0])
    (node_project / "mistakes.ts").write_text(MISTAKES)
    flags = "--strict", "--noEmit", "--module", "nodenext", "--target", "es2022"
    run(node_project, typescript / "node_modules/.bin/tsc", *flags, "example.ts", "mistakes.ts")


def test_mistakes_in_javascript_throw_and_an_outage_lets_the_process_end(node_project):
    shutil.copy(Path(__file__).with_name("javascript.test.mjs"), node_project)
    run(node_project, "node", "javascript.test.mjs", str(local.free_port()))
