"""One bilinear primitive for the three passes, and its rules for JAX's transformations."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching
from jax.sharding import PartitionSpec

from .._problems import Pass
from ._layer import Layer

convolve_p = Primitive("convtune")


def convolve(a: Array, b: Array, pass_: Pass, layer: Layer) -> Array:
    """fwd takes x and w, dgrad takes dy and w, and wgrad takes x and dy."""
    result: Array = convolve_p.bind(a, b, pass_=pass_, layer=layer)
    return result


def result_type(a: Any, b: Any, *, pass_: Pass, layer: Layer) -> Any:
    shape = layer.out_shape(pass_, a.shape, b.shape)
    spec = PartitionSpec(None if pass_ == "wgrad" else a.sharding.spec[0])
    return a.update(shape=shape, weak_type=False, sharding=a.sharding.update(spec=spec))


def _transpose(outer: Any, a: Any, b: Any, *, pass_: Pass, layer: Layer) -> tuple[Any, Any]:
    if isinstance(outer, ad.Zero):
        return None, None
    if ad.is_undefined_primal(a):
        if pass_ == "wgrad":
            return convolve(b, outer, "dgrad", layer), None
        return convolve(outer, b, "dgrad" if pass_ == "fwd" else "fwd", layer), None
    if pass_ == "dgrad":
        return None, convolve(outer, a, "wgrad", layer)
    return None, convolve(a, outer, "wgrad" if pass_ == "fwd" else "fwd", layer)


def _fold(array: Array, mapped: int | None, into: int, size: int) -> Array:
    """Merges the mapped axis into the axis `into`, as its outer part."""
    if mapped is None:
        array, mapped = jnp.broadcast_to(array, (size, *array.shape)), 0
    array = jnp.moveaxis(array, mapped, into)
    return jax.lax.collapse(array, into, into + 2)


def _unfold(array: Array, axis: int, size: int) -> Array:
    shape = array.shape
    return array.reshape((*shape[:axis], size, shape[axis] // size, *shape[axis + 1 :]))


def _batch(operands: Any, axes: Any, *, pass_: Pass, layer: Layer) -> tuple[Array, int]:
    """With one filter for all, the mapped axis joins the batch; otherwise it makes more groups."""
    a, b = operands
    size = a.shape[axes[0]] if axes[0] is not None else b.shape[axes[1]]
    if size == 0:
        shapes = [_without(each.shape, axis) for each, axis in zip(operands, axes, strict=True)]
        return jnp.zeros((0, *layer.out_shape(pass_, *shapes)), a.dtype), 0
    if pass_ != "wgrad" and axes[1] is None:
        return _unfold(convolve(_fold(a, axes[0], 0, size), b, pass_, layer), 0, size), 0
    b_axis, out_axis = (1, 0) if pass_ == "wgrad" else (0, 1)
    wider = layer._replace(window=layer.window._replace(groups=layer.window.groups * size))
    out = convolve(_fold(a, axes[0], 1, size), _fold(b, axes[1], b_axis, size), pass_, wider)
    return _unfold(out, out_axis, size), out_axis


def _without(shape: tuple[int, ...], axis: int | None) -> tuple[int, ...]:
    return tuple(size for i, size in enumerate(shape) if i != axis)


_compiled = jax.jit(convolve, static_argnames=("pass_", "layer"))


def _run_eagerly(a: Array, b: Array, **params: Any) -> Any:
    with jax.disable_jit(False):
        return _compiled(a, b, **params)


convolve_p.def_impl(_run_eagerly)
convolve_p.def_abstract_eval(result_type)
ad.defjvp(
    convolve_p,
    lambda dot, a, b, **params: convolve(dot, b, **params),
    lambda dot, a, b, **params: convolve(a, dot, **params),
)
ad.primitive_transposes[convolve_p] = _transpose
batching.primitive_batchers[convolve_p] = _batch
