"""convtune for PyTorch: `enable` for an unchanged model, and the functional forms."""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING

# First, so that the library finds PyTorch's OpenMP runtime already loaded and shares it.
import torch as _torch

from .. import _install
from .._comparison import Comparison
from ._functional import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    linear,
)
from ._override import disable, enable, is_enabled

# These import private modules of PyTorch's, whose loss must not stop enable().
_ON_FIRST_USE = {"compare": "._compare", "list_problems": "._listing"}

if _TYPE_CHECKING:
    from ._compare import compare
    from ._listing import list_problems
else:

    def __getattr__(name: str) -> object:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_importlib.import_module(_ON_FIRST_USE[name], __name__), name)

    def __dir__() -> list[str]:
        return [*globals(), *_ON_FIRST_USE]


__all__ = [
    "Comparison",
    "compare",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "disable",
    "enable",
    "is_enabled",
    "linear",
    "list_problems",
]

if _torch.version.cuda:
    _install.warn_if_cuda_was_left_out()
