"""Finds a function's problems by tracing it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax

from .._problems import workload_text
from ._primitive import convolve_p
from ._routing import enable, is_enabled


def _inner_jaxprs(params: dict[str, Any]) -> Iterator[Any]:
    """JAX's own function for this has moved between releases."""
    for value in params.values():
        for each in value if isinstance(value, tuple) else (value,):
            if hasattr(each, "eqns"):
                yield each


def _lines(jaxpr: Any, platform: str) -> Iterator[str]:
    for equation in jaxpr.eqns:
        params = equation.params
        if equation.primitive is convolve_p:
            a, b = (operand.aval for operand in equation.invars)
            yield params["layer"].line(params["pass_"], a, b, platform)
        repeats = params["length"] if equation.primitive.name == "scan" else 1
        for inner in _inner_jaxprs(params):
            yield from list(_lines(inner, platform)) * repeats


def list_problems(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> str:
    """The workload of `function(*arguments, **keywords)`, for `convtune tune`.

    Nothing is computed, and arrays may be given as jax.ShapeDtypeStruct. For the backward passes,
    give the training step or `jax.grad` of the loss. Give the batch that one device will get.
    """
    with contextlib.nullcontext() if is_enabled() else enable():
        traced = jax.make_jaxpr(function)(*arguments, **keywords)
    return workload_text(_lines(traced.jaxpr, jax.default_backend()))
