"""Splits each norm beside a convolution, and its backward pass, into steps.

The forward pass becomes `moments`, arithmetic on vectors, and `affine`. The backward pass becomes
`gate`, more such arithmetic, and an `affine` with an addend. docs/fusion.md has the formulas.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.utils.checkpoint import CheckpointPolicy

from . import _activations, _graph, _steps
from ._graph import aten, calls, insert, insert_unpacked, value

_BATCH = aten._native_batch_norm_legit_functional.default
_BATCH_WITHOUT_STATISTICS = aten._native_batch_norm_legit.no_stats
_BATCH_IN_EVAL = aten._native_batch_norm_legit_no_training.default
_BATCH_BACKWARD = aten.native_batch_norm_backward.default
_GROUP = aten.native_group_norm.default
_GROUP_BACKWARD = aten.native_group_norm_backward.default
_FORWARDS = _BATCH, _BATCH_WITHOUT_STATISTICS, _BATCH_IN_EVAL, _GROUP
OPERATORS = frozenset((*_FORWARDS, _BATCH_BACKWARD, _GROUP_BACKWARD))


class _Call(NamedTuple):
    """The arguments of any of the forward operators."""

    input: Node
    weight: Node | None
    bias: Node | None
    running_mean: Node | None = None
    running_variance: Node | None = None
    is_training: bool = True
    momentum: Any = 0
    epsilon: Any = 0
    groups: Any = 0  # of a group norm


def _read_call(node: Any) -> _Call:
    tensors, rest = node.args[:3], node.args[3:]
    if node.target is _GROUP:
        return _Call(*tensors)._replace(groups=rest[3], epsilon=rest[4])
    if node.target is _BATCH_IN_EVAL:
        rest = *rest[:2], False, *rest[2:]
    elif node.target is _BATCH_WITHOUT_STATISTICS:
        rest = None, None, *rest
    return _Call(*tensors, *rest)


def _count(x: Tensor, vector: Tensor) -> Any:
    """The elements of x that share one value of the vector."""
    return math.prod(x.shape[2:]) * (x.shape[0] if vector.dim() == 1 else 1)


def _group_mean(vector: Tensor, groups: int) -> Tensor:
    """Each channel gets the mean of its group."""
    if not groups:
        return vector
    grouped: Tensor = vector.unflatten(1, (groups, -1))
    return grouped.mean(2, keepdim=True).expand_as(grouped).flatten(1)


def _merged(mean: Tensor, variance: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    center = _group_mean(mean, groups)
    return center, _group_mean(variance + (mean - center).square(), groups)


def _like(parameter: Tensor, vector: Tensor) -> Tensor:
    """A group norm has one for all samples, and an instance norm repeats it for each."""
    parameter = parameter.to(vector.dtype)
    is_shared = _graph.are_equal([parameter.numel()], vector.shape[-1:])
    return parameter.flatten().expand_as(vector) if is_shared else parameter.reshape(vector.shape)


def _fixed_statistics(x: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    dtype = torch.promote_types(x.dtype, torch.float32)
    return mean.to(dtype, copy=True), variance.to(dtype, copy=True)


def _coefficients(
    variance: Tensor, weight: Tensor | None, bias: Tensor | None, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The reciprocal of the deviation, the scale and the shift."""
    reciprocal = torch.rsqrt(variance + epsilon)
    scale = reciprocal if weight is None else reciprocal * _like(weight, variance)
    return reciprocal, scale, torch.zeros_like(variance) if bias is None else _like(bias, variance)


def _running(
    x: Tensor, mean: Tensor, variance: Tensor, old_mean: Tensor, old_variance: Tensor, rate: float
) -> tuple[Tensor, Tensor]:
    count = _count(x, mean)
    new_mean = rate * mean.flatten() + (1 - rate) * old_mean
    new_variance = rate * (variance.flatten() * count / (count - 1)) + (1 - rate) * old_variance
    return new_mean.to(old_mean.dtype), new_variance.to(old_variance.dtype)


def _as_saved(vector: Tensor, groups: int, dtype: torch.dtype) -> Tensor:
    """A statistic as the forward operator returns it."""
    return (vector.unflatten(1, (groups, -1))[..., 0] if groups else vector.flatten()).to(dtype)


def _through_statistics(
    x: Tensor, reciprocal: Tensor, scale: Tensor, to_scale: Tensor, to_shift: Tensor, groups: int
) -> tuple[Tensor, Tensor]:
    """The scale and the shift of the gradient that reaches x through its variance and mean."""
    count = _count(x, scale)
    slope = _group_mean(scale * (to_scale * reciprocal), groups) * reciprocal
    return -slope / count, -_group_mean(scale * to_shift, groups) / count


def _parameter_gradient(
    gradient: Tensor, factor: Tensor | None, groups: int, dtype: torch.dtype
) -> Tensor:
    gradient = gradient if factor is None else gradient * factor
    return (gradient.sum(0) if groups else gradient.flatten()).to(dtype)


def _shaped_like(tensor: Tensor, x: Tensor) -> Tensor:
    return tensor.reshape(x.shape)


def _fixed_vectors(x: Tensor, scale: Tensor, shift: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    dtype = torch.promote_types(x.dtype, torch.float32)
    scale, shift = (each.to(dtype).flatten() for each in (scale, shift))
    return torch.zeros_like(scale), scale, shift


def _snapshot(before: Node, shift: Node) -> Node:
    """Only our backward pass reads a shift, so the model is free to change it before that pass."""
    copy = insert(before, aten.copysign.Tensor, shift, shift)  # Inductor would drop a clone
    copy.meta.setdefault("recompute", CheckpointPolicy.MUST_SAVE)
    return copy


def _unfolded(node: Node) -> Node:
    """An instance norm is a batch norm of a view in which the samples are further channels."""
    shape = value(node).shape
    if _graph.are_equal(shape[:1], [1]):
        for each in reversed(list(_graph.ancestors(node))):
            if _graph.are_equal(value(each).shape[2:], shape[2:]):
                return each
    return _graph.source(node)


def _is_convolution(node: Any) -> bool:
    return calls(node, aten.convolution.default)


def _is_beside_convolution(x: Any, result: Node) -> bool:
    if _activations.applied_by(x):
        x = _graph.source(x.args[0])
    terms = map(_graph.source, x.all_input_nodes) if calls(x, aten.add.Tensor) else [x]
    readers = list(_graph.readers(result))
    for activation in filter(_activations.applied_by, readers.copy()):
        readers += _graph.readers(activation)
    return any(map(_is_convolution, [*terms, *readers]))


class _Norm:
    """One forward call, split. It splits the backward calls that take its statistics."""

    def __init__(self, node: Node, call: _Call, x: Node) -> None:
        self.x, self.call = x, call
        self.is_folded = not _graph.are_alike(x, call.input)
        running = call.running_mean, call.running_variance
        if call.is_training:
            per_sample = self.is_folded or bool(call.groups)
            mean, variance = insert_unpacked(node, _steps.moments, x, per_sample)
        else:
            mean, variance = insert_unpacked(node, _fixed_statistics, x, *running)
        if call.groups:
            mean, variance = insert_unpacked(node, _merged, mean, variance, call.groups)
        self.center = mean
        self.reciprocal, self.scale, shift = insert_unpacked(
            node, _coefficients, variance, call.weight, call.bias, call.epsilon
        )
        backward_calls = self._backward_calls(node)
        # A weight that is trained changes along with the bias, and PyTorch keeps that weight.
        if call.bias and any(value(each)[1] is None for each in backward_calls):
            shift = _snapshot(node, shift)
        y = insert(node, _steps.affine, x, mean, self.scale, shift)
        for backward in backward_calls:
            self._split_backward(backward)
        results: list[Node | None] = [self._folded(node, y), None, None, *running]
        if call.is_training:
            for index, vector in (1, mean), (2, self.reciprocal):
                dtype = value(node)[index].dtype
                results[index] = insert(node, _as_saved, vector, call.groups, dtype)
            if call.running_mean is not None:
                arguments = x, mean, variance, *running, call.momentum
                results[3:] = insert_unpacked(node, _running, *arguments)
        _graph.replace_items(node, results)

    def _folded(self, before: Node, tensor: Node) -> Node:
        """As a view, so that the view which undoes it cancels."""
        if not self.is_folded:
            return tensor
        sizes = [_size(before, self.x, index) for index in range(2, value(tensor).dim())]
        return insert(before, aten.reshape.default, tensor, [1, -1, *sizes])

    def _backward_calls(self, node: Node) -> list[Node]:
        saved = [item for index, item in _graph.items(node) if index == 1]
        readers = dict.fromkeys(reader for item in saved for reader in _graph.readers(item))
        return [each for each in readers if calls(each, _BATCH_BACKWARD, _GROUP_BACKWARD)]

    def _split_backward(self, node: Any) -> None:
        x, groups = self.x, self.call.groups
        alike = [each for each in _graph.ancestors(node.args[0]) if _graph.are_alike(each, x)]
        g = alike[-1] if alike else insert(node, _shaped_like, node.args[0], x)
        dx, *sums = insert_unpacked(node, _steps.gate, g, x, self.center, self.scale)
        if self.call.is_training:
            arguments = x, self.reciprocal, self.scale, *sums, groups
            vectors = insert_unpacked(node, _through_statistics, *arguments)
            dx = insert(node, _steps.affine, x, self.center, *vectors, dx)
        results: list[Node | None] = [self._folded(node, dx), None, None]
        for index, factor in (1, self.reciprocal), (2, None):
            if value(node)[index] is not None:
                arguments = sums[index - 1], factor, groups, value(node)[index].dtype
                results[index] = insert(node, _parameter_gradient, *arguments)
        _graph.replace_items(node, results)


def _size(before: Node, tensor: Node, dimension: int) -> int | Node:
    size = value(tensor).shape[dimension]
    return size if isinstance(size, int) else insert(before, aten.sym_size.int, tensor, dimension)


def _split(node: Node) -> None:
    call = _read_call(node)
    if any(isinstance(each, Node) for each in (call.momentum, call.epsilon, call.groups)):
        return
    x = _unfolded(call.input) if call.is_training and not call.groups else _graph.source(call.input)
    if any(_is_beside_convolution(x, y) for index, y in _graph.items(node) if index == 0):
        _Norm(node, call, x)


def _split_frozen(node: Any) -> None:
    """Detection models freeze a norm as `x * scale + shift`, with a value for each channel."""
    product, shift = node.args
    if node.kwargs or not calls(product, aten.mul.Tensor) or not _graph.only_user(product):
        return
    x, scale = product.args
    if not _graph.are_alike(x, node) or not _graph.are_alike(scale, shift):
        return
    shape = value(x).shape
    per_channel = 1, shape[1], *[1] * (len(shape) - 2)
    if not any(_graph.are_equal(value(scale).shape, per_channel[skip:]) for skip in (0, 1)):
        return
    x = _graph.source(x)
    if value(scale).device != value(x).device or not _is_beside_convolution(x, node):
        return
    if _graph.is_output(x):  # our backward pass would keep it, and PyTorch's does not
        return
    vectors = insert_unpacked(node, _fixed_vectors, x, scale, shift)
    vectors[2] = _snapshot(node, vectors[2])
    node.replace_all_uses_with(insert(node, _steps.affine, x, *vectors))
    for user in list(scale.users):
        is_backward = user.meta.get("partitioner_tag") == "is_backward"
        is_scaling = calls(user, aten.mul.Tensor) and user.args[1] is scale
        if is_backward and is_scaling and _is_frozen_gradient(user, x):
            dx = insert_unpacked(user, _steps.gate, user.args[0], x, *vectors[:2])[0]
            user.replace_all_uses_with(dx)


def _is_frozen_gradient(product: Any, x: Node) -> bool:
    g = product.args[0]
    return _graph.are_alike(g, x) and _graph.are_alike(product, x) and not _graph.is_input(x)


def split_norms(graph: Graph, is_fused: Callable[[Node], bool]) -> None:
    """`is_fused` says whether convtune fuses the norms of a tensor like that node's."""
    for node in list(graph.nodes):
        if calls(node, *_FORWARDS) and is_fused(node.args[0]):
            _split(node)
        elif calls(node, aten.add.Tensor) and is_fused(node):
            _split_frozen(node)
