"""Convolution and its two gradients on arrays. Shapes are channels first, whatever the strides."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, Literal

from ._array_calls import Call, call_on
from ._errors import InvalidArgumentError
from ._problems import Pass, Sizes, Window, conv_line

Steps = int | Sequence[int]
Padding = int | Sequence[int | tuple[int, int]] | Literal["same", "valid"]

_OPERANDS = {"fwd": ("x", "w", "bias"), "dgrad": ("y", "w"), "wgrad": ("x", "y")}

_line = functools.lru_cache(maxsize=4096)(conv_line)


def _whole(name: str, value: Any, least: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise InvalidArgumentError(f"{name} takes whole numbers, not {value!r}") from None
    if least is not None and number < least:
        raise InvalidArgumentError(f"{name} must be at least {least}, not {number}")
    return number


def _is_list(value: Any) -> bool:
    return hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0


def _each(name: str, values: Any, count: int) -> tuple[Any, ...]:
    listed = tuple(values) if _is_list(values) else (values,)
    if len(listed) not in (1, count):
        raise InvalidArgumentError(f"{name} must have 1 or {count} values, not {values!r}")
    return listed * (count // len(listed))


def _shape(name: str, sizes: Any) -> Sizes:
    if not _is_list(sizes):
        raise InvalidArgumentError(f"{name} must be a tuple of sizes, not {sizes!r}")
    return tuple(_whole(name, size, 0) for size in sizes)


def _check_shapes(x: Sizes, w: Sizes, groups: int) -> None:
    if not 3 <= len(x) <= 5 or len(w) != len(x):
        raise InvalidArgumentError(
            f"x has the shape {x} and w {w}, but they must be (n, c, ...) and (k, c / groups, ...) "
            "with the same 1 to 3 spatial dimensions"
        )
    if x[1] != w[1] * groups:
        raise InvalidArgumentError(
            f"x of shape {x} has {x[1]} channels, but w of shape {w} with groups={groups} takes "
            f"{w[1] * groups}; channels are the second dimension of both"
        )
    if w[0] % groups:
        raise InvalidArgumentError(f"groups={groups} does not divide w's {w[0]} output channels")


def _pads(padding: Any, x: Sizes, strides: Sizes, spans: Sizes) -> tuple[tuple[int, int], ...]:
    if not isinstance(padding, str):
        pairs = (
            _each("a pair of padding", each, 2) for each in _each("padding", padding, len(spans))
        )
        return tuple((_whole("padding", low), _whole("padding", high)) for low, high in pairs)
    if padding not in ("same", "valid"):
        raise InvalidArgumentError(f"padding must be numbers, 'same' or 'valid', not {padding!r}")
    totals = (
        max((size - 1) // stride * stride + span - size, 0) if padding == "same" else 0
        for size, stride, span in zip(x[2:], strides, spans, strict=True)
    )
    return tuple((total // 2, total - total // 2) for total in totals)


def _geometry(
    x: Sizes, w: Sizes, stride: Steps, padding: Padding, dilation: Steps, groups: int
) -> tuple[Window, Sizes]:
    """The window, and the shape of y."""
    groups, rank = _whole("groups", groups, 1), len(x) - 2
    _check_shapes(x, w, groups)
    strides = tuple(_whole("stride", each, 1) for each in _each("stride", stride, rank))
    dilations = tuple(_whole("dilation", each, 1) for each in _each("dilation", dilation, rank))
    spans = tuple((taps - 1) * step + 1 for taps, step in zip(w[2:], dilations, strict=True))
    pads = _pads(padding, x, strides, spans)
    padded = tuple(size + sum(pad) for size, pad in zip(x[2:], pads, strict=True))
    if any(size < span for size, span in zip(padded, spans, strict=True)):
        raise InvalidArgumentError(
            f"the filter spans {spans}, more than the padded input's {padded}"
        )
    sizes = ((padded[i] - spans[i]) // strides[i] + 1 for i in range(rank))
    return Window(strides, pads, dilations, groups), (x[0], w[0], *sizes)


def _check_shape(name: str, shape: Sizes, expected: Sizes) -> None:
    if shape != expected:
        raise InvalidArgumentError(f"{name} has the shape {shape}, but must have {expected}")


def _run(call: Call, pass_: Pass, x: Sizes, w: Sizes, window: Window, out: Sizes) -> Any:
    tensors, (a, b, *bias) = _OPERANDS[pass_], (view.address for view in call.views)
    keys = f"{call.type_keys(tensors, (a, b, *bias))} layout=nchw pass={pass_} bias={len(bias)}"
    for tensor, view in zip(tensors, call.views, strict=False):
        keys += f" {tensor}_strides={'x'.join(map(str, view.strides))}"
    call.run(_line(x, w, window, keys), a, b, call.new_result(out), *bias)
    return call.finish()


def conv(
    x: Any,
    w: Any,
    bias: Any = None,
    stride: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
) -> Any:
    """The cross-correlation of x (n, c, ...) with w (k, c / groups, ...), plus a bias (k,).

    The arrays are NumPy's, CuPy's or any others that speak DLPack, with 1 to 3 spatial dimensions
    and any strides. The result is a new, contiguous array of x's kind. `stride`, `padding` and
    `dilation` are one number, or one for each spatial dimension. A dimension's padding may also be
    a pair (low, high), and `padding` may be "same" or "valid".
    """
    with call_on(x=x, w=w, **({} if bias is None else {"bias": bias})) as call:
        x_shape, w_shape, *bias_shape = (view.shape for view in call.views)
        window, y_shape = _geometry(x_shape, w_shape, stride, padding, dilation, groups)
        if bias_shape:
            _check_shape("bias", bias_shape[0], w_shape[:1])
        return _run(call, "fwd", x_shape, w_shape, window, y_shape)


def conv_dgrad(
    dy: Any,
    w: Any,
    x_shape: Sequence[int],
    stride: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
) -> Any:
    """The gradient of `conv`'s x, given that of its result. It is the transposed convolution."""
    with call_on(dy=dy, w=w) as call:
        shape, (dy_shape, w_shape) = _shape("x_shape", x_shape), (each.shape for each in call.views)
        window, y_shape = _geometry(shape, w_shape, stride, padding, dilation, groups)
        _check_shape("dy", dy_shape, y_shape)
        return _run(call, "dgrad", shape, w_shape, window, shape)


def conv_wgrad(
    x: Any,
    dy: Any,
    w_shape: Sequence[int],
    stride: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
) -> Any:
    """The gradient of `conv`'s w, given that of its result."""
    with call_on(x=x, dy=dy) as call:
        shape, (x_shape, dy_shape) = _shape("w_shape", w_shape), (each.shape for each in call.views)
        window, y_shape = _geometry(x_shape, shape, stride, padding, dilation, groups)
        _check_shape("dy", dy_shape, y_shape)
        return _run(call, "wgrad", x_shape, shape, window, shape)
