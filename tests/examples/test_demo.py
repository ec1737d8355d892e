import os
import re
import subprocess
import sys

from upperhand import local


def test_the_demo_learns_serves_a_model_and_leaves_nothing_behind(tmp_path):
    elsewhere = f"redis://{local.HOST}:{local.free_port()}"
    environment = os.environ | {"TMPDIR": str(tmp_path), "UPPERHAND_REDIS__URL": elsewhere}
    printed = subprocess.check_output(
        [sys.executable, "-m", "upperhand", "demo", "--seconds", "15"],
        cwd=tmp_path,
        env=environment,
        text=True,
    )
    ucb, even = re.search(
        r"ucb has ([\d,]+) conversions and the even split ([\d,]+)", printed
    ).groups()
    assert int(ucb.replace(",", "")) > int(even.replace(",", ""))
    now, before = re.search(r"is serving: (\d+)% click now, (\d+)% before", printed).groups()
    assert int(now) > int(before)
    assert not list(tmp_path.glob("upperhand*"))
