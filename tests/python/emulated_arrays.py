"""Drives convtune.conv and matmul on the emulated GPU, with stand-ins for CuPy and for a library
that only speaks DLPack. The emulator runs work as it is queued, so a capture and an event show
which stream a call used and whether it waited.
"""

import contextlib
import ctypes
import os
import sys
import types
from ctypes import c_size_t, c_uint64, c_void_p

import numpy as np
from gpu_check.driver import Gpu

import convtune
from convtune import _native

gpu = Gpu()
gpu.enter()
stream = c_void_p()
gpu.call("cuStreamCreate", ctypes.byref(stream), 1)
streams_asked_for = set()
os.environ["CONVTUNE_ONLY"] = FEW_KERNELS = "cpu.*,cuda.safe,cuda.simt.32x32*"  # to tune quickly

capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def download(address, shape, on):
    host = np.empty(shape, np.float32)
    gpu.call("cuMemcpyDtoHAsync_v2", host.ctypes, c_uint64(address), c_size_t(host.nbytes), on)
    gpu.call("cuStreamSynchronize", on)
    return host


class Foreign:
    def __init__(self, host, offset=0, is_empty=False):
        self.host, self.dtype = host, host.dtype
        self.data = types.SimpleNamespace(ptr=gpu.allocate(host.nbytes + offset) + offset)
        address, size = c_uint64(self.data.ptr), c_size_t(host.nbytes)
        if is_empty:  # all ones are a NaN
            gpu.call("cuMemsetD8Async", address, 0xFF, size, stream)
        else:
            gpu.call("cuMemcpyHtoDAsync_v2", address, host.ctypes, size, stream)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **keywords):
        """NumPy's capsule, with the device's address in it."""
        streams_asked_for.add(keywords["stream"])
        if keywords["stream"] != stream.value:
            gpu.call("cuStreamSynchronize", stream)
        capsule = self.host.__dlpack__()
        c_void_p.from_address(capsule_pointer(capsule, b"dltensor")).value = self.data.ptr
        return capsule


class CuPyArray(Foreign):
    device = contextlib.nullcontext()


sys.modules["cupy"] = types.SimpleNamespace(
    ndarray=CuPyArray,
    empty=lambda shape, dtype: CuPyArray(np.empty(shape, dtype), is_empty=True),
    cuda=types.SimpleNamespace(
        get_current_stream=lambda: types.SimpleNamespace(ptr=stream.value),
        alloc=lambda size: types.SimpleNamespace(ptr=gpu.allocate(size)),
    ),
)


def values_of_cupy(result):
    assert type(result) is CuPyArray and streams_asked_for == {stream.value}
    return download(result.data.ptr, result.host.shape, stream)


def values_of_foreign(result):
    assert result.__dlpack_device__() == (2, 0) and streams_asked_for == {1}
    address, _, shape, _ = _native.read_dlpack(result.__dlpack__(stream=stream.value))
    return download(address, shape, stream)


x, w = (
    np.random.default_rng(0).integers(-2, 3, shape).astype(np.float32)
    for shape in [(2, 4, 6, 6), (4, 4, 3, 3)]
)
for kind, values_of, mode in [
    (CuPyArray, values_of_cupy, "estimate"),
    (Foreign, values_of_foreign, "measure"),
]:
    os.environ["CONVTUNE_MODE"] = "estimate"
    convtune.reset()
    streams_asked_for.clear()
    y = convtune.conv(x, w, w[0, :, 0, 0])
    found = convtune.conv(kind(x, offset=4), kind(w), kind(w[0, :, 0, 0].copy()))
    np.testing.assert_array_equal(values_of(found), y)
    dw = convtune.conv_wgrad(x, y, w.shape)
    os.environ["CONVTUNE_MODE"] = mode
    convtune.reset()
    np.testing.assert_array_equal(values_of(convtune.conv_wgrad(kind(x), kind(y), w.shape)), dw)
    assert [row.device for row in convtune.rows()] == ["cuda:0"], convtune.report()

    os.environ.update(CONVTUNE_MODE="estimate", CONVTUNE_ONLY="cuda.simt.*-split")
    convtune.reset()
    ones = np.ones((4, 4096), np.float32)
    assert (values_of(convtune.matmul(kind(ones), kind(ones.T.copy()))) == 4096).all()
    assert convtune.rows()[0].workspace and not convtune.stats()["fallbacks"], convtune.report()
    os.environ["CONVTUNE_ONLY"] = FEW_KERNELS

os.environ["CONVTUNE_MODE"] = "estimate"
convtune.reset()
RELAXED, graph, executable, event = 2, c_void_p(), c_void_p(), c_void_p()
operands = CuPyArray(w), CuPyArray(w)
convtune.matmul(*operands)
gpu.call("cuStreamBeginCapture_v2", stream, RELAXED)
product = convtune.matmul(*operands)  # whose memory is filled with NaN in the graph, too
gpu.call("cuStreamEndCapture", stream, ctypes.byref(graph))
gpu.call("cuGraphInstantiateWithFlags", ctypes.byref(executable), graph, c_uint64(0))
gpu.call("cuGraphLaunch", executable, stream)
np.testing.assert_array_equal(download(product.data.ptr, w.shape, stream), w @ w)

operands = Foreign(w), Foreign(w)
gpu.call("cuEventCreate", ctypes.byref(event), 0)
gpu.call("cuEventRecord", event, None)
product = convtune.matmul(*operands)
gpu.call("cuEventElapsedTime", ctypes.byref(ctypes.c_float()), event, event)  # fails unless done

try:
    convtune.matmul(Foreign(w), w)
except convtune.InvalidArgumentError as error:
    assert "a is on cuda:0, b is on the CPU" in str(error)
else:
    raise AssertionError("arrays on two devices were taken")
