import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import redis

from upperhand import local
from upperhand.runtime.errors import UpperhandError

OWNER = """
import signal
from upperhand import local
signal.signal(signal.SIGINT, signal.default_int_handler)
with local.Redis() as server:
    print(server.pid, server.folder, flush=True)
    signal.pause()
"""


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=str)
def test_a_server_and_its_data_go_when_the_owner_does(ending):
    with subprocess.Popen(
        [sys.executable, "-c", OWNER], stdout=subprocess.PIPE, text=True
    ) as owner:
        pid, folder = owner.stdout.readline().split(maxsplit=1)
        pid, folder = int(pid), Path(folder.strip())
        assert alive(pid) and folder.exists()
        owner.send_signal(ending)
    deadline = time.monotonic() + 60
    while alive(pid) or folder.exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_killed_redis_comes_back_on_its_port_with_its_snapshot():
    with local.Redis() as server, redis.Redis.from_url(server.url) as client:
        client.set("saved", 1)
        client.save()
        client.set("unsaved", 1)
        server.kill()
        server.start()
        with redis.Redis.from_url(server.url) as again:
            assert again.keys() == [b"saved"]


def test_a_server_that_cannot_start_says_why_and_leaves_nothing():
    with socket.create_server((local.HOST, 0)) as taken:
        server = local.Redis(port=taken.getsockname()[1])
        with pytest.raises(UpperhandError, match=r"Redis did not start.*already in use"), server:
            pass
    assert not server.folder.exists()
