"""Runs the guide's commands as they stand."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.support import eventually
from upperhand import local

GUIDE = (Path(__file__).parents[2] / "docs/guides/recommendations.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)


def genres(printed):
    return re.findall(r"(comedy|drama)-\d+", printed)


def test_the_guide_recommends_each_user_their_own_genre(make_service, tmp_path):
    service = make_service(tomllib.loads(*blocks("toml"))["experiments"])
    worker = service.start(None)
    tools = Path(sys.executable).parent, local.program("curl").parent, os.defpath
    own = {"PATH": os.pathsep.join(map(str, tools)), "UPPERHAND_CONFIG": str(service.path)}

    def run(script, program=("sh", "-ec")):
        command = [*program, script.replace("localhost:6066", worker.address)]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | own, text=True)

    simulate, fit, train, call, export = blocks("sh")
    run(simulate)
    assert genres(run(fit)) == ["drama"] * 3
    printed = run(*blocks("python"), program=(sys.executable, "-c"))
    comedy, drama = map(float, printed.splitlines()[-1].strip("[]").split())
    assert (genres(printed), comedy > drama + 1) == (["drama"] * 3, True)

    assert "serving" in run(train)
    eventually(lambda: worker.call("/v1/rank", {"experiment": "films"})[1]["model"])
    printed = run(call)
    assert (genres(printed), '{"accepted":1}' in printed) == (["drama"] * 3, True)
    exported = json.loads(run(export).partition("\n")[2])
    assert (genres(str(exported)), exported["known_user"]) == (["comedy"] * 3, True)

    rated = set(re.findall(r"^user-1,(.*),", (tmp_path / "ratings.csv").read_text(), re.MULTILINE))
    printed = run("upperhand recommend films user-1 --count 40 --exclude-rated --json")
    unrated = {one["arm"] for one in json.loads(printed)["arms"]}
    assert (len(rated), len(unrated), rated & unrated) == (12, 28, set())
