"""Copies between layouts. Inductor folds each into the loop that writes or reads its tensor."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ._graph import are_equal


def _channels_last_order(rank: int) -> tuple[int, ...]:
    return 0, *range(2, rank), 1


def in_order(tensor: Tensor, order: Sequence[int]) -> Tensor:
    """The tensor, packed with its dimensions in this order from the outermost."""
    rank = tensor.dim()
    if is_in_order(tensor, order):
        return tensor
    if list(order) == list(range(rank)):
        return tensor.clone(memory_format=torch.contiguous_format)
    if rank in (4, 5) and tuple(order) == _channels_last_order(rank):
        return tensor.clone(
            memory_format=torch.channels_last if rank == 4 else torch.channels_last_3d
        )
    copy = tensor.permute(*order).clone(memory_format=torch.contiguous_format)
    return copy.permute([list(order).index(dimension) for dimension in range(rank)])


def is_in_order(tensor: Tensor, order: Sequence[int]) -> bool:
    step = 1
    for dimension in reversed(order):
        size = tensor.shape[dimension]
        if not are_equal([size], [1]) and not are_equal([tensor.stride(dimension)], [step]):
            return False
        step = step * size
    return True


def packed(tensor: Tensor, channels_last: bool) -> Tensor:
    rank = tensor.dim()
    return in_order(tensor, _channels_last_order(rank) if channels_last else range(rank))


def is_channels_last(tensor: Tensor) -> bool:
    rank = tensor.dim()
    return is_in_order(tensor, _channels_last_order(rank)) and not is_in_order(tensor, range(rank))


def with_exact_strides(tensor: Tensor, strides: Sequence[int]) -> Tensor:
    """For strides that differ from the tensor's only where its size is 1."""
    return tensor.as_strided(tensor.shape, strides)
