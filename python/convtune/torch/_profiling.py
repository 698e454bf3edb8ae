"""Names each call in torch.profiler, as in "convtune::fwd cpu.safe".

The library opens an NVTX range of that name for its own kernels, so only PyTorch's get one here.
"""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from .. import _native
from . import _stock

_HAS_NVTX_TOOL = bool(os.environ.get("NVTX_INJECTION64_PATH")) and torch.version.cuda is not None

# Every call asks, so the answer takes no Python frame.
is_on: Callable[[], bool] = (
    functools.partial(bool, True)
    if _HAS_NVTX_TOOL
    else functools.partial(getattr, torch.autograd.profiler, "_is_profiler_enabled", False)
)


def _range(name: str) -> contextlib.AbstractContextManager[Any]:
    """The public kind takes microseconds, and shows as an annotation and not as an operator."""
    kind = _stock.find("_C._profiler._RecordFunctionFast") or torch.profiler.record_function
    return kind(name)


def _name(lines: Sequence[str], algorithm: str) -> str:
    found = (re.search(r"^gemm|(?<=pass=)\w+", line) for line in lines)
    return f"convtune::{'+'.join(each[0] if each else 'fwd' for each in found)} {algorithm}"


def run(*arguments: Any) -> None:
    """As `_native.run`, and in a profile under the name of the plan's algorithm."""
    if not is_on():
        return _native.run(*arguments)
    line, algorithm = _native.choice(*arguments[:2])
    label = "in place of torch" if algorithm == "torch" else algorithm or "with its planning"
    with _range(_name([line], label)):
        return _native.run(*arguments)


def planning() -> contextlib.AbstractContextManager[Any]:
    return _range("convtune::plan") if is_on() else contextlib.nullcontext()


@contextlib.contextmanager
def stock_range(lines: Sequence[str]) -> Iterator[None]:
    """Around a kernel of PyTorch's that has won these problems."""
    name = _name(lines, "torch")
    with _range(name), contextlib.ExitStack() as ranges:
        if _HAS_NVTX_TOOL:
            torch.cuda.nvtx.range_push(name)
            ranges.callback(torch.cuda.nvtx.range_pop)
        yield
