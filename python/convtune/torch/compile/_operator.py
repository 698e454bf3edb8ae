"""torch.ops.convtune.fused: one pass of a convolution, with all that its recipe adds."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._problems import Pass, Sizes
from .. import _convolution, _launch, _profiling, _signatures, _stock
from .._launch import Launch, Refusal
from . import _plain, _recipe
from ._recipe import Recipe

_PASSES: dict[tuple[str, bool], Pass] = {
    ("forward", False): "fwd",
    ("input", False): "dgrad",
    ("forward", True): "dgrad",
    ("input", True): "fwd",
}

# Inductor's own allocator, which skips the dispatcher.
_new_on_cpu: Any = _stock.find("_C._dynamo.guards._empty_strided_cpu")


class _Call(NamedTuple):
    """All that follows from a recipe and its operands' sizes and strides."""

    recipe: Recipe
    launch: Launch
    needs_copies: bool
    alignment: int
    has_bias: bool
    extras: tuple[
        str, ...
    ]  # the operands after a, b and the bias, the ones, and the vectors written
    ones: list[Tensor]  # for the scales that the recipe leaves out
    results: list[tuple[Sizes, Sizes, torch.dtype]]  # the shape, strides and type of each
    is_quick: bool  # whether _new_on_cpu may allocate them


def _vector_dtype(a: Tensor) -> torch.dtype:
    return torch.float64 if a.dtype == torch.float64 else torch.float32


def _copy_strides(recipe: Recipe, operands: Sequence[Tensor]) -> list[Sizes | None]:
    return [
        _launch.strides_to_copy_to(tensor, recipe.channels_last and name in _recipe.TENSORS)
        for name, tensor in zip(recipe.operands, operands, strict=True)
    ]


def _ones(recipe: Recipe, operands: Sequence[Tensor]) -> list[Tensor]:
    centers = (operands[recipe.operands.index(name)] for name in recipe.scales_of_one().values())
    return [center.new_ones(center.shape) for center in centers]


def _describe(recipe: Recipe, operands: Sequence[Tensor], shape: Sizes) -> _Call:
    a, b = operands[:2]
    transposed, out = recipe.geometry.transposed, a.new_empty(shape, device="meta")
    x, w = {"forward": (a, b), "input": (out, b), "weight": (b if transposed else a, out)}[
        recipe.role
    ]
    layer = _convolution.Layer(x, w, recipe.geometry, recipe.channels_last)
    has_bias = "bias" in recipe.operands
    keys = " ".join(f"{key}={each}" for key, each in recipe.keys.items())
    pass_ = _PASSES.get((recipe.role, transposed), "wgrad")
    launch = layer.launch(pass_, a, b, shape, has_bias, keys)
    vector_shape = recipe.vector_shape(shape)
    vector = vector_shape, _launch.packed_strides(vector_shape), _vector_dtype(a)
    return _Call(
        recipe,
        launch,
        any(_copy_strides(recipe, operands)),
        _launch.alignment_for(a),
        has_bias,
        (*recipe.operands[2 + has_bias :], *recipe.scales_of_one(), *recipe.vectors()),
        _ones(recipe, operands) if a.is_cpu else [],  # a CUDA graph must own all that it reads
        [(shape, launch.out_strides, a.dtype), *[vector] * len(recipe.vectors())],
        a.is_cpu and _new_on_cpu is not None and out.nbytes < _launch.ALWAYS_FRESH_BYTES,
    )


def _prepared(call: _Call, operands: Sequence[Tensor]) -> list[Tensor]:
    pairs = zip(operands, _copy_strides(call.recipe, operands), strict=True)
    return [_launch.prepared(tensor, strides, call.alignment) for tensor, strides in pairs]


def _bind(
    call: _Call, operands: list[Tensor], addresses: list[int]
) -> tuple[list[Tensor], tuple[Any, ...], object]:
    """New results, the arguments of `_native.run`, and what else must outlive that call."""
    a, launch = operands[0], call.launch
    if call.is_quick:
        results = list(itertools.starmap(_new_on_cpu, call.results))
    else:
        vectors = [a.new_empty(shape, dtype=dtype) for shape, _, dtype in call.results[1:]]
        results = [_launch.new_result(launch, a), *vectors]
    ones = call.ones if launch.device < 0 else _ones(call.recipe, operands)
    extras = *addresses[2 + call.has_bias :], *map(Tensor.data_ptr, ones + results[1:])
    bias = operands[2] if call.has_bias else None
    plain = _launch.native_call(launch, a, operands[1], bias, results[0])
    fusion = call.recipe.slope or 0.0, dict(zip(call.extras, extras, strict=True))
    return results, (*plain, 1.0, 0.0, *fusion), ones


def _plan(call: _Call, operands: list[Tensor], addresses: list[int]) -> bool:
    _results, arguments, _kept = _bind(call, operands, addresses)
    stock = functools.partial(_plain.run, call.recipe, operands, call.launch.out_shape)
    return _launch.plan_call(call.launch, arguments, stock)


_calls: dict[object, _Call | Refusal] = _signatures.new_table()


def _run(operands: list[Tensor], shape: list[int], text: str) -> Any:
    """Each call finds the interpreter out of the caches, so the usual way has few steps."""
    a, sizes = operands[0], tuple(shape)
    key = _signatures.signature("conv", a, operands[1], None, sizes)
    key = key, text, *map(Tensor.stride, operands[2:])
    call = _calls.get(key) or _signatures.remember(
        _calls, key, a, lambda: _describe(_recipe.read(text), operands, sizes)
    )
    if isinstance(call, Refusal):
        return _launch.delegate(call, _plain.run, _recipe.read(text), operands, shape)
    launch, addresses = call.launch, list(map(Tensor.data_ptr, operands))
    if call.needs_copies or math.gcd(*addresses) % call.alignment:
        operands = _prepared(call, operands)
        addresses = list(map(Tensor.data_ptr, operands))
    by_stock = _launch.goes_to_stock(launch)
    if _plan(call, operands, addresses) if by_stock is None else by_stock:
        try:
            return _launch.run_stock([launch], _plain.run, call.recipe, operands, shape)
        except (RuntimeError, MemoryError) as error:
            _launch.note_stock_failure([launch], error)
    results, arguments, _kept = _bind(call, operands, addresses)
    _profiling.run(*arguments)
    return results


def _fake(operands: list[Tensor], shape: list[int], text: str) -> list[Tensor]:
    a, recipe, sizes = operands[0], _recipe.read(text), tuple(shape)
    strides, step = [0] * len(sizes), 1
    order = [0, *range(2, len(sizes)), 1] if recipe.channels_last else range(len(sizes))
    for dimension in reversed(order):
        strides[dimension], step = step, step * sizes[dimension]
    vector_shape = recipe.vector_shape(sizes)
    vectors = [a.new_empty(vector_shape, dtype=_vector_dtype(a)) for _ in recipe.vectors()]
    return [a.new_empty_strided(sizes, strides), *vectors]


_library = torch.library.Library("convtune", "FRAGMENT")
_library.define(
    "fused(Tensor[] operands, SymInt[] shape, str recipe) -> Tensor[]",
    tags=(torch.Tag.needs_exact_strides,),
)
_library.impl("fused", _stock.hide_from_dynamo(_run), "CompositeExplicitAutograd")
torch.library.register_fake("convtune::fused", _fake, lib=_library)
fused = torch.ops.convtune.fused.default
