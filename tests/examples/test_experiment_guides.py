"""Runs the commands of the guides on a checkout test and on shadow mode, as they stand."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.support import eventually
from upperhand import local

GUIDES = Path(__file__).parents[2] / "docs/guides"


def blocks(guide, language):
    return re.findall(rf"```{language}\n(.*?)```", (GUIDES / guide).read_text(), re.DOTALL)


def shell(service, folder):
    """Starts a selector. Returns its address, and what runs a script against it."""
    address = service.start().address
    tools = Path(sys.executable).parent, local.program("curl").parent, os.defpath
    own = {"PATH": os.pathsep.join(map(str, tools)), "UPPERHAND_CONFIG": str(service.path)}

    def run(script):
        command = ["sh", "-ec", script.replace("localhost:6066", address)]
        printed = subprocess.check_output(command, cwd=folder, env=os.environ | own, text=True)
        return " ".join(printed.split())

    return address, run


def test_the_checkout_guide_keeps_a_page_counts_a_refund_and_pauses_harm(make_service, tmp_path):
    experiments = tomllib.loads(*blocks("checkout-test.md", "toml"))["experiments"]
    service = make_service(experiments, http={"deadline": "30s"})
    _, run = shell(service, tmp_path)
    select, reward, status, simulate, report, resume, conclude = blocks("checkout-test.md", "sh")

    printed = run(select)
    [page] = set(re.findall(r'"arm":"(.*?)"', printed))
    assert printed.count('"sticky":true') == 1
    run(reward)
    eventually(lambda: service.status("checkout")["arms"][page]["metrics"]["unsubscribe"]["sum"])
    eventually(lambda: service.total("checkout", "reward_sum") == 50)
    assert f"{page} 2 2 1 50 " in run(status)

    run(simulate)
    eventually(lambda: service.status("checkout")["arms"]["one-page"].get("paused_by"))
    assert 'A guardrail paused "one-page" for its "unsubscribe"' in run(report)
    run(resume + conclude)
    assert service.status("checkout")["winner"] == "one-page"


def test_the_guide_on_own_rules_goes_from_agreement_to_a_proven_lift(make_service, tmp_path):
    service = make_service({"other": {"count_on": "selection"}}, http={"deadline": "30s"})
    address, run = shell(service, tmp_path)
    create, call, visit, report, share, roll_out = blocks("own-rules.md", "sh")
    [visitors] = blocks("own-rules.md", "python")
    (tmp_path / "visitors.py").write_text(visitors.replace("localhost:6066", address))

    def closed():
        eventually(lambda: not service.status("offer")["open"])
        return json.loads(run("upperhand report offer --json"))

    run(create)
    printed = run(call)
    assert '"arm":"shipping"' in printed and '"suggested"' in printed
    run(visit)
    assert next(iter(closed()["agreement"]["suggested"])) == "discount"
    assert "Only a random share" in run(report)
    run(share)
    lift = closed()["lift"]
    assert (lift["verdict"], lift["baseline"]) == ("better", "request")
    run(roll_out)
