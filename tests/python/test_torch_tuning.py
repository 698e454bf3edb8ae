"""The auto mode, PyTorch's kernel as a candidate, and what a user sees and steers of tuning."""

import os
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
from support import DEVICE
from torch.nn import functional

import convtune
import convtune.torch
from convtune.torch import _stock

SAFE_OR_TORCH = f"{DEVICE}.safe,torch"


def step(size=8):
    shapes = (2, 8, size, size), (8, 8, 3, 3), (8,)
    tensors = [torch.ones(shape, device=DEVICE, requires_grad=True) for shape in shapes]
    y = functional.conv2d(*tensors)
    dx, dw, dbias = torch.autograd.grad(y.sum(), tensors)
    pixels = 2 * (size - 2) ** 2
    assert y.eq(73).all() and dx.max() == 72 and dw.eq(pixels).all() and dbias.eq(pixels).all()


def algorithms():
    return [row.algorithm for row in convtune.rows()]


def test_shapes_seen_once_are_not_tuned_and_leave_nothing_on_disk():
    with convtune.torch.enable():
        for size in range(8, 40):
            step(size)
    assert convtune.stats()["tuning_seconds"] == 0
    assert {row.source for row in convtune.rows()} == {"estimated"}
    assert not Path(os.environ["CONVTUNE_CACHE_DIR"]).exists()


def test_a_recurring_shape_is_tuned_for_later_jobs_too():
    deadline = time.monotonic() + 600
    with convtune.torch.enable(only=f"{DEVICE}.safe"):
        while convtune.stats()["measured"] < 3:
            assert time.monotonic() < deadline, convtune.report()
            step()
        assert convtune.stats()["tuning_seconds"] > 0
        convtune.reset()
        step()
    assert [row.source for row in convtune.rows()] == ["cached"] * 3


def test_pytorch_takes_what_we_have_no_tuned_kernel_for_without_a_warning(recwarn):
    with convtune.torch.enable(only=SAFE_OR_TORCH):
        step()
    assert algorithms() == ["torch"] * 3
    stats = convtune.stats()
    assert (stats["calls"], stats["delegated"], stats["fallbacks"], len(recwarn)) == (3, 0, 0, 0)


@pytest.fixture
def stock(monkeypatch):
    """Lets a test put something in front of PyTorch's kernels, where Python calls them."""

    def wrap(kernel):
        def wrapped(*arguments, **keywords):
            wrap.calls += 1
            wrap.before()
            return kernel(*arguments, **keywords)

        return wrapped

    wrap.calls, wrap.before = 0, lambda: None
    for name in ("forward", "backward"):
        monkeypatch.setattr(_stock, name, wrap(getattr(_stock, name)))
    return wrap


def test_a_slow_pytorch_loses_and_is_not_timed_again(stock):
    stock.before = lambda: time.sleep(0.1)
    with convtune.torch.enable(mode="measure", only=SAFE_OR_TORCH):
        step()
        calls = stock.calls
        step()
    assert algorithms() == [f"{DEVICE}.safe"] * 3
    assert stock.calls == calls > 0


def test_only_can_exclude_pytorch(stock):
    with convtune.torch.enable(mode="measure", only=f"{DEVICE}.*"):
        step()
    assert stock.calls == 0


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
        RuntimeError("GET was unable to find an engine to execute this computation"),
        RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"),
    ],
    ids=["memory", "engine", "execution"],
)
def test_when_pytorchs_kernel_fails_ours_takes_that_call(stock, error):
    def fail():
        raise error

    stock.before = fail
    with convtune.torch.enable(mode="estimate", only=SAFE_OR_TORCH):
        with pytest.warns(convtune.ConvtuneWarning, match=str(error)[:18]) as caught:
            for _ in range(5):
                step()
        assert (len(caught), stock.calls) == (1, 2)
        assert convtune.stats()["calls"] == convtune.stats()["fallbacks"] == 15
        stock.before = lambda: None
        for _ in range(70):
            step()
    assert convtune.stats()["fallbacks"] == 3 * 64 < convtune.stats()["calls"]


def test_ctrl_c_in_pytorchs_kernel_is_no_failure(stock):
    def interrupt():
        raise KeyboardInterrupt

    stock.before = interrupt
    for mode in ("measure", "estimate"):
        with convtune.torch.enable(mode=mode, only=SAFE_OR_TORCH), pytest.raises(KeyboardInterrupt):
            step()


def test_long_tuning_and_a_spent_budget_get_a_line_each(stock, capfd):
    stock.before = lambda: time.sleep(0.4 if convtune.stats()["tuning_seconds"] < 2.1 else 0)
    with convtune.torch.enable(mode="measure", only=SAFE_OR_TORCH, tuning_budget="2.1s"):
        for size in range(8, 12):
            step(size)
    slow, spent = capfd.readouterr().err.splitlines()
    assert "has taken 2 s" in slow and os.environ["CONVTUNE_CACHE_DIR"] in slow
    assert "budget of 2.1 s is spent" in spent
    assert convtune.stats()["tuning_seconds"] >= 2.1


@pytest.mark.parametrize(
    ("variable", "math", "expected"),
    [("", "strict", "strict"), ("FAST", None, "fast"), ("strict", "default", None)],
)
def test_the_math_mode(monkeypatch, variable, math, expected):
    monkeypatch.setenv("CONVTUNE_MATH", variable)
    with convtune.torch.enable(math=math):
        functional.conv1d(torch.ones(1, 1, 4), torch.ones(1, 1, 2))
    (row,) = convtune.rows()
    assert dict(field.split("=") for field in row.problem.split()[1:]).get("math") == expected


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"math": "exact"}, "math must be default, tf32, strict or fast, not 'exact'"),
        ({"tuning_budget": -1}, "tuning_budget"),
        ({"tuning_budget": "soon"}, "soon"),
        ({"only": ["cpu.*"]}, "only must be"),
    ],
)
def test_bad_settings_are_named(keywords, cause):
    with pytest.raises(ValueError, match=cause):
        convtune.torch.enable(**keywords)


@pytest.mark.skipif(DEVICE != "cpu", reason="a GPU's call returns at once")
@pytest.mark.parametrize("is_backward", [False, True])
def test_other_threads_run_while_pytorch_has_the_call(is_backward):
    x, w = torch.ones(1, 16, 32, 32), torch.ones(16, 16, 3, 3)
    geometry = [1, 1], [1, 1], [1, 1], False, [0, 0], 1
    gate, results = threading.Lock(), []
    other = threading.Thread(target=gate.acquire)
    gate.acquire()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that the other thread runs only if this one lets go of the GIL
    try:
        with convtune.torch.enable():
            other.start()
            gate.release()
            # Freeing a tensor lets go of the GIL too, so the results are kept.
            while other.is_alive() and len(results) < 2000:
                if is_backward:
                    results.append(_stock.backward(x, x, w, geometry, [True, True, False]))
                else:
                    results.append(_stock.forward(x, w, None, *geometry))
            assert not other.is_alive()
    finally:
        sys.setswitchinterval(interval)
        other.join()
