"""Expresses lax's general convolution as a forward pass or a data gradient."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._problems import Sizes, Window
from .._settings import Settings
from ._layer import Layer
from ._primitive import convolve


class General(NamedTuple):
    """lax's parameters, and what its shape rule makes of them."""

    window: Window
    input_dilation: Sizes
    batch_groups: int
    numbers: lax.ConvDimensionNumbers
    out_shape: Sizes
    out_dtype: Any
    allows_tf32: bool
    settings: Settings


def _batch_groups_as_feature_groups(x: Array, groups: int) -> Array:
    split = x.reshape(groups, x.shape[0] // groups, *x.shape[1:])
    return lax.collapse(jnp.swapaxes(split, 0, 1), 1, 3)


def _as_data_gradient(x: Array, w: Array, layer: Layer, input_dilation: Sizes) -> Array:
    """Dilating the input is the transpose of striding over the output."""
    _, pad, dilation, groups = layer.window
    reach = [step * (size - 1) for step, size in zip(dilation, layer.filter, strict=True)]
    mirrored = tuple((far - low, far - high) for far, (low, high) in zip(reach, pad, strict=True))
    transposed = layer._replace(
        window=Window(input_dilation, mirrored, dilation, groups),
        x_sizes=layer.y_sizes,
        y_sizes=layer.x_sizes,
    )
    by_group = jnp.flip(w, range(2, w.ndim)).reshape(groups, -1, *w.shape[1:])
    return convolve(x, lax.collapse(jnp.swapaxes(by_group, 1, 2), 0, 2), "dgrad", transposed)


@functools.partial(jax.jit, static_argnames="general", inline=True)
def translate(lhs: Array, rhs: Array, general: General) -> Array:
    lhs_order, rhs_order, out_order = general.numbers
    x = lhs.transpose(lhs_order).astype(general.out_dtype)
    w = rhs.transpose(rhs_order).astype(general.out_dtype)
    window = general.window
    if general.batch_groups > 1:
        x = _batch_groups_as_feature_groups(x, general.batch_groups)
        window = window._replace(groups=general.batch_groups)
    is_dilated = max(general.input_dilation) > 1
    if is_dilated and max(window.stride) > 1:  # no single pass does both
        gaps = [(0, 0, step - 1) for step in (1, 1, *general.input_dilation)]
        x, is_dilated = lax.pad(x, jnp.zeros((), x.dtype), gaps), False
    layer = Layer(
        window,
        x_sizes=x.shape[2:],
        filter=w.shape[2:],
        y_sizes=tuple(general.out_shape[axis] for axis in out_order[2:]),
        channels_last=lhs_order[1] != 1,
        allows_tf32=general.allows_tf32,
        settings=general.settings,
    )
    if is_dilated:
        y = _as_data_gradient(x, w, layer, general.input_dilation)
    else:
        y = convolve(x, w, "fwd", layer)
    return y.transpose([out_order.index(axis) for axis in range(y.ndim)])
