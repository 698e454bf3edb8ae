"""The activations that convtune fuses, and their derivatives, as ATen spells them."""

from typing import Any, NamedTuple

from torch import Tensor

from ._graph import aten, calls

# Each name's operator, its derivative's, and the arguments that each must have after its tensors.
_FORMS: dict[str, tuple[Any, Any, tuple[int, ...], tuple[int, ...]]] = {
    "relu": (aten.relu.default, aten.threshold_backward.default, (), (0,)),
    "relu6": (aten.hardtanh.default, aten.hardtanh_backward.default, (0, 6), (0, 6)),
    "leaky_relu": (aten.leaky_relu.default, aten.leaky_relu_backward.default, (), ()),
    "silu": (aten.silu.default, aten.silu_backward.default, (), ()),
    "gelu": (aten.gelu.default, aten.gelu_backward.default, (), ()),
    "hardswish": (aten.hardswish.default, aten.hardswish_backward.default, (), ()),
}
OPERATORS = frozenset(operator for form in _FORMS.values() for operator in form[:2])
_DEFAULT_SLOPE = 0.01


class Activation(NamedTuple):
    name: str
    slope: float | None = None

    def __call__(self, x: Tensor) -> Any:
        operator, _, constants, _ = _FORMS[self.name]
        return operator(x, *(constants if self.slope is None else [self.slope]))

    def backward(self, g: Tensor, x: Tensor) -> Any:
        _, operator, _, constants = _FORMS[self.name]
        return operator(g, x, *(constants if self.slope is None else [self.slope, False]))

    def keeps_signs(self) -> bool:
        """Whether the derivative at its result is the derivative at its input."""
        return self.name == "relu" or (self.slope is not None and self.slope >= 0)


def _match(node: Any, is_derivative: bool) -> Activation | None:
    for name, form in _FORMS.items():
        if not calls(node, form[is_derivative]):
            continue
        rest = tuple(node.args[1 + is_derivative :])
        if name == "leaky_relu":
            slope = rest[0] if rest else node.kwargs.get("negative_slope", _DEFAULT_SLOPE)
            return Activation(name, float(slope)) if isinstance(slope, int | float) else None
        if rest == form[2 + is_derivative] and node.kwargs.get("approximate", "none") == "none":
            return Activation(name)
    return None


def applied_by(node: Any) -> Activation | None:
    """The activation that a node applies to its first argument."""
    return _match(node, False)


def differentiated_by(node: Any) -> Activation | None:
    """The activation whose derivative, at a node's second argument, multiplies its first."""
    return _match(node, True)
