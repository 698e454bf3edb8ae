"""Remembers how calls were described, since describing one takes longer than many take to run."""

import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from .. import _native
from .._errors import InvalidArgumentError
from .._report import on_reset
from . import _launch, _stock
from ._launch import Refusal

_MOST_SIGNATURES = 4096
_Description = TypeVar("_Description")

_native.load_torch_abi(torch._C.__file__)


def new_table() -> dict[object, Any]:
    """Descriptions hold the environment's math mode, and whether PyTorch's kernel is safe here."""
    known: dict[object, Any] = {}
    on_reset.append(known.clear)
    os.register_at_fork(after_in_child=known.clear)
    return known


def store(known: dict[object, Any], key: object, value: object) -> None:
    if len(known) >= _MOST_SIGNATURES:
        known.clear()
    known[key] = value


@functools.cache
def readers(operation: _stock.Operation, is_cpu: bool) -> _stock.Readers:
    """They read the settings that a description depends on, and none of them runs Python code."""
    ours = functools.partial(getattr, _launch, "settings")
    flags = _stock.flag_readers(operation, is_cpu)
    return ours, torch.get_num_threads, *flags, *_stock.determinism_readers()


def _in_python(
    tensors: tuple[Tensor | None, ...], rest: tuple[object, ...], settings: _stock.Readers
) -> object:
    """For a PyTorch before 2.14, whose C ABI cannot read a Python object."""
    return (
        *[x is not None and (x.shape, x.stride(), x.dtype, x.device) for x in tensors],
        *[tuple(each) if isinstance(each, list) else each for each in rest],
        *[read() for read in settings],
    )


def signature(
    operation: _stock.Operation,
    a: Tensor,
    b: Tensor,
    third: Tensor | None,
    rest: tuple[object, ...],
) -> object:
    """All that a description depends on. `rest` holds integers and lists of them."""
    settings = readers(operation, a.is_cpu)
    found = _native.signature(a, b, third, rest, settings)
    return found or _in_python((a, b, third), rest, settings)


def remember(
    known: dict[object, _Description | Refusal],
    signature: object,
    a: Tensor,
    describe: Callable[[], _Description | Refusal],
) -> _Description | Refusal:
    try:
        found = _launch.refuse_type_or_device(a) or describe()
    except InvalidArgumentError as error:
        found = Refusal("the sizes are past convtune's limits", str(error))
    store(known, signature, found)
    return found
