"""What the compiled kernels of native/torch_kernels.c need to repeat a call without Python."""

import enum
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from .._problems import Sizes
from . import _launch
from ._launch import Launch


class Backend(enum.IntEnum):
    """Those of PyTorch's that native/torch_operators.c can call."""

    ANY = 0  # PyTorch's kernel chooses
    ONEDNN = 1
    IM2COL = 2


# A backend, or else PyTorch's whole kernel through its Python binding.
Stock = Backend | Callable[..., Any]


class Route(NamedTuple):
    """One pass. The kernels read these fields by their places."""

    request: bytes
    stock: Stock
    ours_may_run: bool
    a: int  # the operand's place among aten's arguments
    b: int
    out_shape: Sizes
    out_strides: Sizes


# One for each of the operator's results that is a pass, and None for one that is not wanted.
Routes = tuple[Route | None, ...]


def route(
    launch: Launch,
    x: Tensor,
    places: tuple[int, int],
    ours_may_run: bool,
    stock: Stock = Backend.ANY,
) -> Route:
    """Python keeps our kernel's call if it has operands to copy, or huge pages to ask for."""
    is_small = math.prod(launch.out_shape) * x.element_size() < _launch.ALWAYS_FRESH_BYTES
    ours_may_run = ours_may_run and is_small and _launch.is_packed(launch, None)
    out = launch.out_shape, launch.out_strides
    return Route(launch.request, stock, ours_may_run, *places, *out)
