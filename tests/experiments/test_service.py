"""The guide's commands as they stand, and the bound on metrics, on two real selectors."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.support import eventually
from upperhand import local

GUIDE = (Path(__file__).parents[2] / "docs/guides/headline-tests.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)


def test_the_guide_takes_a_test_from_its_first_request_to_its_archive(make_service):
    templates = tomllib.loads(*blocks("toml"))["templates"]
    service = make_service({}, templates=templates, http={"metric_experiments": 3})
    first, second = service.start(wait=False), service.start()
    eventually(first.is_ready, timeout=120)
    tools = Path(sys.executable).parent, local.program("curl").parent, os.defpath
    own = {"PATH": os.pathsep.join(map(str, tools)), "UPPERHAND_CONFIG": str(service.path)}

    def run(script):
        command = ["sh", "-ec", script.replace("localhost:6066", first.address)]
        return subprocess.check_output(command, env=os.environ | own, text=True)

    select, feedback, watch, end, read = blocks("sh")
    assert "bridge" in json.loads(run(select))["arm"]
    run(feedback)
    eventually(lambda: service.total("article-1042", "reward_sum") == 1)
    assert re.search(r"article-1042 +running", run(watch))
    assert run(end).splitlines()[0].endswith("The winner is At last, a bridge.")
    found = json.loads(run(read))
    assert (found["state"], found["settings"]["conclude_within"]) == ("archived", 0.1)
    _, answer = second.call("/v1/select", {"experiment": "article-1042", "id": "view-2"})
    assert (answer["arm"], answer["reason"]) == (found["winner"], "concluded")

    requests = [{"experiment": f"article-{n}", "id": 1, "arms": ["a"]} for n in range(10)]
    assert {selection["arm"] for selection in service.select(requests)} == {"a"}

    def are_bounded():
        pages = [worker.call("/metrics")[1] for worker in (first, second)]
        named = [
            set(re.findall(r'experiment="(.+?)"[,}]', page.replace('experiment=""', "")))
            for page in pages
        ]
        assert len(named[0]) == 3 and named[0] == named[1] and "article-1042" not in named[0]
        assert first.metric("upperhand_experiments", state="running") == 10
        return first.metric("upperhand_open_decisions") == 11

    eventually(are_bounded)
