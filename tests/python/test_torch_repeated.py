"""Calls that recur on the CPU, which the compiled kernels repeat without Python."""

import contextlib
import random
import sys
import threading
from pathlib import Path

import pytest
import torch
from torch.nn import functional

import convtune
import convtune.torch
from convtune import _native
from convtune.torch import _convolution, _override, _stock

OURS, THEIRS = (
    {"mode": "estimate", "only": "cpu.*"},
    {"mode": "estimate", "only": "cpu.safe,torch"},
)
both_winners = pytest.mark.parametrize("settings", [OURS, THEIRS], ids=["ours", "theirs"])
needs_c_abi = pytest.mark.skipif(torch.__version__ < (2, 14), reason="its C ABI lacks too much")


def last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def at_odd_address(tensor):
    memory = bytearray(tensor.nbytes + 1)
    return torch.frombuffer(memory, dtype=tensor.dtype, offset=1).view(tensor.shape).copy_(tensor)


def spread(tensor):
    return torch.stack([tensor, tensor], -1)[..., 0]


def layer(rank=2, transposed=False, bias=None, place=(), needs=(1, 1, 1), dtype=torch.float32):
    """A step that gives the output and the wanted gradients. Its sums are exact."""
    generator = torch.Generator().manual_seed(0)
    for_x, for_w, for_dy = (*place, *[torch.clone] * 3)[:3]

    def draw(*shape):
        return torch.randint(-2, 3, shape, generator=generator).to(dtype)

    tensors = [for_x(draw(2, 8, *(9, 8, 7)[:rank])), for_w(draw(8, 4, *(3, 2, 2)[:rank]))]
    tensors += [bias(draw(8))] if bias else []
    wanted = [each.requires_grad_() for each, need in zip(tensors, needs, strict=False) if need]
    window = {"stride": (2, 1, 1), "padding": (0, 1, 2), "dilation": (1, 2, 1)}
    window = {name: values[:rank] for name, values in window.items()}
    function = getattr(functional, f"conv{'_transpose' * transposed}{rank}d")
    dy = for_dy(draw(*function(*tensors, **window, groups=2).shape))

    def step():
        y = function(*tensors, **window, groups=2)
        return y, *torch.autograd.grad(y, wanted, dy)

    step.tensors = tensors
    return step


LAYERS = {
    "plain": {},
    "channels last": {"place": (last, last, last)},
    "bias": {"bias": torch.clone},
    "transposed": {"transposed": True, "bias": torch.clone},
    "transposed, channels last": {"transposed": True, "place": (last, last, last)},
    "1-D": {"rank": 1},
    "3-D": {"rank": 3},
    "f64": {"dtype": torch.float64},
    "input alone": {"needs": (1, 0)},
    "weight alone": {"needs": (0, 1)},
    "bias alone": {"bias": torch.clone, "needs": (0, 0, 1)},
    "frozen weight": {"bias": torch.clone, "needs": (1, 0, 1)},
    "mixed layouts": {"place": (last, torch.clone, spread)},
    "spread bias": {"bias": spread},
}


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0, check_stride=True)


@contextlib.contextmanager
def python_kernels_entered():
    entered = []

    def note(frame, event, _):
        if event == "call" and Path(frame.f_code.co_filename).name == "_convolution.py":
            entered.append(frame.f_code.co_name)

    sys.setprofile(note)
    try:
        yield entered
    finally:
        sys.setprofile(None)


@both_winners
@pytest.mark.parametrize("name", LAYERS)
def test_later_calls_are_as_the_first(name, settings):
    step = layer(**LAYERS[name])
    expected = step()
    references = [each._use_count() for each in step.tensors]
    with convtune.torch.enable(**settings):
        assert_same(step(), expected)
        calls = convtune.stats()["calls"]
        assert_same(step(), expected)
        assert_same(step(), expected)
    assert (convtune.stats()["calls"], convtune.stats()["fallbacks"]) == (3 * calls, 0)
    assert [each._use_count() for each in step.tensors] == references


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["oneDNN", "im2col"])
def test_pytorchs_backends_get_the_call_that_it_would_give_them(dtype):
    draw = random.Random(0)
    for _ in range(60):
        rank, n, c, k = (draw.randint(1, 2), *draw.choices([1, 2, 3], k=3))
        shapes = (n, c, *draw.choices([5, 6], k=rank)), (k, c, *draw.choices([1, 2, 4], k=rank))
        x, w = (draw.choice([torch.clone, last])(torch.randn(each, dtype=dtype)) for each in shapes)
        bias = draw.choice([None, torch.randn(k, dtype=dtype)])
        stride, padding = (draw.choices([1, 2, 3], k=draw.choice([1, rank])) for _ in range(2))
        arguments = x, w, bias, stride, padding, [1], False, [0], 1
        expected = torch.convolution(*arguments)
        with convtune.torch.enable(**THEIRS):
            torch.convolution(*arguments)
            with python_kernels_entered() as entered:
                assert_same(torch.convolution(*arguments), expected)
        assert not entered or torch.__version__ < (2, 14)


@needs_c_abi
@both_winners
@pytest.mark.parametrize("name", ["plain", "channels last", "1-D", "f64", "input alone"])
def test_later_calls_stay_out_of_python(name, settings):
    step = layer(**LAYERS[name])
    with convtune.torch.enable(**settings):
        with python_kernels_entered() as first:
            step()
        with python_kernels_entered() as second:
            step()
    assert {"forward", "backward"} <= set(first) and second == []


def test_the_same_signature_at_an_odd_address():
    step, odd_step = layer(), layer(place=[at_odd_address] * 3)
    with convtune.torch.enable(**OURS):
        assert_same(step(), odd_step())


@pytest.mark.parametrize("failed", [0, 1], ids=["input", "weight"])
@pytest.mark.parametrize("name", ["plain", "bias"])
def test_each_gradient_has_its_own_winner(name, failed):
    step = layer(**LAYERS[name])
    expected = step()
    with convtune.torch.enable(**THEIRS):
        step()
        (described,) = _convolution.backwards.values()
        _native.note_rival_failure(-1, described.launches[failed].request)
        assert_same(step(), expected)
    assert convtune.stats()["fallbacks"] == 1


def test_a_changed_setting_is_seen_at_once():
    step = layer()
    threads = torch.get_num_threads()
    changes = [
        (torch._C._set_deterministic_algorithms, True, False),
        (torch.set_num_threads, threads + 1, threads),
        (torch._C._set_mkldnn_enabled, False, True),
        (lambda name: setattr(torch.backends.mkldnn.conv, "fp32_precision", name), "tf32", "none"),
        (lambda settings: convtune.torch.enable(**settings), OURS, THEIRS),
    ]
    with convtune.torch.enable(**THEIRS):
        for change, new, old in changes:
            step(), step()
            plans = convtune.stats()["plans"]
            change(new)
            try:
                step()
            finally:
                change(old)
            assert convtune.stats()["plans"] == plans + 3, new


@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
@pytest.mark.parametrize(
    ("inner", "dtype", "rescued"),
    [("mkldnn_convolution", torch.float32, 1), ("cat", torch.float64, 3)],
)
def test_a_later_call_is_rescued_too(inner, dtype, rescued):
    """In f64, PyTorch joins the groups' results with cat, in all three passes."""

    def fail(*_):
        raise RuntimeError("no engine")

    step = layer(dtype=dtype)
    expected = step()
    with convtune.torch.enable(**THEIRS), torch.library._scoped_library("aten", "IMPL") as library:
        step(), step()
        library.impl(inner, fail, "CPU")
        with pytest.warns(convtune.ConvtuneWarning, match="takes over: no engine"):
            found = step()
    assert_same(found, expected)
    assert (convtune.stats()["calls"], convtune.stats()["fallbacks"]) == (9, rescued)


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit, convtune.OutOfMemoryError])
def test_an_exception_keeps_its_type(monkeypatch, error):
    def fail(*_):
        raise error("stop")

    x = torch.ones(1, 1, 4, requires_grad=True)
    y = functional.conv1d(x, x)
    geometry = [1], [0], [1], False, [0], 1
    monkeypatch.setattr(_stock, "as_rival", fail)
    with convtune.torch.enable():
        for call in (
            lambda: functional.conv1d(x, x),
            lambda: torch.ops.aten.convolution_backward(y, x, x, None, *geometry, [True] * 3),
            lambda: torch.autograd.grad(y, x),
        ):
            with pytest.raises(error, match="stop"):
                call()


def test_a_list_too_long_is_pytorchs_to_refuse():
    x = torch.ones(1, 1, 4)
    with convtune.torch.enable(), pytest.raises(RuntimeError, match=r"stride=\[1, 2, 3, 4, 5\]"):
        torch.convolution(x, x, None, [1, 2, 3, 4, 5], [0], [1], False, [0], 1)


@both_winners
def test_threads_call_while_another_resets(settings):
    step, results = layer(bias=torch.clone), []
    expected = step()
    threads = [
        threading.Thread(target=lambda: results.extend(step() for _ in range(30))) for _ in range(2)
    ]
    with convtune.torch.enable(**settings):
        for thread in threads:
            thread.start()
        for _ in range(10):
            convtune.reset()
        for thread in threads:
            thread.join()
    assert_same(results, [expected] * 60)


@both_winners
def test_a_pytorch_without_the_c_abi_is_served_by_python(monkeypatch, settings):
    for name in ("signature", "run_stock"):
        monkeypatch.setattr(_native, name, lambda *_: None)
    monkeypatch.setattr(_override, "_put_behind_compiled_kernels", bool)
    step = layer(bias=torch.clone)
    expected = step()
    with convtune.torch.enable(**settings):
        step()
        with python_kernels_entered() as entered:
            assert_same(step(), expected)
    assert "backward" in entered and "describe_backward" not in entered
    assert convtune.stats()["calls"] == 6
