"""aten's convolution and convolution_backward, as convtune problems."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._problems import Pass, Sizes, Window, conv_line
from . import _launch, _signatures, _stock
from ._launch import Launch, Refusal
from ._routes import Backend, Routes, route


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


def _backend(x: Tensor, w: Tensor, bias: Tensor | None, geometry: Geometry) -> Any:
    return torch._C._select_conv_backend(x, w, bias, *geometry)


def _is_channels_last(x: Tensor, w: Tensor, backend: Any) -> bool:
    """Asks PyTorch as FakeTensor does, since Inductor asserts on the strides that it predicts."""
    if w.dim() == 3:
        x, w = x.contiguous().unsqueeze(2), w.unsqueeze(2)
    return torch._C._conv_determine_backend_memory_format(x, w, backend) != torch.contiguous_format


class Layer:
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

    def launch(
        self, pass_: Pass, a: Tensor, b: Tensor, out: Sizes, bias: bool = False, fusion: str = ""
    ) -> Launch:
        keys = _launch.type_keys(a, a.is_cuda and _stock.allows_tf32("conv"))
        keys += f" layout={'nhwc' if self.channels_last else 'nchw'} pass={pass_} bias={bias:d}"
        wide = self.y_shape if self.transposed else self.x.shape
        line = conv_line(wide, self.w.shape, self.window, f"{keys} {fusion}")
        return Launch(
            line,
            _launch.device_index(a),
            _launch.request_for(line, a, "conv"),
            _launch.strides_to_copy_to(a, self.channels_last),
            _launch.strides_to_copy_to(b, self.channels_last),
            tuple(out),
            _launch.packed_strides(out, self.channels_last),
        )


def _layer(x: Tensor, w: Tensor, bias: Tensor | None, geometry: Geometry) -> Layer | None:
    """None for an empty call, and for an invalid one, so that PyTorch words the error."""
    if not _launch.are_alike(x, w, bias) or x.numel() == 0 or w.numel() == 0:
        return None
    if not 3 <= w.dim() <= 5 or geometry.groups < 1:
        return None
    try:
        backend = _backend(x, w, bias, geometry)
    except RuntimeError:
        return None
    layer = Layer(x, w, geometry, _is_channels_last(x, w, backend))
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


class _Forward(NamedTuple):
    routes: Routes  # first, for the compiled kernel
    launch: Launch
    stock: _launch.Stock


class _Backward(NamedTuple):
    routes: Routes
    launches: Gradients


forwards: dict[object, _Forward | Refusal] = _signatures.new_table()
backwards: dict[object, _Backward | Refusal] = _signatures.new_table()


def _direct_backend(
    x: Tensor, w: Tensor, bias: Tensor | None, geometry: Geometry
) -> Backend | None:
    """The backend to which PyTorch would hand these packed operands whole, and with no copy."""
    if x.dim() == 3 and not (x.is_contiguous() and w.is_contiguous()):
        return None
    name = _backend(x, w, bias, geometry).name
    if name == "Slow2d" and geometry.groups == 1:
        return Backend.IM2COL
    return Backend.ONEDNN if name == "Mkldnn" else None


def _route_forward(x: Tensor, w: Tensor, bias: Tensor | None, rest: Any) -> _Forward | Refusal:
    geometry = Geometry(*rest[:6])
    launch = describe_forward(x, w, bias, geometry)
    if isinstance(launch, Refusal):
        return launch
    is_packed = _launch.is_packed(launch, bias)
    backend = (is_packed and _direct_backend(x, w, bias, geometry)) or Backend.ANY
    found = route(launch, x, (0, 1), is_packed, backend or _stock.kernel("_convolution", "CPU"))
    return _Forward((found,), launch, lambda *own: _stock.forward(*own, *rest, backend=backend))


def _route_backward(dy: Tensor, x: Tensor, w: Tensor, rest: Any) -> _Backward | Refusal:
    geometry, wanted = Geometry(*rest[:6]), rest[6]
    launches = describe_backward(dy, x, w, geometry)
    if isinstance(launches, Refusal):
        return launches
    # The bias's gradient comes from PyTorch's kernel for the weight's, or else from Python.
    if wanted[2] and not wanted[1]:
        return _Backward((), launches)
    for_input = route(launches.input, x, (0, 2), True)
    places = (0, 1) if geometry.transposed else (1, 0)
    for_weight = route(launches.weight, x, places, not wanted[2])
    routes = for_input if wanted[0] else None, for_weight if wanted[1] else None
    return _Backward(routes, launches)


def forward(x: Tensor, w: Tensor, bias: Tensor | None, *rest: Any) -> Any:
    """`rest` is the geometry, and in aten::_convolution cuDNN's flags after that."""
    signature = _signatures.signature("conv", x, w, bias, rest)
    found = forwards.get(signature) or _signatures.remember(
        forwards, signature, x, lambda: _route_forward(x, w, bias, rest)
    )
    if isinstance(found, Refusal):
        return _launch.delegate(found, _stock.forward, x, w, bias, *rest)
    return _launch.run(found.launch, x, w, bias, found.stock)


def _choose_kernels(
    launches: Gradients,
    dy: Tensor,
    x: Tensor,
    w: Tensor,
    geometry: Sequence[Any],
    wanted: Sequence[bool],
) -> list[bool]:
    """Which of the three gradients PyTorch's kernel takes. The bias's goes with the weight's."""
    is_transposed = geometry[3]

    def for_input(dy: Tensor, w: Tensor, _: object) -> Any:
        return _stock.backward(dy, x, w, geometry, (True, False, False))

    def for_weight(a: Tensor, b: Tensor, _: object) -> Any:
        dy, x = (a, b) if is_transposed else (b, a)
        return _stock.backward(dy, x, w, geometry, (False, True, False))

    a, b = (dy, x) if is_transposed else (x, dy)
    weight = wanted[1] and _launch.yields_to_stock(launches.weight, a, b, None, for_weight)
    input = wanted[0] and _launch.yields_to_stock(launches.input, dy, w, None, for_input)
    return [input, weight, wanted[2] and weight]


def backward(dy: Tensor, x: Tensor, w: Tensor, bias_sizes: object, *rest: Any) -> Any:
    """The gradients of the input, the weight and the bias, as far as they are wanted.

    `rest` is the geometry, and after that a list that says which are.
    """
    signature = _signatures.signature("conv", dy, x, w, rest)
    found = backwards.get(signature) or _signatures.remember(
        backwards, signature, x, lambda: _route_backward(dy, x, w, rest)
    )
    geometry, wanted = rest[:6], rest[6]
    if isinstance(found, Refusal):
        return _launch.delegate(found, _stock.backward, dy, x, w, geometry, wanted)
    launches = found.launches
    if launches.input.a_strides is not None:  # one copy serves both passes
        return backward(_launch.with_strides(dy, launches.input.a_strides), x, w, None, *rest)

    by_stock = _choose_kernels(launches, dy, x, w, geometry, wanted)
    dx = dw = dbias = None
    if by_stock[0] or by_stock[1]:
        theirs = list(itertools.compress(launches, by_stock))
        try:
            dx, dw, dbias = _launch.run_stock(theirs, _stock.backward, dy, x, w, geometry, by_stock)
        except (RuntimeError, MemoryError) as error:
            _launch.note_stock_failure(theirs, error)
            by_stock = [False] * 3
    # Some of PyTorch's kernels return gradients that they were not asked for.
    if not by_stock[0]:
        dx = _launch.run_ours(launches.input, dy, w) if wanted[0] else None
    if not by_stock[1]:
        a, b = (dy, x) if geometry[3] else (x, dy)
        dw = _launch.run_ours(launches.weight, a, b) if wanted[1] else None
    if not by_stock[2]:
        dbias = bias_gradient(dy) if wanted[2] else None
    return dx, dw, dbias


def bias_gradient(dy: Tensor) -> Tensor:
    return dy.sum((0, *range(2, dy.dim())))
