"""The extension's CUDA path, on the emulated GPU of the build that the wheel was made from."""

import os
import sys
from pathlib import Path

import jaxlib
import pytest
from support import ROOT, run

HERE = Path(__file__).parent


@pytest.fixture
def on_emulator(tmp_path):
    """The variables for a process that uses it."""
    emulator = Path(os.environ.get("CONVTUNE_TEST_BUILD") or tmp_path) / "emulator"
    if not (emulator / "libcuda.so.1").exists():
        pytest.skip("CONVTUNE_TEST_BUILD names no build with the emulator")
    return {
        "PYTHONPATH": f"{ROOT}/scripts:{os.environ.get('PYTHONPATH', '')}",
        "LD_LIBRARY_PATH": emulator,
        "CONVTUNE_CUDNN": "off",
        "CONVTUNE_CUBLAS": "off",
    }


def test_a_full_allocator_degrades_and_then_recovers(tmp_path, on_emulator):
    standin, headers = tmp_path / "xla_standin.so", f"{jaxlib.__path__[0]}/include"
    options = "-shared", "-fPIC", "-w", "-fpermissive", "-I", headers
    run("c++", *options, HERE / "xla_standin.cpp", "-o", standin)
    run(sys.executable, HERE / "emulated_job.py", standin, **on_emulator)


def test_arrays_keep_to_their_streams(on_emulator):
    run(sys.executable, HERE / "emulated_arrays.py", **on_emulator)
