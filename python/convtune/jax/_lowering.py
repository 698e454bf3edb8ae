"""Turns the primitive into calls of the extension: one for each device's share of the batch."""

import functools
import math
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax._src import dispatch
from jax.experimental.custom_partitioning import custom_partitioning
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jax.sharding import NamedSharding, PartitionSpec

from .. import _native
from .._problems import Pass
from .._settings import why_unavailable
from .._warnings import note_delegation
from ._hook import redirecting
from ._layer import Layer
from ._primitive import convolve_p, result_type

# The same on one device. It is lowered only once the shapes there are known, and planned for them.
_local_p = Primitive("convtune_local")


def _call_extension(a: Array, b: Array, *, pass_: Pass, layer: Layer, platform: str) -> Array:
    request = layer.settings.request(layer.line(pass_, a, b, platform))
    order = (0, *range(2, a.ndim), 1) if layer.channels_last else tuple(range(a.ndim))
    shape = layer.out_shape(pass_, a.shape, b.shape)
    results = [jax.ShapeDtypeStruct([shape[i] for i in order], a.dtype)]
    if platform == "cpu":
        results.append(jax.ShapeDtypeStruct((_native.plan_workspace(request),), np.uint8))
    call = jax.ffi.ffi_call("convtune", results)
    out = call(a.transpose(order), b.transpose(order), request=request)[0]
    return out.transpose(np.argsort(order).tolist())


def call_xla(a: Array, b: Array, *, pass_: Pass, layer: Layer) -> Array:
    """The same pass by XLA's own convolution."""
    stride, pad, dilation, groups = layer.window
    forward = functools.partial(
        lax.conv_general_dilated,
        window_strides=stride,
        padding=pad,
        rhs_dilation=dilation,
        feature_group_count=groups,
        precision=None if layer.allows_tf32 else lax.Precision.HIGHEST,
    )
    out = result_type(jax.typeof(a), jax.typeof(b), pass_=pass_, layer=layer)
    with redirecting(False):
        if pass_ == "fwd":
            return forward(a, b)
        if pass_ == "dgrad":
            (gradient,) = jax.linear_transpose(lambda x: forward(x, b), out)(a)
        else:
            (gradient,) = jax.linear_transpose(lambda w: forward(a, w), out)(b)
    result: Array = gradient
    return result


def _lower(function: Any, **fixed: Any) -> Any:
    return mlir.lower_fun(functools.partial(function, **fixed), multiple_results=False)


def _lower_for_cuda(context: Any, *operands: Any, **params: Any) -> Any:
    reason = why_unavailable(jax.local_devices()[0].local_hardware_id or 0)
    if reason is None:
        return _lower(_call_extension, platform="cuda")(context, *operands, **params)
    note_delegation("XLA", reason)
    return _lower(call_xla)(context, *operands, **params)


def _lower_for_others(context: Any, *operands: Any, **params: Any) -> Any:
    note_delegation("XLA", "the device is neither a CPU nor a CUDA GPU")
    return _lower(call_xla)(context, *operands, **params)


def _on_one_device(a: Array, b: Array, pass_: Pass, layer: Layer) -> Any:
    return _local_p.bind(a, b, pass_=pass_, layer=layer)


def _devices_along(mesh: Any, axes: str | tuple[str, ...]) -> int:
    return math.prod(mesh.shape[axis] for axis in ((axes,) if isinstance(axes, str) else axes))


def _shardings(pass_: Pass, mesh: Any, operands: Any) -> tuple[Any, Any, Any]:
    """The mesh axes that split the batch, and the shardings of the result and the operands."""
    spec: Any = getattr(operands[0].sharding, "spec", ())
    axes = spec[0] if len(spec) else None
    # An uneven split is padded, and the padding would enter the filter's gradient.
    if axes is not None and operands[0].shape[0] % _devices_along(mesh, axes):
        axes = None
    split, whole = NamedSharding(mesh, PartitionSpec(axes)), NamedSharding(mesh, PartitionSpec())
    return (axes, whole, (split, split)) if pass_ == "wgrad" else (axes, split, (split, whole))


def _partition(pass_: Pass, layer: Layer, mesh: Any, operands: Any, result: Any) -> Any:
    axes, result_sharding, operand_shardings = _shardings(pass_, mesh, operands)

    def on_each_device(a: Array, b: Array) -> Any:
        out = _on_one_device(a, b, pass_, layer)
        return lax.psum(out, axes) if pass_ == "wgrad" and axes is not None else out

    return mesh, on_each_device, result_sharding, operand_shardings


def _infer_sharding(pass_: Pass, layer: Layer, mesh: Any, operands: Any, result: Any) -> Any:
    return _shardings(pass_, mesh, operands)[1]


def _sharding_rule(pass_: Pass, layer: Layer, *_: Any) -> tuple[str, dict[str, tuple[str, ...]]]:
    """Only the batch, n, may be split."""
    a, b, out = ([f"{name}{i}" for i in range(len(layer.filter) + 2)] for name in "abo")
    a[0] = (b if pass_ == "wgrad" else out)[0] = "n"
    factors = {
        "reduction_factors": ("n",) if pass_ == "wgrad" else (),
        "need_replication_factors": tuple(each for each in a + b + out if each != "n"),
    }
    return f"{' '.join(a)}, {' '.join(b)} -> {' '.join(out)}", factors


def register() -> None:
    for platform, handler in zip(("cpu", "CUDA"), _native.xla_handlers(), strict=True):
        jax.ffi.register_ffi_target("convtune", handler, platform=platform)
    _local_p.def_abstract_eval(result_type)
    mlir.register_lowering(_local_p, _lower_for_others)
    mlir.register_lowering(_local_p, _lower(_call_extension, platform="cpu"), platform="cpu")
    mlir.register_lowering(_local_p, _lower_for_cuda, platform="cuda")

    partitioned = custom_partitioning(_on_one_device, static_argnums=(2, 3))
    partitioned.def_partition(_partition, _infer_sharding, sharding_rule=_sharding_rule)
    mlir.register_lowering(
        convolve_p, _lower(lambda a, b, pass_, layer: partitioned(a, b, pass_, layer))
    )
    # custom_partitioning needs the devices, and JAX cannot see it inside a lowering rule.
    dispatch.prim_requires_devices_during_lowering.add(convolve_p)
