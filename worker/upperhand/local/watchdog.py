"""Cleans up after a server once its owner is gone, even if the owner was killed outright.

The owner writes the server's process id, or 0 while it is stopped, as lines to standard input.
The pipe closes when the owner does. A folder that is named as an argument is then deleted.
Run as a script, so that it imports nothing heavy.
"""

import contextlib
import os
import shutil
import signal
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    pid = [0, *map(int, sys.stdin)][-1]
    if pid:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
    for folder in map(Path, sys.argv[1:]):
        # A dying server may write one more file.
        for _ in range(50):
            shutil.rmtree(folder, ignore_errors=True)
            if not folder.exists():
                break
            time.sleep(0.1)
