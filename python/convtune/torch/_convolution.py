"""aten's convolution and convolution_backward, as convtune problems."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._problems import Pass, Sizes, Window, conv_line
from . import _launch
from ._launch import Launch, Refusal

_MOST_SIGNATURES = 4096


class Geometry(NamedTuple):
    """The arguments that follow aten's tensors, in its order."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    transposed: bool
    output_padding: Sequence[int]
    groups: int


class Gradients(NamedTuple):
    input: Launch
    weight: Launch


def _each(values: Sequence[int], rank: int) -> Sizes:
    return tuple(values) * rank if len(values) == 1 else tuple(values)


def _is_channels_last(x: Tensor, w: Tensor, backend: Any) -> bool:
    """Asks PyTorch as FakeTensor does, since Inductor asserts on the strides that it predicts."""
    if w.dim() == 3:
        x, w = x.contiguous().unsqueeze(2), w.unsqueeze(2)
    return torch._C._conv_determine_backend_memory_format(x, w, backend) != torch.contiguous_format


class _Layer:
    """A call in convtune's terms, in which a transposed convolution is a data gradient."""

    def __init__(self, x: Tensor, w: Tensor, geometry: Geometry, channels_last: bool) -> None:
        self.x, self.w, self.channels_last = x, w, channels_last
        self.transposed = geometry.transposed
        rank = w.dim() - 2
        stride, padding = _each(geometry.stride, rank), _each(geometry.padding, rank)
        dilation, extra = _each(geometry.dilation, rank), _each(geometry.output_padding, rank)
        sizes, pads = [], []
        for i in range(rank):
            span = dilation[i] * (w.shape[2 + i] - 1) + 1 - 2 * padding[i]
            if self.transposed:
                sizes.append((x.shape[2 + i] - 1) * stride[i] + span + extra[i])
                # Whole strides of output padding lie beyond the last window.
                pads.append((padding[i], padding[i] - extra[i] // stride[i] * stride[i]))
            else:
                sizes.append((x.shape[2 + i] - span) // stride[i] + 1)
                pads.append((padding[i], padding[i]))
        channels = w.shape[1] * geometry.groups if self.transposed else w.shape[0]
        self.y_shape = (x.shape[0], channels, *sizes)
        self.window = Window(stride, tuple(pads), dilation, geometry.groups)
        self.has_valid_output = min(sizes) > 0 and (
            not self.transposed or all(extra[i] < max(stride[i], dilation[i]) for i in range(rank))
        )

    def launch(self, pass_: Pass, a: Tensor, b: Tensor, out: Sizes, bias: bool = False) -> Launch:
        keys = _launch.type_keys(a, a.is_cuda and _launch.allows_tf32("conv"))
        keys += f" layout={'nhwc' if self.channels_last else 'nchw'} pass={pass_} bias={bias:d}"
        wide = self.y_shape if self.transposed else self.x.shape
        line = conv_line(wide, self.w.shape, self.window, keys)
        return Launch(
            line,
            _launch.request_for(line, a),
            _launch.strides_to_copy_to(a, self.channels_last),
            _launch.strides_to_copy_to(b, self.channels_last),
            tuple(out),
            _launch.packed_strides(out, self.channels_last),
        )


def _layer(x: Tensor, w: Tensor, bias: Tensor | None, geometry: Geometry) -> _Layer | None:
    """None for an empty call, and for an invalid one, so that PyTorch words the error."""
    if not _launch.are_alike(x, w, bias) or x.numel() == 0 or w.numel() == 0:
        return None
    if not 3 <= w.dim() <= 5 or geometry.groups < 1:
        return None
    try:
        backend = torch._C._select_conv_backend(x, w, bias, *geometry)
    except RuntimeError:
        return None
    layer = _Layer(x, w, geometry, _is_channels_last(x, w, backend))
    return layer if layer.has_valid_output else None


def describe_forward(
    x: Tensor, w: Tensor, bias: Tensor | None, geometry: Geometry
) -> Launch | Refusal:
    layer = _layer(x, w, bias, geometry)
    if layer is None:
        return Refusal()
    pass_: Pass = "dgrad" if layer.transposed else "fwd"
    return layer.launch(pass_, x, w, layer.y_shape, bias is not None)


def describe_backward(dy: Tensor, x: Tensor, w: Tensor, geometry: Geometry) -> Gradients | Refusal:
    layer = _layer(x, w, None, geometry)
    if layer is None or dy.shape != layer.y_shape or not _launch.are_alike(x, dy):
        return Refusal()
    if layer.transposed:
        return Gradients(layer.launch("fwd", dy, w, x.shape), layer.launch("wgrad", dy, x, w.shape))
    return Gradients(layer.launch("dgrad", dy, w, x.shape), layer.launch("wgrad", x, dy, w.shape))


_forwards: dict[object, Launch | Refusal] = {}
_backwards: dict[object, Gradients | Refusal] = {}

_threads = torch.get_num_threads
_uses_mkldnn = torch._C._get_mkldnn_enabled
_uses_cudnn = torch._C._get_cudnn_enabled


def _signature(x: Tensor, w: Tensor, third: Tensor | None, geometry: Sequence[Any]) -> object:
    """All that a description depends on."""
    stride, padding, dilation, transposed, output_padding, groups = geometry
    return (
        (x.shape, x.stride(), x.dtype, x.device, w.shape, w.stride(), w.dtype, w.device),
        third is not None and (third.shape, third.stride(), third.dtype, third.device),
        (tuple(stride), tuple(padding), tuple(dilation), transposed, tuple(output_padding), groups),
        (_threads(), _uses_mkldnn()) if x.is_cpu else (_uses_cudnn(), _launch.allows_tf32("conv")),
        _launch.is_deterministic(),
        _launch.settings,
    )


def forward(x: Tensor, w: Tensor, bias: Tensor | None, geometry: Sequence[Any]) -> Tensor | Refusal:
    signature = _signature(x, w, bias, geometry)
    launch = _forwards.get(signature)
    if launch is None:
        if len(_forwards) >= _MOST_SIGNATURES:
            _forwards.clear()
        launch = _launch.refuse_type_or_device(x) or describe_forward(
            x, w, bias, Geometry(*geometry)
        )
        _forwards[signature] = launch
    return launch if isinstance(launch, Refusal) else _launch.run(launch, x, w, bias)


def backward(
    dy: Tensor, x: Tensor, w: Tensor, geometry: Sequence[Any], wanted: Sequence[bool]
) -> tuple[Tensor | None, Tensor | None, Tensor | None] | Refusal:
    """The gradients of the input, the weight and the bias, as far as they are wanted."""
    signature = _signature(x, w, dy, geometry)
    launches = _backwards.get(signature)
    if launches is None:
        if len(_backwards) >= _MOST_SIGNATURES:
            _backwards.clear()
        launches = _launch.refuse_type_or_device(x) or describe_backward(
            dy, x, w, Geometry(*geometry)
        )
        _backwards[signature] = launches
    if isinstance(launches, Refusal):
        return launches
    if launches.input.a_strides is not None:  # one copy serves both passes
        dy = _launch.with_strides(dy, launches.input.a_strides)
        return backward(dy, x, w, geometry, wanted)
    operands = (dy, x) if geometry[3] else (x, dy)
    return (
        _launch.run(launches.input, dy, w) if wanted[0] else None,
        _launch.run(launches.weight, *operands) if wanted[1] else None,
        bias_gradient(dy) if wanted[2] else None,
    )


def bias_gradient(dy: Tensor) -> Tensor:
    return dy.sum((0, *range(2, dy.dim())))
