"""DLPack in both directions: views of callers' arrays, and results in memory of our own."""

import math
import sys
from typing import Any, NamedTuple

from . import _native
from ._errors import InvalidArgumentError, OutOfMemoryError
from ._problems import DTYPES, Sizes

HOST = -1  # as the extension counts devices

_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13
_LEGACY_STREAM = 1  # DLPack's number for CUDA's stream 0
_TYPE_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
_TYPE_NAMES = {code: name for name, code in _TYPE_CODES.items()}


class View(NamedTuple):
    """Where an array's elements lie, for as long as `owner` lives. Strides are in elements."""

    shape: Sizes
    strides: Sizes
    dtype: str  # as NumPy names it
    address: int
    owner: object


def packed_strides(shape: Sizes) -> Sizes:
    return tuple(math.prod(max(size, 1) for size in shape[i + 1 :]) for i in range(len(shape)))


def element_bytes(dtype: str) -> int:
    return int(dtype[-2:]) // 8


def check_type(name: str, dtype: str) -> None:
    if dtype not in DTYPES:
        raise InvalidArgumentError(
            f"{name} has the type {dtype}; convert it to one of {', '.join(DTYPES)}"
        )


def device_of(name: str, array: Any) -> int:
    if not hasattr(array, "__dlpack__") or not hasattr(array, "__dlpack_device__"):
        raise TypeError(f"{name} must be an array that speaks DLPack, not {type(array).__name__}")
    kind, index = array.__dlpack_device__()
    if kind in (_CPU, _CUDA_HOST):
        return HOST
    if kind in (_CUDA, _CUDA_MANAGED):
        return int(index)
    raise InvalidArgumentError(f"{name} is on DLPack's device type {kind}, not the CPU or CUDA")


def read(name: str, array: Any, stream: int | None) -> View:
    """On a GPU, the producer makes `stream` wait for the array's values."""
    keywords = {} if stream is None else {"stream": stream or _LEGACY_STREAM}
    try:
        try:
            capsule = array.__dlpack__(max_version=(1, 0), **keywords)
        except TypeError:  # from before DLPack 1.0
            capsule = array.__dlpack__(**keywords)
    except BufferError as error:
        raise InvalidArgumentError(f"{name} cannot be read through DLPack: {error}") from error
    address, (code, bits, lanes), shape, strides = _native.read_dlpack(capsule)
    dtype = f"{_TYPE_NAMES[code]}{bits}" if code in _TYPE_NAMES else f"number {code} of DLPack"
    check_type(name, dtype if lanes == 1 else f"{dtype}x{lanes}")
    return View(
        shape, packed_strides(shape) if strides is None else strides, dtype, address, capsule
    )


class Result:
    """A contiguous array in convtune's memory. Give it to any library's `from_dlpack`."""

    def __init__(self, shape: Sizes, dtype: str, device: int) -> None:
        size = math.prod(shape) * element_bytes(dtype)
        allocation = _native.allocate(device, size)
        if allocation is None:
            raise OutOfMemoryError(f"out of memory for a result of {size} bytes")
        self.shape, self.dtype, self._device = shape, dtype, device
        self.address, self.memory = allocation

    def __repr__(self) -> str:
        return f"<convtune's result of shape {self.shape} and type {self.dtype}, for from_dlpack>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        numpy = sys.modules["numpy"]  # which alone calls this
        return numpy.array(numpy.from_dlpack(self), dtype, copy=bool(copy or dtype))

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_CPU, 0) if self._device == HOST else (_CUDA, self._device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """The values are complete before anyone gets a result, so no stream has to wait."""
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("convtune's results are shared where they lie, and never copied")
        dtype = _TYPE_CODES[self.dtype[:-2]], 8 * element_bytes(self.dtype)
        is_versioned = max_version is not None and max_version[0] >= 1
        layout = (*self.shape, *packed_strides(self.shape))
        return _native.export_dlpack(
            self.memory, self.__dlpack_device__(), dtype, layout, is_versioned
        )
