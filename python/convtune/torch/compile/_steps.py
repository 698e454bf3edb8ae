"""The parts of a norm, on tensors. Each is a node of the graph until a convolution absorbs it.

A vector has the shape [channels] or [samples, channels], and is f32, or f64 if its tensor is.
"""

import torch
from torch import Tensor


def widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def spread(vector: Tensor, x: Tensor) -> Tensor:
    return vector.reshape(*vector.shape, *[1] * (x.dim() - 2))


def _summed_dimensions(x: Tensor, per_sample: bool) -> list[int]:
    return [*([] if per_sample else [0]), *range(2, x.dim())]


def moments(x: Tensor, per_sample: bool) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance."""
    variance, mean = torch.var_mean(widened(x), _summed_dimensions(x, per_sample), correction=0)
    return mean, variance


def affine(
    x: Tensor,
    center: Tensor,
    scale: Tensor,
    shift: Tensor,
    addend: Tensor | None = None,
    addend_scale: Tensor | None = None,
) -> Tensor:
    """A prologue without its activation."""
    result = (widened(x) - spread(center, x)) * spread(scale, x) + spread(shift, x)
    if addend is not None:
        result = result + (addend if addend_scale is None else addend * spread(addend_scale, x))
    return result.to(x.dtype)


def gate(g: Tensor, x: Tensor, center: Tensor, scale: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `affine`'s x, scale and shift, given that of its result."""
    g, dimensions = widened(g), _summed_dimensions(x, scale.dim() == 2)
    scale_gradient = (g * (widened(x) - spread(center, x))).sum(dimensions)
    return (g * spread(scale, x)).to(x.dtype), scale_gradient, g.sum(dimensions)


def bias_gradient(dy: Tensor) -> Tensor:
    return widened(dy).sum(_summed_dimensions(dy, False)).to(dy.dtype)
