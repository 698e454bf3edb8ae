"""PyTorch's own kernels, and the private names of its that the binding relies on."""

import functools
import os
import zlib
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from .. import _native
from .._settings import Rival

Operation = Literal["conv", "matmul"]  # as PyTorch's precision flags name them
Readers = tuple[Callable[[], object], ...]

KEYS = ("CPU", "CUDA")
# aten::convolution calls the first of these. The tracer is paused only from there on.
CONVOLUTIONS = ("_convolution", "convolution_backward")
# Inductor calls the forms with `out`.
PRODUCTS = ("mm", "addmm", "bmm", "mm.out", "addmm.out", "bmm.out")

_PRIVATE_NAMES = (
    "_C._AutoDispatchBelowAutograd",
    "_C._SafeKernelFunction.call_boxed",
    "_C._conv_determine_backend_memory_format",
    "_C._dispatch_has_kernel_for_dispatch_key",
    "_C._get_cudnn_benchmark",
    "_C._get_cudnn_deterministic",
    "_C._get_cudnn_enabled",
    "_C._get_deterministic_algorithms",
    "_C._get_fp32_precision_getter",
    "_C._get_mkldnn_enabled",
    "_C._select_conv_backend",
    "_ops.OpOverload.redispatch",
    "DispatchKey",
    "DispatchKeySet",
    "Tag.needs_exact_strides",
    "Tag.pt2_compliant_tag",
    "library.Library._destroy",
    "library.get_kernel",
    *(f"ops.aten.{operator}" for operator in CONVOLUTIONS),
)


def find(name: str) -> Any:
    """torch.NAME, or None if this PyTorch lacks it."""
    found: Any = torch
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


@functools.cache
def why_unsupported() -> str | None:
    """Why convtune cannot work with this PyTorch."""
    for name in _PRIVATE_NAMES:
        if find(name) is None:
            return f"PyTorch {torch.__version__} has no torch.{name}"
    return None


def current_kernel(operator: str, key: str) -> Any:
    return torch.library.get_kernel(f"aten::{operator}", key)


@functools.cache
def has_own_kernel(operator: str, key: str) -> bool:
    """Whether, before any override of ours, the key had one in place of that which all share."""
    return torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{operator}", key)


@functools.cache
def kernel(operator: str, key: str) -> Callable[..., Any]:
    """The kernel from before any override, which therefore asks for it first."""
    if has_own_kernel(operator, key):
        keys = torch.DispatchKeySet(getattr(torch.DispatchKey, key))
        return functools.partial(current_kernel(operator, key).call_boxed, keys)
    # call_boxed holds the GIL throughout. A kernel that all devices share also serves the empty set
    # of keys, which no override touches, and a redispatch lets other threads run.
    no_keys = torch.DispatchKeySet(torch.DispatchKey.Undefined)
    overload = f"ops.aten.{operator}.default"
    redispatch = find(f"{overload}._handle.redispatch_boxed") or find(f"{overload}.redispatch")
    return functools.partial(redispatch, no_keys)


def allows_tf32(operation: Operation) -> bool:
    """PyTorch's flag on CUDA. The old flags raise once this one is set."""
    return torch._C._get_fp32_precision_getter("cuda", operation) == "tf32"


def determinism_readers() -> Readers:
    return torch._C._get_deterministic_algorithms, torch._C._get_cudnn_deterministic


def is_deterministic() -> bool:
    return torch._C._get_deterministic_algorithms() or torch._C._get_cudnn_deterministic()


def flag_readers(operation: Operation, is_cpu: bool) -> Readers:
    """For the settings that steer PyTorch's choice of kernel, and so its speed and strides."""
    backend = "mkldnn" if is_cpu else "cuda"
    precision = functools.partial(torch._C._get_fp32_precision_getter, backend, operation)
    if is_cpu:
        return torch._C._get_mkldnn_enabled, precision
    if operation == "matmul":
        return (precision,)
    return torch._C._get_cudnn_enabled, torch._C._get_cudnn_benchmark, precision


def _through_c_abi(operator: str, backend: int, passes: int, arguments: Any) -> Any:
    """The compiled kernels' way, and so the one to time. None leaves the call to the binding."""
    if has_own_kernel(operator, "CPU"):
        return None
    return _native.run_stock(operator != "_convolution", backend, passes, arguments)


def forward(x: Tensor, w: Tensor, bias: Tensor | None, *rest: Any, backend: int = 0) -> Any:
    """Takes the arguments of aten::_convolution or aten::convolution, and any _routes.Backend."""
    if backend and (found := _through_c_abi("_convolution", backend, 1, (x, w, bias, *rest))):
        return found[0]
    if not x.is_cpu and not x.is_cuda:
        return torch.convolution(x, w, bias, *rest)
    if len(rest) == 6:
        cudnn = torch._C._get_cudnn_benchmark(), is_deterministic(), torch._C._get_cudnn_enabled()
        rest = *rest, *cudnn, allows_tf32("conv")
    return kernel("_convolution", "CPU" if x.is_cpu else "CUDA")(x, w, bias, *rest)


def backward(
    dy: Tensor, x: Tensor, w: Tensor, geometry: Sequence[Any], wanted: Sequence[bool]
) -> Any:
    arguments = dy, x, w, list(dy.shape[1:2]) if wanted[2] else None, *geometry, list(wanted)
    if x.is_cpu and (wanted[1] or not wanted[2]):
        passes = wanted[0] + 2 * wanted[1]
        if found := _through_c_abi("convolution_backward", 0, passes, arguments):
            return found
    if not x.is_cpu and not x.is_cuda:
        return torch.ops.aten.convolution_backward.default(*arguments)
    return kernel("convolution_backward", "CPU" if x.is_cpu else "CUDA")(*arguments)


def product(
    a: Tensor,
    b: Tensor,
    addend: Tensor | None,
    out: Tensor | None = None,
    beta: float = 1,
    alpha: float = 1,
) -> Any:
    """A valid mm, addmm or bmm."""
    if a.is_cuda:
        suffix, keywords = ("", {}) if out is None else (".out", {"out": out})
        if addend is None:
            return kernel(("mm" if a.dim() == 2 else "bmm") + suffix, "CUDA")(a, b, **keywords)
        return kernel("addmm" + suffix, "CUDA")(addend, a, b, beta=beta, alpha=alpha, **keywords)
    # kernel() would hold the GIL throughout. The forms that work in place run the same code.
    if out is None:
        out = a.new_empty((*a.shape[:-1], b.size(-1)))
    if addend is None:
        return (out.addmm_ if a.dim() == 2 else out.baddbmm_)(a, b, beta=0)
    return out.copy_(addend).addmm_(a, b, beta=beta, alpha=alpha)


# The 16-bit types that PyTorch does not hand to oneDNN on this CPU.
TYPES_IN_PLAIN_LOOPS = frozenset(
    dtype
    for dtype, name in ((torch.bfloat16, "bf16"), (torch.float16, "fp16"))
    if not getattr(torch.ops.mkldnn, f"_is_mkldnn_{name}_supported", bool)()
)


@functools.cache
def _has_matrix_units() -> bool:
    """AMX and Arm's extensions, for which convtune has no kernels."""
    has_amx = getattr(torch.cpu, "_is_amx_tile_supported", bool)()
    return bool(has_amx) or torch.backends.cpu.get_cpu_capability().startswith("SVE")


def has_head_start(dtype: torch.dtype, operation: Operation) -> bool:
    """On the CPU, PyTorch has units that we lack, or the user's leave to round f32."""
    if dtype != torch.float32:
        return dtype.itemsize == 2 and _has_matrix_units()
    precision = torch._C._get_fp32_precision_getter("mkldnn", operation)
    if precision == "bf16":
        return torch.bfloat16 not in TYPES_IN_PLAIN_LOOPS
    return precision == "tf32" and _has_matrix_units()


@functools.cache
def _version(is_cuda: bool, flags: tuple[object, ...]) -> int:
    cudnn = is_cuda and torch.backends.cudnn.version()
    return zlib.crc32(repr((str(torch.__version__), cudnn, flags)).encode())


_unforked_process = os.getpid()


def as_rival(x: Tensor, operation: Operation, math: str) -> Rival:
    """PyTorch's kernel as a candidate. Where it is likely to win, it has the call until beaten."""
    if x.is_cuda and math == "strict":  # cuDNN may choose Winograd or an FFT
        return Rival()
    # GNU OpenMP hangs in a forked child, where our kernels keep to one thread and PyTorch's do not.
    if os.getpid() != _unforked_process and x.is_cpu and torch.get_num_threads() > 1:
        return Rival()
    flags = tuple(read() for read in flag_readers(operation, x.is_cpu))
    return Rival(
        version=_version(x.is_cuda, flags),
        is_incumbent=x.is_cuda or has_head_start(x.dtype, operation),
        # On the CPU its bits change with the thread count.
        is_deterministic=x.is_cuda and is_deterministic(),
    )


def hide_from_dynamo(function: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo would compile a kernel that an uncompiled frame inside a compiled call reaches.

    torch.compiler.disable would do too, but takes seconds to import and microseconds to call.
    """
    try:
        frames: Any = torch._C._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    except AttributeError:
        return torch.compiler.disable(function)  # type: ignore[no-any-return]
    return function
