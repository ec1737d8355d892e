"""Runs the service as it was at an earlier commit, on today's libraries."""

import io
import os
import subprocess
import tarfile
from pathlib import Path
from unittest import mock


class EarlierRelease:
    """Takes the package out of git's history. Raises `CalledProcessError` if that lacks it."""

    def __init__(self, commit, folder):
        command = ["git", "archive", commit, "worker"]
        archive = subprocess.run(
            command, cwd=Path(__file__).parents[2], capture_output=True, check=True
        )
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        self._path = str(folder / "worker")

    def running(self):
        """Under it, the processes that a `Service` starts run the earlier code."""
        return mock.patch.dict(os.environ, PYTHONPATH=self._path)
