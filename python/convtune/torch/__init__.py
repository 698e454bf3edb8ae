"""convtune for PyTorch: `enable` for an unchanged model, and the functional forms."""

# First, so that the library finds PyTorch's OpenMP runtime already loaded and shares it.
import torch as _torch

from .. import _install
from .._comparison import Comparison
from ._compare import compare
from ._functional import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    linear,
)
from ._listing import list_problems
from ._override import disable, enable, is_enabled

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
