"""Puts convtune in the place of PyTorch's kernels, below autograd and autocast."""

import collections
import itertools
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch

from .. import _native
from .._settings import Enabled, Math, Mode, Settings, is_disabled, read_settings
from .._warnings import warn_once
from . import _convolution, _launch, _matmul, _profiling, _signatures, _stock

Operators = tuple[str, ...]

_libraries: dict[Operators, torch.library.Library] = {}
# Another thread may be inside a kernel, waiting for the GIL, while the dispatcher drops it.
_retired: collections.deque[list[Any]] = collections.deque(maxlen=1024)
_switching = threading.RLock()


def _kernel(operator: str, key: str) -> Callable[..., Any]:
    _stock.kernel(operator, key)  # while it is still in its place
    if operator in _stock.PRODUCTS:
        return _matmul.kernel(operator, key)
    is_forward = operator == "_convolution"
    return _stock.hide_from_dynamo(_convolution.forward if is_forward else _convolution.backward)


def _put_behind_compiled_kernels() -> bool:
    """False before PyTorch 2.14, and if another package has a kernel that ours would bypass."""
    to_int32 = _stock.find("_C._dynamo.guards._torchinductor_thputils_unpack_int")
    if not to_int32 or any(_stock.has_own_kernel(each, "CPU") for each in _stock.CONVOLUTIONS):
        return False
    return _native.override_kernels(
        (_kernel("_convolution", "CPU"), _convolution.forwards),
        (_kernel("convolution_backward", "CPU"), _convolution.backwards),
        _signatures.readers("conv", True),
        _profiling.is_on,
        _stock.hide_from_dynamo(_launch._host_workspace),
        to_int32,
    )


def _override(operators: Operators) -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    is_compiled = operators == _stock.CONVOLUTIONS and _put_behind_compiled_kernels()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for operator, key in itertools.product(operators, ["CUDA"] if is_compiled else _stock.KEYS):
            # Where Triton is installed, PyTorch itself overrides bmm from Python.
            library.impl(operator, _kernel(operator, key), key, allow_override=True)
    return library


def _switch(wanted: list[Operators], settings: Settings) -> None:
    with _switching:
        for operators in wanted:
            if operators not in _libraries:
                _libraries[operators] = _override(operators)
        for operators in _libraries.keys() - wanted:
            places = itertools.product(operators, _stock.KEYS)
            _retired.append([_stock.current_kernel(*place) for place in places])
            _libraries.pop(operators)._destroy()
            if operators == _stock.CONVOLUTIONS:
                _native.restore_kernels()
        _launch.settings = settings


def enable(
    workspace: int | str | None = None,
    mode: Mode | None = None,
    *,
    math: Math | None = None,
    only: str | None = None,
    tuning_budget: float | str | None = None,
    matmul: bool = False,
) -> Enabled:
    """Routes every convolution of this process, forward and backward, through convtune.

    `workspace` is the most that one call may use, in bytes or as a size such as "64M". `mode` is
    "auto", "measure", "cached" or "estimate", and `math` is "default", "tf32", "strict" or "fast".
    `only` selects candidates by comma-separated globs, and `tuning_budget` is seconds or a duration
    such as "10m". All default to the environment's, and hold for the functional forms too. With
    `matmul`, mm, addmm and bmm are routed too, and so nn.Linear and torch.matmul. The result may be
    used in a `with` statement.
    """
    before = list(_libraries), _launch.settings
    settings = read_settings(workspace, mode, math, only, tuning_budget)
    obstacle = _stock.why_unsupported()
    if obstacle:
        warn_once(f"{obstacle}, so enable() changes nothing")
    wanted: list[Operators] = [_stock.CONVOLUTIONS, *([_stock.PRODUCTS] if matmul else [])]
    _switch([] if obstacle or is_disabled() else wanted, settings)
    what = "PyTorch's convolutions and products" if matmul else "PyTorch's convolutions"
    return Enabled(lambda: _switch(*before), what, settings if _libraries else None)


def disable() -> None:
    """Gives every call back to PyTorch."""
    _switch([], Settings())


def is_enabled() -> bool:
    return bool(_libraries)
