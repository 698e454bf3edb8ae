"""Runs one problem on tensors, with PyTorch's allocator and stream."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._problems import DTYPES, Sizes
from .._settings import Settings, why_unavailable
from .._warnings import note_delegation, warn_once
from . import _profiling, _stock

Allocation = tuple[int, Tensor]
Stock = Callable[[Tensor, Tensor, Tensor | None], Tensor]  # PyTorch's own kernel on a, b and bias

# A GPU's fast kernels load this much at once, and the tuner expects as much of what it is lent.
_VECTOR_BYTES = 16
_MOST_THREADS = 1024  # that the library takes

# PyTorch's CPU allocator keeps nothing, and faulting in fresh pages can cost as much as the
# convolution. So each thread keeps one workspace, up to this size.
_MOST_KEPT_BYTES = 64 << 20

# From this size on, malloc maps fresh pages for every tensor. Huge ones fault in far sooner.
ALWAYS_FRESH_BYTES = 32 << 20

_CPU = torch.device("cpu")

settings = Settings()


class Launch(NamedTuple):
    """One problem, and the tensors that it takes."""

    line: str
    device: int
    request: bytes
    a_strides: Sizes | None  # those that the operand must be copied to, if any
    b_strides: Sizes | None
    out_shape: Sizes
    out_strides: Sizes


class Refusal(NamedTuple):
    """PyTorch takes this call. Without a reason it has nothing to compute, or an error to raise."""

    reason: str | None = None
    detail: str = ""  # what varies from call to call


class _ThreadState(threading.local):
    workspace: Allocation | None = None
    workspace_bytes = 0


_thread = _ThreadState()


def _allocate(device: torch.device, size: int) -> Allocation | None:
    try:
        memory = torch.empty(size, dtype=torch.uint8, device=device)
    except (torch.OutOfMemoryError, MemoryError):
        return None
    except RuntimeError as error:
        if "allocate" in str(error):  # the CPU allocator has no exception of its own
            return None
        raise
    return memory.data_ptr(), memory


def _host_workspace(size: int) -> Allocation | None:
    if size <= _thread.workspace_bytes:
        return _thread.workspace
    allocation = _allocate(_CPU, size)
    if allocation is not None and size <= _MOST_KEPT_BYTES:
        _thread.workspace, _thread.workspace_bytes = allocation, size
    return allocation


def _current_stream(gpu: int) -> int:
    return torch.cuda.current_stream(gpu).cuda_stream


# The same, without making a Stream object.
_raw_stream: Callable[[int], int] = getattr(torch._C, "_cuda_getCurrentRawStream", _current_stream)


def with_strides(tensor: Tensor, strides: Sizes) -> Tensor:
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def span(tensor: Tensor) -> int:
    """The elements from a tensor's first to its last."""
    dimensions = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * stride for size, stride in dimensions)


def alignment_for(tensor: Tensor) -> int:
    return tensor.element_size() if tensor.is_cpu else _VECTOR_BYTES


def prepared(tensor: Tensor, strides: Sizes | None, alignment: int) -> Tensor:
    """A checkpoint's weights may lie at any address of its mapped file."""
    if strides is not None:
        return with_strides(tensor, strides)
    if tensor.data_ptr() % alignment == 0:
        return tensor
    # Its elements may overlap, which copy_() would refuse.
    memory = tensor.as_strided((span(tensor),), (1,)).clone()
    return memory.as_strided(tensor.shape, tensor.stride())


def is_packed(launch: Launch, bias: Tensor | None) -> bool:
    """Whether no operand needs a copy for its strides."""
    return not (launch.a_strides or launch.b_strides) and (bias is None or bias.is_contiguous())


def _operands(
    launch: Launch, a: Tensor, b: Tensor, bias: Tensor | None, alignment: int
) -> tuple[Tensor, Tensor, Tensor | None]:
    a, b = prepared(a, launch.a_strides, alignment), prepared(b, launch.b_strides, alignment)
    return a, b, None if bias is None else prepared(bias.contiguous(), None, alignment)


def native_call(launch: Launch, a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor) -> Any:
    addresses = a.data_ptr(), b.data_ptr(), out.data_ptr(), 0 if bias is None else bias.data_ptr()
    if launch.device < 0:
        return -1, launch.request, *addresses, 0, _host_workspace
    allocate = functools.partial(_allocate, a.device)
    return launch.device, launch.request, *addresses, _raw_stream(launch.device), allocate


def new_result(launch: Launch, a: Tensor) -> Tensor:
    out = a.new_empty_strided(launch.out_shape, launch.out_strides)
    if launch.device < 0 and out.nbytes >= ALWAYS_FRESH_BYTES:
        _native.advise_huge_pages(out.data_ptr(), out.nbytes)
    return out


def _plan(launch: Launch, a: Tensor, b: Tensor, bias: Tensor | None, stock: Stock) -> bool:
    """PyTorch's kernel is timed on the operands that ours get, so that neither pays for a copy."""
    a, b, bias = _operands(launch, a, b, bias, _VECTOR_BYTES)
    out = new_result(launch, a)
    return plan_call(launch, native_call(launch, a, b, bias, out), lambda: stock(a, b, bias))


def plan_call(launch: Launch, arguments: tuple[Any, ...], stock: Callable[[], object]) -> bool:
    """Plans on the arguments of `_native.run`, and says whether `stock` should take the call."""

    def rival() -> bool:
        try:
            stock()
        except (RuntimeError, MemoryError):
            return False
        return True

    peak = 0 if launch.device < 0 else torch.cuda.max_memory_allocated(launch.device)
    with _profiling.planning():
        return _native.plan(arguments, rival, peak)


def goes_to_stock(launch: Launch) -> bool | None:
    """Whether PyTorch's own kernel should take the call; None if it must be planned first."""
    stream = 0 if launch.device < 0 else _raw_stream(launch.device)
    return _native.yields_to_rival(launch.device, launch.request, stream)


def yields_to_stock(
    launch: Launch, a: Tensor, b: Tensor, bias: Tensor | None, stock: Stock
) -> bool:
    """Plans the call if need be, and says whether PyTorch's own kernel should take it."""
    answer = goes_to_stock(launch)
    return _plan(launch, a, b, bias, stock) if answer is None else answer


def run_stock(launches: Sequence[Launch], kernel: Callable[..., Any], *arguments: Any) -> Any:
    """Calls the kernel of PyTorch's that has won these launches."""
    if not _profiling.is_on():
        return kernel(*arguments)
    with _profiling.stock_range([launch.line for launch in launches]):
        return kernel(*arguments)


def note_stock_failure(launches: Sequence[Launch], error: BaseException) -> None:
    for launch in launches:
        _native.note_rival_failure(launch.device, launch.request)
    summary = str(error).partition("\n")[0] or type(error).__name__
    warn_once(
        f"{launches[0].line}: PyTorch's kernel failed, so convtune's takes over: {summary}",
        cause=("PyTorch's kernel failed", type(error).__name__),
    )


def run_ours(
    launch: Launch,
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    out: Tensor | None = None,
    alpha: float = 1,
    beta: float = 0,
) -> Tensor:
    addresses = a.data_ptr() | b.data_ptr() | (0 if bias is None else bias.data_ptr())
    if not is_packed(launch, bias) or addresses % _VECTOR_BYTES:
        a, b, bias = _operands(launch, a, b, bias, alignment_for(a))
    out = new_result(launch, a) if out is None else out
    _profiling.run(*native_call(launch, a, b, bias, out), alpha, beta)
    return out


def run(launch: Launch, a: Tensor, b: Tensor, bias: Tensor | None, stock: Stock) -> Tensor:
    """By the faster kernel, and by ours if PyTorch's fails."""
    if yields_to_stock(launch, a, b, bias, stock):
        try:
            return run_stock((launch,), stock, a, b, bias)  # type: ignore[no-any-return]
        except (RuntimeError, MemoryError) as error:
            note_stock_failure([launch], error)
    return run_ours(launch, a, b, bias)


def delegate(refusal: Refusal, function: Callable[..., Any], *arguments: Any) -> Any:
    """Has PyTorch's own `function` take a call that convtune cannot."""
    if refusal.reason:
        note_delegation("PyTorch", refusal.reason, refusal.detail)
    return function(*arguments)


def packed_strides(shape: Sizes, channels_last: bool = False) -> Sizes:
    rank = len(shape)
    order = (0, *range(2, rank), 1) if channels_last else range(rank)
    strides = [0] * rank
    step = 1
    for dimension in reversed(order):
        strides[dimension] = step
        step *= max(shape[dimension], 1)
    return tuple(strides)


def strides_to_copy_to(tensor: Tensor, channels_last: bool = False) -> Sizes | None:
    """None if the tensor is already packed in that layout."""
    wanted = packed_strides(tensor.shape, channels_last)
    dimensions = zip(tensor.shape, tensor.stride(), wanted, strict=True)
    return None if all(size == 1 or has == wants for size, has, wants in dimensions) else wanted


def dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def refuse_type_or_device(tensor: Tensor) -> Refusal | None:
    if dtype_name(tensor) not in DTYPES:
        return Refusal(f"the type {dtype_name(tensor)} is not supported")
    if tensor.is_cpu:
        return None
    if not tensor.is_cuda or torch.version.hip:
        return Refusal(f"this kind of {tensor.device.type} device is not supported")
    reason = why_unavailable(tensor.get_device())
    return Refusal(reason) if reason else None


def are_alike(first: Tensor, *others: Tensor | None) -> bool:
    kind = first.dtype, first.device
    return all(other is None or (other.dtype, other.device) == kind for other in others)


def type_keys(tensor: Tensor, allow_tf32: bool) -> str:
    uses_tf32 = allow_tf32 and tensor.dtype == torch.float32
    return f"dtype={DTYPES[dtype_name(tensor)]} math={settings.math_mode(uses_tf32)}"


def request_for(line: str, tensor: Tensor, operation: _stock.Operation) -> bytes:
    threads = min(torch.get_num_threads(), _MOST_THREADS) if tensor.is_cpu else 0
    rival = _stock.as_rival(tensor, operation, settings.math_mode())
    return settings.request(line, threads, _stock.is_deterministic(), rival)


def device_index(tensor: Tensor) -> int:
    """As the extension counts, in which the CPU is -1."""
    return tensor.device.index if tensor.is_cuda else -1
