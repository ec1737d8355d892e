import os
import re
import signal
import subprocess
import sys
import urllib.request
from itertools import takewhile

import pytest

from tests.support import eventually
from upperhand import local


def heed_ctrl_c():
    """A shell makes its background jobs ignore it, and their children would too."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.kafka
def test_the_demo_learns_serves_a_model_stays_and_leaves_nothing_behind(tmp_path):
    elsewhere = f"redis://{local.HOST}:{local.free_port()}"
    environment = os.environ | {"TMPDIR": str(tmp_path), "UPPERHAND_REDIS__URL": elsewhere}
    environment["PYTHONIOENCODING"] = "ascii"
    command = [sys.executable, "-m", "upperhand", "demo", "--seconds", "10", "--stay"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        env=environment,
        text=True,
        stdout=subprocess.PIPE,
        preexec_fn=heed_ctrl_c,
    ) as demo:
        try:
            printed = "".join(takewhile(lambda line: "until Ctrl-C" not in line, demo.stdout))
            address = re.search(r"The console is at (\S+)", printed)[1]
            browse = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
            browse(address + "/new", b"name=mine&arms=a%0Ab").close()
            eventually(
                lambda: b"no results" not in browse(address + "/experiment?name=mine").read()
            )
        finally:
            demo.send_signal(signal.SIGINT)
        assert "Servers stopped" in demo.stdout.read()
    assert demo.returncode == 0
    worst_arm = re.search(r"^New arrivals +2%(.*)", printed.replace(",", ""), re.MULTILINE)[1]
    ucb_pulls, _, _, even_pulls, _, _ = map(float, re.findall(r"[\d.]+", worst_arm))
    assert ucb_pulls < even_pulls
    now, before = re.search(r"is serving: (\d+)% click now, (\d+)% before", printed).groups()
    assert int(now) > int(before)
    phone, desktop = map(int, re.findall(r"users +Get the app +(\d+)%", printed))
    assert phone > 60 > 40 > desktop
    assert not list(tmp_path.glob("upperhand*"))
