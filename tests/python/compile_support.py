"""Compiles with backend="convtune", and judges a step against f64 PyTorch."""

import contextlib
import copy
import functools

import torch
from support import DEVICE
from torch._inductor import compile_fx, config

import convtune

FUSING = {"convtune.fuse": True}
FUSED_KEYS = ("a_", "b_", "gate_", "act=", "stats=", "residual=", "bias_grad=")
# Both errors are a few roundings, so either may by chance be several times the other.
FACTOR, ROUNDINGS = 4, 8


@contextlib.contextmanager
def without_code_generation(monkeypatch):
    """Has all of Inductor run as usual, up to the graphs for which it would write C++."""
    graphs = []

    def interpret(module, inputs, **_):
        def run(arguments):
            return module(*arguments)

        graphs.append(module)
        run._boxed_call = True
        return run

    whole = functools.partial(compile_fx.compile_fx, inner_compile=interpret)
    monkeypatch.setattr(compile_fx, "compile_fx", whole)
    # It traces patterns of attention and of products, which takes seconds.
    monkeypatch.setattr("torch._inductor.fx_passes.joint_graph.lazy_init", lambda *_: None)
    with config.patch(fx_graph_cache=False):
        yield graphs


def compiled(model, **arguments):
    torch.compiler.reset()
    arguments = {"fullgraph": True, "options": FUSING} | arguments
    return torch.compile(model, backend="convtune", **arguments)


def fused():
    """The fused keys of each problem that has run, after its pass."""
    found = []
    for row in convtune.rows():
        words = row.problem.split()
        name = next(word for word in words if word.startswith("pass=")).removeprefix("pass=")
        found.append({name, *(word for word in words if word.startswith(FUSED_KEYS))})
    return found


def assert_fused(*expected):
    """Each argument is a pass and all the fused keys of one problem."""
    found = fused()
    for each in expected:
        assert set(each.split()) in found, f"{each} is not among\n{convtune.report()}"


def step(model, x, run=None, autocast=None):
    """The outputs, every gradient and every buffer after one step, by name."""
    model.zero_grad()
    x = x.detach().clone().requires_grad_(torch.is_grad_enabled())
    with torch.autocast(DEVICE, autocast or torch.bfloat16, enabled=autocast is not None):
        outputs = (run or model)(x)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    results = {f"output {index}": each for index, each in enumerate(outputs)}
    if torch.is_grad_enabled():
        draws = torch.Generator().manual_seed(1)
        weights = [torch.randn(each.shape, generator=draws).to(each) for each in outputs]
        torch.autograd.backward(outputs, weights)
        named = [("x", x), *model.named_parameters()]
        results |= {f"{name}.grad": each.grad for name, each in named if each.grad is not None}
    return results | {name: each.clone() for name, each in model.named_buffers()}


def _norm(tensor):
    return tensor.detach().double().norm().item()


def assert_as_close_as_stock(ours, stock, exact, *other_stock):
    """With several results of stock's, the least accurate counts."""
    assert ours.keys() == exact.keys()
    misses = []
    for name, wanted in exact.items():
        assert (ours[name].dtype, ours[name].shape) == (stock[name].dtype, wanted.shape), name
        if not wanted.is_floating_point():
            assert torch.equal(ours[name], wanted), name
            continue
        # A bias before a norm has a gradient of 0, made of terms like those of the weight's.
        scale = _norm(wanted) + _norm(exact.get(name.replace("bias.", "weight."), wanted))
        allowed = FACTOR * max(_norm(each[name] - wanted) for each in (stock, *other_stock))
        allowed += ROUNDINGS * torch.finfo(ours[name].dtype).eps * scale / 2
        error = _norm(ours[name] - wanted)
        if not error <= allowed:
            misses.append(f"{name} is off by {error:.3g}, and may be by {allowed:.3g}")
    assert not misses, "\n".join(misses)


def _with_rounding_as_given(model, x, exact):
    """`exact`, plus stock's rounding error in the layouts that the model and x really have."""
    narrow = step(copy.deepcopy(model), x)
    wide = step(copy.deepcopy(model).double(), x.double())
    return {name: each + (narrow[name] - wide[name]) for name, each in exact.items()}


def check(model, *inputs, autocast=None, both_layouts=False, **arguments):
    """Takes a step on each input, and returns the last results of ours and of stock.

    Stock runs channels-first, since its instance norm of one channels-last sample has a wrong
    gradient in PyTorch 2.16. With `both_layouts`, its rounding in the given layout counts too.
    """
    own = copy.deepcopy(model).to(DEVICE)
    model = copy.deepcopy(model).to(DEVICE, memory_format=torch.contiguous_format)
    exact, run = copy.deepcopy(model).double(), compiled(own, **arguments)
    for x in inputs:
        given, x = x.to(DEVICE), x.to(DEVICE).contiguous()
        stock, wanted = step(model, x, None, autocast), step(exact, x.double())
        others = [_with_rounding_as_given(own, given, wanted)] if both_layouts else []
        ours = step(own, given, run, autocast)
        assert_as_close_as_stock(ours, stock, wanted, *others)
    return ours, stock
