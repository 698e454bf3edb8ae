"""The operators torch.ops.convtune.*, which the functional forms call, and their derivatives.

All three are bilinear, and the derivatives of each are again among the three, to any order.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import _convolution, _matmul, _stock

_INPUT, _WEIGHT = 0, 1
_GEOMETRY = (
    "SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed, "
    "SymInt[] output_padding, SymInt groups"
)

_library = torch.library.Library("convtune", "DEF")
_aten = torch.ops.aten


def _define(
    schema: str,
    kernel: Callable[..., Tensor],
    stock: Callable[..., Tensor],
    derivatives: Callable[..., tuple[Tensor | None, ...]],
    tangent: Callable[..., Tensor],
) -> Callable[..., Tensor]:
    """Registers an operator whose first three arguments are tensors, and returns a caller."""
    if _stock.why_unsupported():
        return stock
    name = _library.define(
        schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides)
    )
    _library.impl(name, _stock.hide_from_dynamo(kernel), "CompositeExplicitAutograd")
    operator = getattr(torch.ops.convtune, name).default

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:3])
        ctx.save_for_forward(*inputs[:3])
        ctx.rest = inputs[3:]

    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        wanted = (*ctx.needs_input_grad, False)[:3]
        found = derivatives(gradient, wanted, *ctx.saved_tensors, *ctx.rest)
        return *found, *(None for _ in ctx.rest)

    torch.library.register_fake(operator, stock, lib=_library)
    torch.library.register_autograd(operator, backward, setup_context=save, lib=_library)

    # An operator's own autograd serves torch.compile, but neither torch.func nor forward mode.
    function: Any = type(
        f"Convtune{name.title().replace('_', '')}",
        (torch.autograd.Function,),
        {
            "generate_vmap_rule": True,
            "forward": staticmethod(lambda *arguments: operator(*arguments)),
            "setup_context": staticmethod(save),
            "backward": staticmethod(backward),
            "jvp": staticmethod(lambda ctx, *dots: tangent(dots, *ctx.saved_tensors, *ctx.rest)),
        },
    )

    def call(*arguments: Any) -> Tensor:
        result: Tensor = (operator if torch.compiler.is_compiling() else function.apply)(*arguments)
        return result

    return call


def _convolution_derivatives(
    dy: Tensor, wanted: tuple[bool, ...], x: Tensor, w: Tensor, _: Tensor | None, *geometry: Any
) -> tuple[Tensor | None, ...]:
    return (
        gradient(dy, x, w, *geometry, _INPUT) if wanted[0] else None,
        gradient(dy, x, w, *geometry, _WEIGHT) if wanted[1] else None,
        _convolution.bias_gradient(dy) if wanted[2] else None,
    )


def _convolution_tangent(
    dots: tuple[Any, ...], x: Tensor, w: Tensor, _: Tensor | None, *geometry: Any
) -> Tensor:
    return convolution(dots[0], w, dots[2], *geometry) + convolution(x, dots[1], None, *geometry)


def _stock_gradient(dy: Tensor, x: Tensor, w: Tensor, *rest: Any) -> Any:
    *geometry, which = rest
    wanted = [which == _INPUT, which == _WEIGHT, False]
    return _aten.convolution_backward.default(dy, x, w, None, *geometry, wanted)[which]


def _find_gradient(dy: Tensor, x: Tensor, w: Tensor, *rest: Any) -> Any:
    *geometry, which = rest
    wanted = [which == _INPUT, which == _WEIGHT, False]
    return _convolution.backward(dy, x, w, None, *geometry, wanted)[which]


def _gradient_derivatives(
    outer: Tensor, wanted: tuple[bool, ...], dy: Tensor, x: Tensor, w: Tensor, *rest: Any
) -> tuple[Tensor | None, ...]:
    """The input's gradient takes only the shape of x, and the weight's only that of w."""
    *geometry, which = rest
    x, w = (outer, w) if which == _INPUT else (x, outer)
    return (
        convolution(x, w, None, *geometry) if wanted[0] else None,
        gradient(dy, x, w, *geometry, _INPUT) if wanted[1] and which == _WEIGHT else None,
        gradient(dy, x, w, *geometry, _WEIGHT) if wanted[2] and which == _INPUT else None,
    )


def _gradient_tangent(
    dots: tuple[Any, ...], dy: Tensor, x: Tensor, w: Tensor, *rest: Any
) -> Tensor:
    moved = (x, dots[2]) if rest[-1] == _INPUT else (dots[1], w)
    return gradient(dots[0], x, w, *rest) + gradient(dy, *moved, *rest)


def _stock_linear(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
    return torch.nn.functional.linear(x, w, bias)


def _linear_derivatives(
    dy: Tensor, wanted: tuple[bool, ...], x: Tensor, w: Tensor, _: Tensor | None
) -> tuple[Tensor | None, ...]:
    return (
        linear(dy, w.t(), None) if wanted[0] else None,
        linear(dy.t(), x.t(), None) if wanted[1] else None,
        dy.sum(0) if wanted[2] else None,
    )


def _linear_tangent(dots: tuple[Any, ...], x: Tensor, w: Tensor, _: Tensor | None) -> Tensor:
    return linear(dots[0], w, dots[2]) + linear(x, dots[1], None)


convolution = _define(
    f"convolution(Tensor input, Tensor weight, Tensor? bias, {_GEOMETRY}) -> Tensor",
    _convolution.forward,
    lambda *arguments: _aten.convolution.default(*arguments),
    _convolution_derivatives,
    _convolution_tangent,
)
gradient = _define(
    f"convolution_gradient(Tensor grad, Tensor input, Tensor weight, {_GEOMETRY}, int which)"
    " -> Tensor",
    _find_gradient,
    _stock_gradient,
    _gradient_derivatives,
    _gradient_tangent,
)
linear = _define(
    "linear(Tensor input, Tensor weight, Tensor? bias) -> Tensor",
    _matmul.linear,
    _stock_linear,
    _linear_derivatives,
    _linear_tangent,
)
