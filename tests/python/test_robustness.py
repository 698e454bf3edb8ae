"""Interrupts, lack of memory, many shapes, threads and forks."""

import _thread
import sys
import threading
from pathlib import Path

import pytest
import torch
from support import run, run_python

import convtune
import convtune.torch
from convtune.torch import _launch

HERE = Path(__file__).parent


def test_importing_loads_no_framework():
    run_python("""
        import sys, convtune
        assert convtune.stats()["calls"] == 0 and convtune.__version__
        assert not {"torch", "jax", "numpy"} & set(sys.modules)
    """)


def test_ctrl_c_interrupts_tuning(tmp_path, monkeypatch):
    """The interrupt comes from a Python thread, which can run only if tuning releases the GIL."""
    record = tmp_path / "record.txt"
    monkeypatch.setenv("CONVTUNE_RECORD", str(record))
    stop = threading.Event()

    def interrupt_once_planning_starts():
        while not stop.wait(0.001):
            if record.exists():
                return _thread.interrupt_main()

    x, w = torch.ones(16, 256, 56, 56), torch.ones(256, 256, 3, 3)
    threading.Thread(target=interrupt_once_planning_starts).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            convtune.torch.conv2d(x, w)
    finally:
        stop.set()
    assert convtune.stats()["plans"] == 0
    assert convtune.torch.conv2d(x[:1, :, :3, :3], w[:1]).item() == 256 * 9


@pytest.fixture
def allocator(monkeypatch, unmeasured):
    """Stands in for PyTorch's allocator, and refuses more than its `limit`."""

    def allocate(size):
        allocate.refusals += size > allocate.limit
        return None if size > allocate.limit else _launch._allocate(torch.device("cpu"), size)

    allocate.limit, allocate.refusals = 0, 0
    monkeypatch.setattr(_launch, "_host_workspace", allocate)
    return allocate


def convolve_ones():
    y = convtune.torch.conv2d(torch.ones(1, 64, 8, 8), torch.ones(64, 64, 3, 3))
    torch.testing.assert_close(y, torch.full_like(y, 64 * 9), rtol=5e-5, atol=0)


def test_a_refused_workspace_is_asked_for_again_with_backoff(allocator):
    with pytest.warns(convtune.ConvtuneWarning, match="no memory for a workspace") as caught:
        convolve_ones()
        refusals = allocator.refusals
        for _ in range(20):
            convolve_ones()
    assert (len(caught), allocator.refusals) == (1, refusals)
    allocator.limit = 1 << 30
    for _ in range(100):
        convolve_ones()
    assert 21 <= convtune.stats()["fallbacks"] < 100


def test_a_deterministic_call_fails_rather_than_change_its_algorithm(allocator, monkeypatch):
    monkeypatch.setenv("CONVTUNE_DETERMINISTIC", "1")
    with pytest.raises(convtune.OutOfMemoryError, match="deterministic"):
        convolve_ones()
    allocator.limit = 1 << 30
    convolve_ones()


def test_plans_in_memory_are_bounded(unmeasured):
    x, w = torch.ones(1, 1, 10_000), torch.ones(1, 1, 1)
    with convtune.torch.enable():
        for length in range(1, 10_001):
            assert torch.conv1d(x[..., :length], w).sum() == length
            torch.conv1d(x[..., :1], w)
    assert convtune.stats()["plans"] == 4096
    assert max(row.calls for row in convtune.rows()) == 10_001


def test_a_starved_job_goes_on_and_recovers():
    run(sys.executable, HERE / "starved_job.py")


def test_threads_asyncio_and_forks_with_both_frameworks():
    run(sys.executable, HERE / "crowded_process.py")
