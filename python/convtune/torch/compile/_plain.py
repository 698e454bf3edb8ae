"""A recipe by PyTorch's own kernels: the tuner's rival, and the way for calls that we refuse."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _launch, _stock
from . import _steps
from ._recipe import Recipe


def _read(recipe: Recipe, operands: dict[str, Tensor], side: str) -> Any:
    x = operands[side]
    if f"{side}_norm" in recipe.keys:
        names = "center", "scale", "shift", "addend", "addend_scale"
        parts: Any = [operands.get(f"{side}_{name}") for name in names]
        x = _steps.affine(x, *parts)
    activation = recipe.activation(f"{side}_act")
    return activation(x) if activation else x


def _product(recipe: Recipe, a: Tensor, b: Tensor, bias: Any, shape: Sequence[int]) -> Any:
    if recipe.role == "forward":
        return _stock.forward(a, b, bias, *recipe.geometry)
    # PyTorch reads only the sizes and the strides of the tensor whose gradient it finds.
    unread = a.new_empty_strided(shape, _launch.packed_strides(tuple(shape), recipe.channels_last))
    if recipe.role == "input":
        return _stock.backward(a, unread, b, recipe.geometry, (True, False, False))[0]
    dy, x = (a, b) if recipe.geometry.transposed else (b, a)
    return _stock.backward(dy, x, unread, recipe.geometry, (False, True, False))[1]


def _gated(recipe: Recipe, operands: dict[str, Tensor], g: Tensor) -> Sequence[Tensor]:
    x, activation = operands["gate_input"], recipe.activation("gate_act")
    vectors = [operands.get(f"gate_{name}", x) for name in ("center", "scale", "shift")]
    has_norm = "gate_norm" in recipe.keys
    if activation:
        g = activation.backward(g, _steps.affine(x, *vectors) if has_norm else x)
    return _steps.gate(g, x, *vectors[:2]) if has_norm else [g]


def run(recipe: Recipe, tensors: Sequence[Tensor], shape: Sequence[int]) -> list[Tensor]:
    operands = dict(zip(recipe.operands, tensors, strict=True))
    for name, like in recipe.scales_of_one().items():
        operands[name] = torch.ones_like(operands[like])
    a, b = _read(recipe, operands, "a"), _read(recipe, operands, "b")
    out = _product(recipe, a, b, operands.get("bias"), shape)
    if "residual" in operands:
        out += operands["residual"]
    if activation := recipe.activation("act"):
        out = activation(out)
    vectors: Sequence[Tensor] = ()
    if "gate_input" in operands:
        out, *vectors = _gated(recipe, operands, out)
    elif "stats" in recipe.keys:
        vectors = _steps.moments(out, recipe.keys["stats"] == "sample")
    elif "bias_grad" in recipe.keys:
        vectors = [_steps.bias_gradient(_steps.widened(b))]
    strides = _launch.packed_strides(tuple(shape), recipe.channels_last)
    if _launch.strides_to_copy_to(out, recipe.channels_last):
        out = _launch.with_strides(out, strides)
    return [out.as_strided(shape, strides), *(vector.contiguous() for vector in vectors)]
