"""Autotuned convolution and GEMM. See `conv`, `matmul`, `convtune.torch` and `convtune.jax`.

Importing this package loads no framework, and not even the library: loaded after PyTorch, the
library shares its OpenMP runtime.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ._errors import (
    ConvtuneError,
    DeviceUnavailableError,
    InvalidArgumentError,
    OutOfMemoryError,
    UnsupportedError,
)
from ._report import Row, Stats, report, reset, rows, stats
from ._warnings import ConvtuneWarning

if TYPE_CHECKING:
    from ._array_conv import conv, conv_dgrad, conv_wgrad
    from ._array_matmul import matmul

__all__ = [
    "ConvtuneError",
    "ConvtuneWarning",
    "DeviceUnavailableError",
    "InvalidArgumentError",
    "OutOfMemoryError",
    "Row",
    "Stats",
    "UnsupportedError",
    "conv",
    "conv_dgrad",
    "conv_wgrad",
    "matmul",
    "report",
    "reset",
    "rows",
    "stats",
]


def __getattr__(name: str) -> Any:
    if name in ("torch", "jax"):
        return importlib.import_module(f"{__name__}.{name}")
    if name in ("conv", "conv_dgrad", "conv_wgrad", "matmul"):
        module = importlib.import_module(f"{__name__}._array_{name.partition('_')[0]}")
        return globals().setdefault(name, getattr(module, name))
    if name == "__version__":
        return importlib.import_module(f"{__name__}._native").version()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
