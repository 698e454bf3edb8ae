"""backend="convtune": its values and what it fuses, with graphs interpreted in place of C++."""

import copy
import re

import pytest
import torch
from chains import ACTIVATIONS, Residual, make_norm, random_chain, randomized
from compile_support import (
    assert_as_close_as_stock,
    assert_fused,
    check,
    compiled,
    fused,
    step,
    without_code_generation,
)
from support import DEVICE, FULL, ROOT, only_in_full
from torch import distributed, nn
from torch._subclasses import FakeTensorMode
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import convtune
from convtune.torch.compile._rewrite import Policy

pytestmark = pytest.mark.filterwarnings("error::convtune.ConvtuneWarning")


@pytest.fixture(autouse=True)
def graphs(monkeypatch, unmeasured):
    torch.manual_seed(0)
    with without_code_generation(monkeypatch) as found:
        yield found


def conv(channels=4, outputs=4, **keys):
    return nn.Conv2d(channels, outputs, 3, padding=1, **{"bias": False} | keys)


def layer_between(*middle):
    return randomized(nn.Sequential(conv(), *middle, conv(4, 6)))


def image(batch=3, height=7, width=6):
    return torch.randn(batch, 4, height, width)


def assert_fused_between(scope, activation):
    prologue = f"a_norm={scope} a_act={activation}"
    assert_fused(
        f"fwd stats={scope}",
        f"fwd {prologue}",
        f"dgrad gate_norm={scope} gate_act={activation}",
        f"wgrad {prologue}",
        f"dgrad a_norm={scope} a_addend=1",
        f"wgrad b_norm={scope} b_addend=1",
    )


@pytest.mark.parametrize(
    ("norm", "activation", "inplace"),
    [
        ("batch", "relu", True),
        ("batch", "relu6", True),
        ("instance", "leaky_relu", True),
        ("group", "silu", True),
        ("tracked instance", "gelu", False),
        ("batch", "hardswish", False),
    ],
)
def test_a_norm_and_an_activation_between_two_layers(norm, activation, inplace, graphs):
    model = layer_between(make_norm(norm, 2, 4), ACTIVATIONS[activation](inplace=inplace))
    ours, stock = check(model, image(), image())
    assert_fused_between("channel" if norm == "batch" else "sample", activation)
    assert all(ours[name].stride() == stock[name].stride() for name in stock)
    # Of that size, only the input and the first layer's raw result are kept.
    kept = [each.meta["val"] for each in graphs[1].graph.find_nodes(op="placeholder")]
    assert sum(each.numel() == image().numel() for each in kept) == 2


@pytest.mark.parametrize("seed", range(100) if FULL else range(12, 18))
def test_random_chains(seed):
    model, x = random_chain(seed)
    ours, _ = check(model, x)
    assert ours["output 0"].stride()[1:] == model.to(DEVICE)(x.to(DEVICE)).stride()[1:]
    assert len(fused()) >= 6 and any(len(keys) > 1 for keys in fused())


@only_in_full
@pytest.mark.parametrize("name", ["mobilenet_v2", "resnet50", "unet3d", "vae"])
def test_whole_models(name, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "python/benchmarks")
    from models import make_job

    model, inputs, _ = make_job(name, batch=2)
    for module in model.modules():
        if isinstance(module, nn.Dropout):  # whose masks Inductor draws in another way
            module.eval()
    model, inputs = model.to(DEVICE), inputs.to(DEVICE)
    own, exact = copy.deepcopy(model), copy.deepcopy(model).double()
    # One ReLU that a rounding tips over can make stock's error ten times that in its other layout.
    layout = torch.channels_last if inputs.dim() == 4 else torch.channels_last_3d
    other = step(copy.deepcopy(model).to(memory_format=layout), inputs.to(memory_format=layout))
    ours = step(own, inputs, compiled(own))
    assert_as_close_as_stock(ours, step(model, inputs), step(exact, inputs.double()), other)
    fusing = sum(row.calls for row in convtune.rows() if re.search("_norm=|stats=", row.problem))
    assert fusing > convtune.stats()["calls"] / 2


class Function(nn.Module):
    """A model whose forward pass is a function of its layers and its input."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, randomized(nn.ModuleList(layers))

    def forward(self, x):
        return self.function(*self.layers, x)


@pytest.mark.parametrize("norm", ["batch", "group"])
def test_a_mean_of_1000_deviations_and_a_gamma_of_zero(norm):
    model = layer_between(make_norm(norm, 2, 4), nn.LeakyReLU(0.1))
    model[0] = conv(bias=True)
    x = image(4, 16, 16)
    model[0].bias.data.fill_(1000 * model[0](x).std().item())
    model[1].weight.data[1:3] = 0
    ours, _ = check(model, x)
    assert ours["1.weight.grad"][1:3].abs().min() > 0
    scope = "channel" if norm == "batch" else "sample"
    assert_fused(f"fwd stats={scope}", f"wgrad b_norm={scope} b_addend=1 bias_grad=1")


def test_a_residual_block_whose_results_have_several_users():
    def block(first, norm, second, other_norm, third, x):
        x = first(x)
        middle = functional.relu(norm(x))
        y = other_norm(second(middle))
        y += middle
        y = y.relu_()
        return third(y) + y, middle.mean((2, 3))

    norms = nn.BatchNorm2d(4), nn.BatchNorm2d(4)
    check(Function(block, conv(), norms[0], conv(), norms[1], conv()), image())
    assert_fused(
        "fwd a_norm=channel a_act=relu stats=channel",
        "fwd residual=1",
        "dgrad residual=1 gate_act=relu",
        "wgrad a_norm=channel a_act=relu b_norm=channel b_addend=1",
    )


def test_a_gradient_with_two_users_still_gives_its_sums():
    block = Residual(conv(), nn.BatchNorm2d(4))
    check(layer_between(block), image())
    assert_fused("dgrad gate_norm=channel", "dgrad a_norm=channel a_addend=1 residual=1")


def test_a_wide_window_has_its_gradient_made_once():
    check(randomized(nn.Sequential(conv(16), nn.BatchNorm2d(4))), torch.randn(2, 16, 5, 5))
    assert_fused("fwd stats=channel", *(["dgrad", "wgrad"] if DEVICE == "cpu" else []))


def test_activations_without_a_norm():
    def network(first, second, third, x):
        x = second(functional.relu(first(x)))
        return third(x * torch.sigmoid(x))

    check(Function(network, conv(bias=True), conv(), conv()), image())
    assert_fused("fwd act=relu", "dgrad gate_act=relu", "wgrad bias_grad=1")
    assert_fused("fwd a_act=silu", "dgrad gate_act=silu", "wgrad a_act=silu")


def test_leaky_relus_with_two_slopes_are_not_mixed_up():
    first, second = nn.LeakyReLU(0.1, inplace=True), nn.LeakyReLU(3, inplace=True)
    check(layer_between(nn.BatchNorm2d(4), first, conv(), second), image())
    assert_fused("fwd a_norm=channel a_act=leaky_relu")


@pytest.mark.parametrize("kind", ["eval", "frozen"])
def test_a_norm_with_fixed_statistics(kind):
    from torchvision.ops import FrozenBatchNorm2d

    norm = FrozenBatchNorm2d(4) if kind == "frozen" else nn.BatchNorm2d(4).eval()
    check(layer_between(norm, nn.ReLU()), image())
    prologue = "a_norm=channel a_act=relu"
    assert_fused(f"fwd {prologue}", f"wgrad {prologue}", "dgrad gate_norm=channel gate_act=relu")
    assert not any("stats=channel" in each for each in fused())


def test_inference():
    model = layer_between(Residual(nn.BatchNorm2d(4), nn.GELU(), conv()), nn.SiLU()).eval()
    with torch.no_grad():
        ours, stock = check(model, image())
    assert ours["output 0"].stride() == stock["output 0"].stride()
    assert_fused("fwd a_norm=channel a_act=gelu residual=1 act=silu")


def test_a_cumulative_average():
    """Dynamo reads the count of batches in Python, which breaks the graph at the norm."""

    def network(first, norm, second, x):
        return second(norm(first(x)).relu())

    model = Function(network, conv(), nn.BatchNorm2d(4, momentum=None), conv(4, 6))
    check(model, image(), image(), fullgraph=False)
    assert convtune.stats()["calls"] == 12


@pytest.mark.parametrize(("norm", "scope"), [("batch", "channel"), ("group", "sample")])
def test_autocast(norm, scope):
    model = layer_between(make_norm(norm, 2, 4), nn.SiLU())
    check(model, image(), autocast=torch.bfloat16)
    if DEVICE == "cpu" or norm == "batch":  # a GPU's group norm stays in f32
        assert_fused_between(scope, "silu")
    assert all("dtype=bf16" in row.problem for row in convtune.rows())


def test_dynamic_shapes_compile_once(graphs):
    up = nn.ConvTranspose2d(4, 4, 3, stride=2, output_padding=1)
    model = layer_between(nn.BatchNorm2d(4), nn.ReLU(), up, nn.InstanceNorm2d(4), nn.SiLU())
    check(model, image(3, 7, 6), image(2, 5, 9), dynamic=True)
    assert len(graphs) == 2
    assert_fused("dgrad a_norm=channel a_act=relu stats=sample", "fwd a_norm=sample a_act=silu")


def test_a_checkpoint_keeps_only_its_input(graphs):
    model = layer_between(nn.GroupNorm(2, 4), nn.SiLU())
    check(Function(lambda layers, x: checkpoint(layers, x, use_reentrant=False), model), image())
    assert_fused_between("sample", "silu")
    kept = [each.meta["val"] for each in graphs[1].graph.find_nodes(op="placeholder")]
    assert sum(each.numel() == image().numel() for each in kept) == 1


class _Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def test_what_changes_a_gradient_or_reads_strides_is_respected():
    def network(first, norm, second, x):
        y = first(x)
        with torch.no_grad():
            constant = norm(y).relu()
        z = second(_Reversed.apply(norm(y)).relu()) + second(constant)
        return (
            z.view(3, -1),
            z.as_strided((5,), (7,)).clone(),
            functional.gelu(y, approximate="tanh"),
        )

    check(Function(network, conv(), nn.BatchNorm2d(4), conv()), image())
    assert_fused("fwd stats=channel", "fwd a_norm=channel a_act=relu")


def test_an_input_that_changes_after_the_forward_pass():
    """Only the norm's result, and not its input, is kept for the weight's gradient."""
    model = nn.Sequential(nn.BatchNorm2d(4, affine=False).eval(), nn.ReLU(), conv()).to(DEVICE)
    x = image().to(DEVICE)
    (expected,) = torch.autograd.grad(model(x).sum(), model[2].weight)
    loss = compiled(model)(x).sum()
    x.zero_()
    torch.testing.assert_close(torch.autograd.grad(loss, model[2].weight)[0], expected)


class Scaled(nn.Module):
    """A frozen norm, whose vectors stay in f32."""

    def __init__(self):
        super().__init__()
        self.scale, self.shift = (torch.randn(4, 1, 1, device=DEVICE) for _ in range(2))

    def forward(self, x):
        return x * self.scale + self.shift


def test_a_frozen_norm_of_a_narrower_type():
    model, x = layer_between(Scaled(), nn.ReLU()).to(DEVICE).double(), image().to(DEVICE).double()
    with torch.no_grad():
        torch.testing.assert_close(compiled(model)(x), model(x))
    assert_fused("fwd a_norm=channel a_act=relu")


@pytest.mark.parametrize("changed", ["shift", "bias", "result"])
def test_what_pytorch_does_not_keep_may_change_before_the_backward_pass(changed):
    def network(first, norm, second, x):
        y = first(x)
        return second(norm(y).relu()), y if changed == "result" else None

    def gradient(run):
        out, y = run(x)
        (y if changed == "result" else getattr(norm, changed)).detach().add_(1)
        return torch.autograd.grad(out.sum(), model.layers[0].weight)[0]

    norm = nn.BatchNorm2d(4).requires_grad_(False) if changed == "bias" else Scaled()
    model = Function(network, conv(), norm, conv()).to(DEVICE)
    x = image().to(DEVICE, memory_format=torch.channels_last)
    (expected,) = torch.autograd.grad(model(x)[0].sum(), model.layers[0].weight)
    torch.testing.assert_close(gradient(compiled(model)), expected, atol=1e-4, rtol=1e-4)


def test_a_result_shares_memory_with_its_views():
    def network(layers, x):
        y = layers(x)
        return y, y[:, :2]

    model = Function(network, layer_between(nn.BatchNorm2d(4), nn.ReLU())).to(DEVICE).eval()
    with torch.no_grad():
        y, view = compiled(model)(image().to(DEVICE))
    assert y.is_contiguous() and view.data_ptr() == y.data_ptr()


def test_pytorchs_kernel_can_take_every_fused_call(monkeypatch):
    monkeypatch.setenv("CONVTUNE_ONLY", "torch")
    up = nn.ConvTranspose2d(4, 4, 2, stride=2)
    middle = Residual(nn.GroupNorm(2, 4), nn.SiLU(), conv(bias=True)), nn.ReLU(), up
    check(layer_between(*middle, nn.BatchNorm2d(4), nn.LeakyReLU(0.3)), image())
    assert {row.algorithm for row in convtune.rows()} == {"torch"}
    assert_fused("fwd a_norm=sample a_act=silu residual=1 act=relu")


def test_without_fusing_convolutions_are_still_ours():
    check(layer_between(nn.BatchNorm2d(4), nn.ReLU()), image(), options={"convtune.fuse": False})
    assert sorted(map(tuple, fused())) == sorted([("fwd",), ("dgrad",), ("wgrad",)] * 2)


def test_the_variable_turns_it_off(monkeypatch):
    monkeypatch.setenv("CONVTUNE_DISABLE", "1")
    check(layer_between(nn.ReLU()), image())
    assert convtune.stats()["calls"] == 0


def test_inductors_modes_and_options_are_passed_on():
    seen = []
    options = {"joint_custom_pre_pass": lambda graph: seen.extend(n.target for n in graph.nodes)}
    with torch.no_grad():
        check(layer_between(), image(), options=options)
        check(layer_between(), image(), options=None, mode="max-autotune-no-cudagraphs")
    assert seen.count(torch.ops.convtune.fused.default) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"convtune.fuse": "yes"}, "must be True, False or None"),
        ({"convtune.fusing": True}, "there is no option convtune.fusing"),
        ({"fusing": True}, "Unexpected optimization option fusing"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(Exception, match=message):
        step(conv(), image(), compiled(conv(), options=options))


def test_the_report_says_what_was_fused():
    check(layer_between(nn.BatchNorm2d(4), nn.ReLU()), image())
    assert convtune.report().splitlines()[-1] == (
        "Fused into 6 of 6 calls: norm in 2, norm's gradient in 2, relu in 2, norm's sums in 1, "
        "relu's gradient in 1, statistics in 1."
    )


def test_distributed_data_parallel_splits_the_graph_at_its_buckets(graphs, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    wide = nn.Conv2d(4, 256, 1), nn.BatchNorm2d(256), nn.ReLU(), nn.Conv2d(256, 128, 3, padding=1)
    layers = nn.Sequential(conv(), nn.BatchNorm2d(4), nn.SiLU(), *wide)
    model = Function(lambda layers, x: layers(x), layers).to(DEVICE)
    own, exact, x = copy.deepcopy(model), copy.deepcopy(model).double(), image().to(DEVICE)
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        run = compiled(nn.parallel.DistributedDataParallel(own, bucket_cap_mb=1), fullgraph=False)
        ours = step(own, x, run)
    finally:
        distributed.destroy_process_group()
    assert_as_close_as_stock(ours, step(model, x), step(exact, x.double()))
    assert len(graphs) == 4
    assert_fused("fwd a_norm=channel a_act=silu stats=channel")


def test_a_rewrite_that_fails_leaves_the_graph_to_inductor(monkeypatch):
    monkeypatch.setattr("convtune.torch.compile._norms._coefficients", None)
    with pytest.warns(convtune.ConvtuneWarning, match="could not be rewritten"):
        check(layer_between(nn.BatchNorm2d(4), nn.ReLU()), image())
    assert convtune.stats()["calls"] == 0


def test_a_gpu_fuses_only_on_request(monkeypatch):
    monkeypatch.setattr("convtune.torch._launch.why_unavailable", lambda gpu: None)
    node = torch.fx.Graph().placeholder("x")
    with FakeTensorMode():
        node.meta["val"] = torch.empty(2, 4, 5, device="cuda:0")
    assert Policy.of(None).takes(node)
    assert [Policy.of(each).fuses(node) for each in (None, False, True)] == [False, False, True]
