"""What torch.profiler and an NVTX tool see."""

import sys

import pytest
import torch
from support import DEVICE, ROOT, run, run_python
from torch.nn import functional

import convtune
import convtune.torch
from convtune.torch import _profiling


def step():
    x, w = (torch.ones(2, 2, 3, 3, device=DEVICE, requires_grad=True) for _ in range(2))
    torch.autograd.grad(functional.conv2d(x, w).sum(), (x, w))


def our_events(function):
    with torch.autograd.profiler.profile() as profile:
        function()
    return [event.name for event in profile.function_events if "convtune" in event.name]


@pytest.mark.parametrize(
    ("only", "expected"),
    [
        (f"{DEVICE}.safe", [f"{each} {DEVICE}.safe" for each in ("fwd", "dgrad", "wgrad")]),
        (f"{DEVICE}.safe,torch", ["fwd torch", "dgrad+wgrad torch"]),
    ],
)
def test_each_call_shows_with_its_algorithm(only, expected):
    expected = [f"convtune::{name}" for name in expected]
    with convtune.torch.enable(mode="estimate", only=only):
        first = our_events(step)
        step()
        assert our_events(step) == expected
    assert sorted(first) == sorted(expected + ["convtune::plan"] * 3)


def test_a_product_shows_too():
    x = torch.ones(4, 4, device=DEVICE)
    with convtune.torch.enable(mode="estimate", only=f"{DEVICE}.safe"):
        assert (
            our_events(lambda: convtune.torch.linear(x, x))[-1] == f"convtune::gemm {DEVICE}.safe"
        )


def test_no_range_is_made_without_a_profiler(monkeypatch):
    monkeypatch.delattr(_profiling, "_range")
    for only in (f"{DEVICE}.safe", f"{DEVICE}.safe,torch"):
        with convtune.torch.enable(only=only):
            step()


@pytest.fixture(scope="module")
def nvtx_tool(tmp_path_factory):
    tool = tmp_path_factory.mktemp("nvtx") / "tool.so"
    run("cc", "-shared", "-fPIC", ROOT / "tests/python/nvtx_standin.c", "-o", tool)
    return tool


@pytest.mark.skipif(not torch.version.cuda, reason="this PyTorch has no NVTX")
def test_an_nvtx_tool_gets_a_range_for_each_call(nvtx_tool):
    printed = run_python(
        """
        import torch, convtune.torch
        x = torch.ones(2, 2, 3, 3)
        for only in ("cpu.safe", "cpu.safe,torch"):
            with convtune.torch.enable(mode="estimate", only=only):
                torch.conv2d(x, x), torch.conv2d(x, x)
        """,
        NVTX_INJECTION64_PATH=nvtx_tool,
    )
    ours, theirs = (["convtune::fwd " + name, "end"] for name in ("cpu.safe", "torch"))
    assert printed.splitlines() == 2 * ours + 2 * theirs


@pytest.mark.parametrize("tool", ["/no/such/tool.so", "libm.so.6"])
def test_a_tool_that_cannot_be_attached_is_ignored(tool):
    command = "tune", "--device=cpu", "--mode=estimate", "gemm m=2 n=2 k=2"
    printed = run(sys.executable, "-m", "convtune", *command, NVTX_INJECTION64_PATH=tool)
    assert "1 estimated" in printed
