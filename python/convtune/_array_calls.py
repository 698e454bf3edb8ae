"""One call on arrays: its operands, its stream and memory, and its result in the caller's kind.

A library whose array we are given is already loaded, so nothing here imports one.
"""

import contextlib
import functools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from . import _dlpack, _native
from ._dlpack import HOST, View
from ._errors import InvalidArgumentError
from ._problems import DTYPES, Sizes
from ._settings import Settings

_VECTOR_BYTES = 16  # that a GPU's fast kernels load at once


def _belongs_to(array: object, library: str) -> bool:
    return isinstance(array, getattr(sys.modules.get(library), "ndarray", ()))


def _read_numpy(name: str, array: Any) -> View:
    """NumPy's DLPack lacks bfloat16, and before version 2.1 read-only arrays."""
    dtype, size = array.dtype.name, array.itemsize
    _dlpack.check_type(name, dtype)
    if not (array.dtype.isnative and array.flags.aligned):
        array = array.astype(array.dtype.newbyteorder("="))
    strides = tuple(stride // size for stride in array.strides)
    return View(array.shape, strides, dtype, array.__array_interface__["data"][0], array)


def _common_type(dtypes: set[str]) -> str:
    if len(dtypes) == 1:
        return next(iter(dtypes))
    return "float64" if "float64" in dtypes else "float32"


@functools.lru_cache(maxsize=4096)
def _request(line: str) -> bytes:
    return Settings().request(line)


class Call:
    """For any producer of DLPack. We cannot know its stream, so the call ends by waiting."""

    def __init__(self, first: Any, device: int) -> None:
        self.first, self.device, self.stream = first, device, 0
        self.views: list[View] = []
        self.dtype = ""
        self.result: Any = None

    def read(self, operands: dict[str, Any]) -> None:
        self.views = [self._view(*operand) for operand in operands.items()]
        self.dtype = _common_type({view.dtype for view in self.views})
        for i, (name, array) in enumerate(operands.items()):
            # The library takes mixed types too, but few of its fast kernels do.
            can_convert = _belongs_to(array, "numpy") or _belongs_to(array, "cupy")
            if self.views[i].dtype != self.dtype and can_convert:
                self.views[i] = self._view(name, array.astype(self.dtype))

    def _view(self, name: str, array: Any) -> View:
        if _belongs_to(array, "numpy"):
            return _read_numpy(name, array)
        if getattr(array, "is_neg", bool)():  # PyTorch would export it without its sign
            array = array.resolve_neg()
        return _dlpack.read(name, array, None if self.device == HOST else self.stream)

    def type_keys(self, tensors: Sequence[str], addresses: Sequence[int]) -> str:
        """The keys of a line in which the operands are these tensors."""
        keys = f"dtype={DTYPES[self.dtype]} math={Settings().math_mode()}"
        for tensor, view in zip(tensors, self.views, strict=False):
            keys += f" {tensor}_dtype={DTYPES[view.dtype]}"
        if self.device == HOST:
            return keys
        bits = functools.reduce(int.__or__, addresses, _VECTOR_BYTES)
        return f"{keys} align={bits & -bits}"

    def run(self, line: str, a: int, b: int, out: int, bias: int = 0) -> None:
        request = _request(line)
        arguments = self.device, request, a, b, out, bias, self.stream, self.workspace
        if _native.yields_to_rival(self.device, request, self.stream) is None:
            _native.plan(arguments, bool, 0)
        _native.run(*arguments)

    def workspace(self, size: int) -> tuple[int, object] | None:
        if self.device == HOST:
            return _native.host_workspace(size)
        return _native.allocate(self.device, size)

    def new_result(self, shape: Sizes) -> int:
        """Gives its address."""
        self.result = _dlpack.Result(shape, self.dtype, self.device)
        return int(self.result.address)

    def finish(self) -> Any:
        _native.wait_for(self.result.memory)
        if hasattr(self.first, "__array_namespace__"):
            libraries = [self.first.__array_namespace__()]
        else:
            names = (each.__module__.partition(".")[0] for each in type(self.first).__mro__)
            libraries = [sys.modules.get(name) for name in names]
        for library in libraries:
            if hasattr(library, "from_dlpack"):
                return library.from_dlpack(self.result)
        return self.result

    def _result_type(self) -> Any:
        """Only ml_dtypes knows bfloat16 by name."""
        return self.first.dtype if self.dtype == "bfloat16" else self.dtype


class _NumPyCall(Call):
    def new_result(self, shape: Sizes) -> int:
        self.result = sys.modules["numpy"].empty(shape, self._result_type())
        return int(self.result.__array_interface__["data"][0])

    def finish(self) -> Any:
        return self.result if self.result.ndim else self.result[()]


class _CuPyCall(Call):
    """Like CuPy's own calls, it is queued on the current stream, with memory from the pool."""

    def __init__(self, first: Any, device: int) -> None:
        super().__init__(first, device)
        self.cupy = sys.modules["cupy"]
        self.stream = self.cupy.cuda.get_current_stream().ptr

    def workspace(self, size: int) -> tuple[int, object] | None:
        try:
            memory = self.cupy.cuda.alloc(size)
        except MemoryError:
            return None
        return memory.ptr, memory

    def new_result(self, shape: Sizes) -> int:
        self.result = self.cupy.empty(shape, self._result_type())
        return int(self.result.data.ptr)

    def finish(self) -> Any:
        return self.result


def _shared_device(operands: dict[str, Any]) -> int:
    devices = {name: _dlpack.device_of(name, array) for name, array in operands.items()}
    if len(set(devices.values())) > 1:
        places = (
            f"{name} is on {'the CPU' if device == HOST else f'cuda:{device}'}"
            for name, device in devices.items()
        )
        raise InvalidArgumentError(f"the arrays must share a device, but {', '.join(places)}")
    return next(iter(devices.values()))


@contextlib.contextmanager
def call_on(**operands: Any) -> Iterator[Call]:
    """The first operand decides the kind of the result."""
    device, first = _shared_device(operands), next(iter(operands.values()))
    is_cupy = _belongs_to(first, "cupy")
    kind = _CuPyCall if is_cupy else _NumPyCall if _belongs_to(first, "numpy") else Call
    with first.device if is_cupy else contextlib.nullcontext():
        call = kind(first, device)
        call.read(operands)
        yield call
