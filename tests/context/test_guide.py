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

GUIDE = (Path(__file__).parents[2] / "docs/guides/personalizer.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)


def test_the_guide_serves_each_weather_its_dishes(make_service, tmp_path):
    service = make_service(tomllib.loads(*blocks("toml"))["experiments"])
    worker = service.start(None)
    tools = Path(sys.executable).parent, local.program("curl").parent, os.defpath
    own = {"PATH": os.pathsep.join(map(str, tools)), "UPPERHAND_CONFIG": str(service.path)}

    def run(script):
        command = ["sh", "-ec", script.replace("localhost:6066", worker.address)]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | own, text=True)

    simulate, imports, ask, add, rank = blocks("sh")
    run(simulate)
    printed = run(imports)
    assert "Added 3,000 of 3,000 rows" in printed
    assert re.search(r"weather: rain +\d+% +(soup|stew)", printed)

    eventually(lambda: worker.call("/v1/rank", {"experiment": "lunch"})[1]["model"])
    assert 'weather "rain": ' in run(ask)
    rainy = [
        {"experiment": "lunch", "id": f"r{n}", "context": {"weather": "rain"}} for n in range(50)
    ]
    assert sum(one["arm"] in ("soup", "stew") for one in service.select(rainy)) > 45

    assert "1 are new" in run(add)
    cold = {"salad", "sushi", "gazpacho"}
    eventually(lambda: {one["arm"] for one in json.loads(run(rank))["arms"]} == cold)
