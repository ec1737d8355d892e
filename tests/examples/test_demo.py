import os
import re
import subprocess
import sys

import pytest

from upperhand import local


@pytest.mark.kafka
def test_the_demo_learns_serves_a_model_and_leaves_nothing_behind(tmp_path):
    elsewhere = f"redis://{local.HOST}:{local.free_port()}"
    environment = os.environ | {"TMPDIR": str(tmp_path), "UPPERHAND_REDIS__URL": elsewhere}
    environment["PYTHONIOENCODING"] = "ascii"
    printed = subprocess.check_output(
        [sys.executable, "-m", "upperhand", "demo", "--seconds", "10"],
        cwd=tmp_path,
        env=environment,
        text=True,
    )
    worst_arm = re.search(r"^New arrivals +2%(.*)", printed.replace(",", ""), re.MULTILINE)[1]
    ucb_pulls, _, _, even_pulls, _, _ = map(float, re.findall(r"[\d.]+", worst_arm))
    assert ucb_pulls < even_pulls
    now, before = re.search(r"is serving: (\d+)% click now, (\d+)% before", printed).groups()
    assert int(now) > int(before)
    assert not list(tmp_path.glob("upperhand*"))
