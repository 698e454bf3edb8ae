"""What a PyTorch model may rely on: strides, odd inputs, autocast, compilation and flags."""

import copy
import itertools
import warnings
from random import Random

import pytest
import torch
from support import DEVICE, FULL, only_in_full
from torch import nn
from torch.nn import functional

import convtune
import convtune.torch

pytestmark = pytest.mark.usefixtures("unmeasured")


@pytest.fixture(autouse=True)
def exact_and_seeded():
    torch.backends.cudnn.conv.fp32_precision = "ieee"
    torch.manual_seed(0)


def random(*shape, dtype=torch.float32):
    return torch.randn(*shape, dtype=dtype, device=DEVICE)


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def sliced(tensor):
    return torch.stack([tensor, tensor], -1)[..., 1]


def expanded(tensor):
    return tensor[:1].expand(tensor.shape)


def misaligned(tensor):
    return torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view(tensor.shape)


def with_gradients(function, *tensors):
    tensors = [each.detach().requires_grad_() for each in tensors]
    result = function(*tensors)
    return result, *torch.autograd.grad(result.sin().sum(), tensors)


def significant_strides(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("kind", ["conv", "conv_transpose"])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_any_strides_give_pytorchs_values_and_strides(rank, kind, dtype):
    stock, ours = (getattr(home, f"{kind}{rank}d") for home in (functional, convtune.torch))
    forms = [torch.clone, channels_last, sliced, expanded, misaligned]
    cases = list(itertools.product(forms, forms, (1, 2), (1, 3)))[:: 1 if FULL else 7]
    for x_form, w_form, batch, size in cases:
        x = x_form(random(batch, 4, *[5] * rank, dtype=dtype))
        w = w_form(random(4, 4, *[size] * rank, dtype=dtype) / 8)
        tensors = x, w, sliced(random(4, dtype=dtype))
        expected = with_gradients(stock, *tensors)
        with convtune.torch.enable():
            enabled = with_gradients(stock, *tensors)
        for results in (enabled, with_gradients(ours, *tensors)):
            torch.testing.assert_close(results, expected, rtol=1e-4, atol=2e-4)
            assert [*map(significant_strides, results)] == [*map(significant_strides, expected)]
    assert convtune.stats()["calls"] == 6 * len(cases)


@pytest.mark.parametrize(("stride", "dilation", "extra"), [(3, 1, 2), (1, 3, 2), (2, 4, 3)])
def test_output_padding(stride, dilation, extra):
    keywords = {"stride": stride, "dilation": dilation, "output_padding": extra, "groups": 2}
    tensors = [random(*shape, dtype=torch.float64) for shape in ((2, 4, 5, 4), (4, 3, 3, 2), (6,))]
    ours, stock = (
        with_gradients(lambda *t, f=home.conv_transpose2d: f(*t, padding=1, **keywords), *tensors)
        for home in (convtune.torch, functional)
    )
    torch.testing.assert_close(ours, stock)
    assert convtune.stats()["calls"] == 3


def test_an_empty_batch_has_zero_gradients():
    with convtune.torch.enable():
        y, dx, dw = with_gradients(functional.conv2d, random(0, 3, 8, 8), random(4, 3, 3, 3))
    assert (y.shape, dx.shape) == ((0, 4, 6, 6), (0, 3, 8, 8))
    assert not dw.any()
    assert convtune.stats()["delegated"] == 0


def test_enable_nests_and_disable_gives_back():
    def calls_made():
        before = convtune.stats()["calls"]
        functional.conv2d(random(1, 2, 5, 5), random(3, 2, 3, 3))
        return convtune.stats()["calls"] - before

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        convtune.torch.enable()
        with convtune.torch.enable(workspace=0):
            assert calls_made() == 1
        assert calls_made() == 1
        convtune.torch.disable()
        assert calls_made() == 0
    assert convtune.stats()["plans"] == 2


def test_the_environment_can_disable_everything(monkeypatch):
    monkeypatch.setenv("CONVTUNE_DISABLE", "1")
    x, w = random(1, 2, 5, 5), random(3, 2, 3, 3)
    with convtune.torch.enable():
        assert torch.equal(functional.conv2d(x, w), convtune.torch.conv2d(x, w))
        convtune.torch.linear(x, x[0, 0])
    assert convtune.stats()["calls"] == 0


def test_the_workspace_limit_holds():
    with convtune.torch.enable(workspace="1K"):
        with_gradients(functional.conv2d, random(2, 64, 14, 14), random(64, 64, 3, 3))
    assert [row.workspace <= 1024 for row in convtune.rows()] == [True] * 3


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"mode": "fast"}, "mode must be"),
        ({"workspace": "lots"}, "lots"),
        ({"workspace": -1}, "-1"),
    ],
)
def test_bad_settings_are_named(keywords, cause):
    with pytest.raises(ValueError, match=cause):
        convtune.torch.enable(**keywords)
    assert not convtune.torch.is_enabled()


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("CONVTUNE_WORKSPACE", "lots")
    with pytest.raises(convtune.InvalidArgumentError, match="CONVTUNE_WORKSPACE"):
        convtune.torch.conv1d(random(1, 1, 4), random(1, 1, 2))


def test_integers_are_delegated_with_one_warning():
    x, w = torch.arange(25).view(1, 1, 5, 5), torch.ones(1, 1, 2, 2, dtype=torch.int64)
    expected = functional.conv2d(x, w)
    with pytest.warns(convtune.ConvtuneWarning, match="int64") as caught, convtune.torch.enable():
        results = [functional.conv2d(x, w), functional.conv2d(x, w), convtune.torch.conv2d(x, w)]
    assert all(torch.equal(result, expected) for result in results)
    assert len(caught) == 1
    assert (convtune.stats()["calls"], convtune.stats()["delegated"]) == (0, 3)


def test_complex_and_sparse_tensors_are_delegated():
    x, w = random(1, 2, 5, dtype=torch.complex64), random(3, 2, 2, dtype=torch.complex64)
    matrix = random(3, 3)
    with pytest.warns(convtune.ConvtuneWarning, match="complex, sparse"):
        results = convtune.torch.conv1d(x, w), convtune.torch.linear(matrix.to_sparse(), matrix)
    torch.testing.assert_close(results, (functional.conv1d(x, w), matrix @ matrix.T))
    assert convtune.stats()["delegated"] == 2


def outcome_of(function):
    try:
        return function()
    except RuntimeError as error:
        return str(error)


@pytest.mark.parametrize("seed", range(20 if FULL else 1))
def test_random_calls_end_as_pytorchs_do(seed):
    draw, computed = Random(seed), 0
    for _ in range(200):
        rank, groups, transposed = draw.randint(1, 3), draw.randint(1, 2), draw.random() < 0.5

        def each(*choices, rank=rank):
            return draw.choices(choices, k=rank)

        c, k = draw.choice((1, 3)), draw.choice((1, 2))
        w_channels = (groups * c, k) if transposed else (groups * k, c)
        shapes = (draw.randint(1, 2), groups * c, *each(1, 5, 6)), (*w_channels, *each(1, 2, 3))
        x, w = (draw.choice((torch.clone, channels_last))(random(*shape)) for shape in shapes)
        extra = each(0, 0, 0, 1) if transposed else [0]
        geometry = each(1, 2, 3), each(0, 1, 2), each(1, 2), transposed, extra, groups

        def call(x=x, w=w, geometry=geometry):
            return with_gradients(lambda *both: torch.convolution(*both, None, *geometry), x, w)

        expected = outcome_of(call)
        with convtune.torch.enable():
            results = outcome_of(call)
        if isinstance(expected, str):
            assert results == expected
        else:
            computed += expected[0].numel() > 0
            torch.testing.assert_close(results, expected, rtol=1e-3, atol=1e-3)
            assert significant_strides(results[0]) == significant_strides(expected[0])
    assert convtune.stats()["calls"] >= 3 * computed > 300


def test_a_fallback_is_one_warning_with_its_cause(monkeypatch):
    monkeypatch.setenv("CONVTUNE_ONLY", "nothing.*")
    with pytest.warns(convtune.ConvtuneWarning, match="nothing that matches") as caught:
        for size in (5, 5, 6):
            with_gradients(convtune.torch.conv2d, random(1, 2, size, size), random(3, 2, 3, 3))
    assert len(caught) == 1
    assert convtune.stats()["fallbacks"] == 9


def test_autocast():
    x, w, bias = random(2, 8, 6, 6), random(8, 8, 3, 3), random(8)
    with torch.autocast(DEVICE, torch.bfloat16):
        expected = with_gradients(lambda *t: functional.conv2d(*t).float() / 64, x, w, bias)
        ours = with_gradients(lambda *t: convtune.torch.conv2d(*t).float() / 64, x, w, bias)
        with convtune.torch.enable():
            enabled = with_gradients(lambda *t: functional.conv2d(*t).float() / 64, x, w, bias)
        assert convtune.torch.linear(x, x[0, 0]).dtype == torch.bfloat16
    torch.testing.assert_close((ours, enabled), (expected, expected), rtol=2e-2, atol=1e-2)
    assert ["dtype=bf16" in row.problem for row in convtune.rows()] == [True] * 4


def test_inference_mode_and_per_sample_gradients():
    x, w = random(3, 2, 6, 6), random(4, 2, 3, 3)

    def per_sample(conv):
        gradient = torch.func.grad(lambda w, x: conv(x, w).sin().sum())
        return torch.func.vmap(gradient, in_dims=(None, 0))(w, x)

    expected = per_sample(functional.conv2d), functional.conv2d(x, w)
    with convtune.torch.enable():
        gradients = per_sample(functional.conv2d)
        with torch.inference_mode():
            y = functional.conv2d(x, w)
    assert convtune.stats()["calls"] == 3
    torch.testing.assert_close((gradients, y), expected, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(per_sample(convtune.torch.conv2d), expected[0], rtol=1e-4, atol=1e-4)


def test_the_deterministic_flag_gives_the_same_bits_at_any_thread_count(monkeypatch):
    monkeypatch.setenv("CONVTUNE_MODE", "measure")
    tensors, results = (random(4, 32, 20, 20), random(32, 32, 3, 3)), []
    seed, threads = random(4, 32, 18, 18), torch.get_num_threads()
    torch.use_deterministic_algorithms(True)
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            y = convtune.torch.conv2d(*(each.requires_grad_() for each in tensors))
            results.append((y, *torch.autograd.grad(y, tensors, seed)))
    finally:
        torch.use_deterministic_algorithms(False)
        torch.set_num_threads(threads)
    torch.testing.assert_close(*results, rtol=0, atol=0)
    assert convtune.stats()["measured"] == 0


def test_tf32_follows_pytorchs_old_and_new_flags():
    from convtune.torch._stock import allows_tf32

    assert not allows_tf32("conv")
    torch.backends.cudnn.conv.fp32_precision = "tf32"
    assert allows_tf32("conv")
    convtune.torch.conv2d(random(1, 2, 5, 5), random(3, 2, 3, 3))
    assert ("math=tf32" in convtune.rows()[0].problem) == (DEVICE != "cpu")
    for allowed in (False, True):
        torch._C._set_cudnn_allow_tf32(allowed)  # OpInfo's module locks cudnn.allow_tf32
        assert allows_tf32("conv") == allowed


def small_model(rank):
    conv, transposed = (getattr(nn, f"{kind}{rank}d") for kind in ("Conv", "ConvTranspose"))
    layers = conv(3, 8, 3, padding="same"), nn.Tanh(), transposed(8, 4, 3, 2, output_padding=1)
    return nn.Sequential(*layers).to(DEVICE)


@pytest.mark.parametrize(
    ("rank", "form"),
    itertools.product((1, 2, 3), (torch.clone, channels_last)) if FULL else [(3, channels_last)],
)
def test_compile(rank, form):
    model, x = small_model(rank), form(random(2, 3, *[6] * rank))
    expected = with_gradients(model, x)
    torch.compiler.reset()
    with convtune.torch.enable():
        results = with_gradients(torch.compile(model, fullgraph=True), x)
    torch.testing.assert_close(results, expected, rtol=1e-4, atol=1e-4)
    assert convtune.stats()["calls"] >= 6


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=only_in_full)])
def test_compile_the_functional_forms(backend):
    def network(home, x, w):
        y = home.conv2d(x, w, padding="same").tanh()
        return home.linear(home.conv_transpose2d(y, w, stride=2), x.new_ones(3, 12))

    torch.compiler.reset()
    compiled = torch.compile(
        lambda *t: network(convtune.torch, *t), fullgraph=True, backend=backend
    )
    for batch in (2, 3):  # the second makes the batch symbolic
        tensors = channels_last(random(batch, 3, 6, 6)), random(4, 3, 2, 2) / 4
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            expected = with_gradients(lambda *t: network(functional, *t), *tensors)
        results = with_gradients(compiled, *tensors)
        torch.testing.assert_close(results, expected, rtol=1e-4, atol=1e-3)
    assert convtune.stats()["calls"] == 16


@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
@pytest.mark.parametrize("form", [torch.contiguous_format, torch.channels_last], ids=str)
def test_listed_problems_are_those_that_run(form, autocast):
    model = nn.Sequential(small_model(2), nn.BatchNorm2d(4), *[nn.Conv2d(4, 4, 1)] * 2)
    model, x = model.to(DEVICE, memory_format=form), random(2, 3, 8, 8).to(memory_format=form)
    state = copy.deepcopy(model.state_dict())
    listed = convtune.torch.list_problems(model, x, autocast=autocast)
    assert convtune.stats()["plans"] == 0
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    with convtune.torch.enable():
        with torch.autocast(DEVICE, torch.bfloat16, enabled=autocast is not None):
            y = model(x)
        y.sum().backward()
    ran = [f"{row.problem} count={row.calls}" for row in convtune.rows()]
    assert sorted(listed.splitlines()) == sorted(ran)
    assert len(ran) == 8
    assert all(row.problem in convtune.report() for row in convtune.rows())


def test_pretrained_resnet18_gives_the_same_logits():
    timm = pytest.importorskip("timm")
    try:
        model = timm.create_model("resnet18.a1_in1k", pretrained=True).to(DEVICE).eval()
    except OSError as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    x = random(2, 3, 224, 224)
    with torch.no_grad():
        expected = model(x)
        with convtune.torch.enable(mode="measure" if FULL else "estimate"):
            torch.testing.assert_close(model(x), expected, rtol=0, atol=1e-3)
    assert convtune.stats()["calls"] == 20
