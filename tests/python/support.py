"""What the tests share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FULL = os.environ.get("CONVTUNE_TEST_FULL") == "1"
DEVICE = os.environ.get("CONVTUNE_TEST_DEVICE", "cpu")

only_in_full = pytest.mark.skipif(not FULL, reason="set CONVTUNE_TEST_FULL=1")


def run(*command, timeout=900, cwd=None, **variables):
    """Returns the command's standard output, and fails the test if the command fails."""
    done = subprocess.run(
        list(map(str, command)),
        env=os.environ | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
        timeout=timeout,
        cwd=cwd,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_python(source, **variables):
    return run(sys.executable, "-c", textwrap.dedent(source), **variables)
