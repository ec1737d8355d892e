"""Runs the carousel guide's commands as they stand."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support import eventually
from upperhand import local

GUIDE = (Path(__file__).parents[2] / "docs/guides/carousel.md").read_text()
LIKED = {"phone": {"boots", "coats", "hats"}, "desktop": {"desks", "lamps", "rugs"}}


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)


def test_the_guide_learns_the_bias_and_gives_each_device_its_own_carousel(make_service, tmp_path):
    service = make_service(tomllib.loads(*blocks("toml"))["experiments"], http={"deadline": "30s"})
    worker = service.start(None)
    tools = Path(sys.executable).parent, local.program("curl").parent, os.defpath
    own = {"PATH": os.pathsep.join(map(str, tools)), "UPPERHAND_CONFIG": str(service.path)}

    def run(script, program=("sh", "-ec")):
        command = [*program, script.replace("localhost:6066", worker.address)]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | own, text=True)

    select, report, learn, personal = blocks("sh")
    assert len(json.loads(run(select))["slate"]) == 3
    assert run(report).count('{"accepted":1}') == 2
    run(*blocks("python"), program=(sys.executable, "-c"))
    eventually(lambda: not service.status("carousel")["open"])
    outcomes = service.status("carousel")["outcomes"]
    eventually(lambda: worker.metric("upperhand_logged_outcomes_total", trainer=True) >= outcomes)

    printed = run(learn)
    assert "position bias 1, 0." in printed
    assert "An arm that is seen in position 3 earns" in printed
    status = service.status("carousel")
    assert status["position_bias"] == pytest.approx([1, 0.6, 0.3], rel=0.35)
    probe = {"experiment": "carousel", "context": {"device": "phone"}}
    eventually(lambda: (worker.call("/v1/rank", probe)[1]["model"] or 0) >= status["model"])
    assert run(personal).count('"affinity"') == 8
    for device, liked in LIKED.items():
        requests = [
            probe | {"id": f"{device}{n}", "context": {"device": device}} for n in range(50)
        ]
        slates = [selection["slate"] for selection in worker.call("/v1/select", requests)[1]]
        assert sum({place["arm"] for place in slate} == liked for slate in slates) > 40
