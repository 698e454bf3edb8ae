"""Autotuned convolution and GEMM. See `convtune.torch` and `convtune.jax`.

Importing this package loads no framework, and not even the library: loaded after PyTorch, the
library shares its OpenMP runtime.
"""

import importlib
from typing import Any

from ._errors import (
    ConvtuneError,
    DeviceUnavailableError,
    InvalidArgumentError,
    OutOfMemoryError,
    UnsupportedError,
)
from ._report import Row, Stats, report, reset, rows, stats
from ._warnings import ConvtuneWarning

__all__ = [
    "ConvtuneError",
    "ConvtuneWarning",
    "DeviceUnavailableError",
    "InvalidArgumentError",
    "OutOfMemoryError",
    "Row",
    "Stats",
    "UnsupportedError",
    "report",
    "reset",
    "rows",
    "stats",
]


def __getattr__(name: str) -> Any:
    if name in ("torch", "jax"):
        return importlib.import_module(f"{__name__}.{name}")
    if name == "__version__":
        return importlib.import_module(f"{__name__}._native").version()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
