import os
import shutil
import subprocess

import pytest


def system_program(name):
    """Runs a validator that neither conda-forge nor PyPI has, and expects it to be content."""
    path = shutil.which(name) or shutil.which(name, path=os.defpath)
    if not path:
        pytest.skip(f"{name} is not installed; .ci/run gets it from Debian")

    def run(*arguments):
        result = subprocess.run([path, *arguments], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result

    return run


@pytest.fixture
def promtool():
    return system_program("promtool")


@pytest.fixture
def systemd_analyze():
    return system_program("systemd-analyze")
