import shutil
import subprocess
from pathlib import Path


def test_make_says_which_python_it_needs(tmp_path):
    shutil.copy(Path(__file__).parents[2] / "Makefile", tmp_path)
    (python := tmp_path / "python3").write_text("#!/bin/sh\nexit 1\n")
    python.chmod(0o755)
    command, environment = [shutil.which("make"), "demo"], {"PATH": str(tmp_path)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode
    assert done.stderr.startswith("Upperhand needs Python 3.11 to 3.14")
