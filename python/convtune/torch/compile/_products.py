"""Turns each pass of a convolution into one call, which absorbs the steps before and after it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .._convolution import Geometry
from . import _activations, _graph, _layouts, _operator, _recipe, _steps
from ._activations import Activation
from ._graph import aten, calls, insert, insert_unpacked, only_user, value
from ._recipe import Recipe, Role

_FORWARD, _BACKWARD = aten.convolution.default, aten.convolution_backward.default
_VECTORS = "center", "scale", "shift"
_WINOGRAD_CHANNELS = 16  # in a group; with fewer, its transforms cost more than they save


def _output_shape(x: Tensor, w: Tensor, geometry: Geometry) -> list[int]:
    sizes = []
    for i, (stride, padding, dilation) in enumerate(zip(*geometry[:3], strict=True)):
        span = dilation * (w.shape[2 + i] - 1) + 1 - 2 * padding
        if geometry.transposed:
            sizes.append((x.shape[2 + i] - 1) * stride + span + geometry.output_padding[i])
        else:
            sizes.append((x.shape[2 + i] - span) // stride + 1)
    return [x.shape[0], w.shape[1] * geometry.groups if geometry.transposed else w.shape[0], *sizes]


def _product(text: str, like: Tensor | None, *operands: Tensor) -> Any:
    """A gradient has the shape of `like`."""
    recipe, (a, b) = _recipe.read(text), operands[:2]
    shape = _output_shape(a, b, recipe.geometry) if like is None else like.shape
    packed = [
        _layouts.packed(tensor, recipe.channels_last and name in _recipe.TENSORS)
        for name, tensor in zip(recipe.operands, operands, strict=True)
    ]
    return _operator.fused(packed, shape, text)


def _narrowed(vector: Tensor, dtype: torch.dtype) -> Tensor:
    return vector.to(dtype)


def _scope(vector: Any) -> str:
    return "sample" if value(vector).dim() == 2 else "channel"


def _norm_under(node: Any) -> Any:
    """The forward `affine` that a node is, or that it activates."""
    inner = node.args[0] if _activations.applied_by(node) else node
    return inner if calls(inner, _steps.affine) and len(inner.args) == 4 else None


class _Pass:
    """One call in the making. `last` is the node whose value is its result so far."""

    def __init__(self, role: Role, result: Node, a: Node, b: Node, bias: Node | None) -> None:
        self.role, self.first, self.last = role, result, result
        self.operands = {"a": a, "b": b} | ({} if bias is None else {"bias": bias})
        self.keys: dict[str, str] = {}
        self.slope: float | None = None
        self.vectors: list[list[Node]] = [[], []]  # the nodes that each further result replaces

    def _take(self, key: str, activation: Activation) -> bool:
        """A problem has one slope for all of its leaky ReLUs."""
        if activation.slope is not None:
            if self.slope not in (None, activation.slope):
                return False
            self.slope = activation.slope
        self.keys[key] = activation.name
        return True

    def _next(self, node: Node) -> Any:
        """A node's only user, if both are recomputed in the backward pass or neither is."""
        user = only_user(node)
        is_same = user and user.meta.get("ac_graph_id") == self.first.meta.get("ac_graph_id")
        return user if is_same else None

    def absorb_prologue(self, side: str, unstored: set[Node]) -> None:
        node: Any = self.operands[side]
        if node not in unstored:
            return
        if activation := _activations.applied_by(node):
            if not self._take(f"{side}_act", activation):
                return
            node = self.operands[side] = node.args[0]
        if not calls(node, _steps.affine):
            return
        self.operands[side], *vectors = node.args[:4]
        self.operands |= {f"{side}_{name}": v for name, v in zip(_VECTORS, vectors, strict=True)}
        self.keys[f"{side}_norm"] = _scope(vectors[0])
        if len(node.args) > 4:
            addend, gate = node.args[4], _graph.producer(node.args[4])
            if calls(gate, _steps.gate):  # which then has only its sums to find
                addend, self.operands[f"{side}_addend_scale"] = gate.args[0], gate.args[3]
            self.operands[f"{side}_addend"], self.keys[f"{side}_addend"] = addend, "1"

    def absorb_epilogue(self) -> None:
        self._absorb_residual()
        if self._absorb_gate() or self._absorb_sums():
            return
        user = self._next(self.last)
        activation = _activations.applied_by(user)
        if activation and self._take("act", activation):
            self.last = user
        for user in self.last.users:
            scope = calls(user, _steps.moments) and ("sample" if user.args[1] else "channel")
            if scope and self.keys.setdefault("stats", scope) == scope:
                for index, item in _graph.items(user):
                    self.vectors[index].append(item)

    def _absorb_residual(self) -> None:
        user = self._next(self.last)
        if not calls(user, aten.add.Tensor) or user.kwargs.get("alpha", 1) != 1:
            return
        other = user.args[user.args[0] is self.last]
        # A norm's result would have to be stored for the purpose.
        if other is not self.last and _graph.are_alike(other, self.last) and not _norm_under(other):
            self.operands["residual"], self.keys["residual"], self.last = other, "1", user

    def _absorb_gate(self) -> bool:
        user = self._next(self.last)
        if user is None or not user.args or user.args[0] is not self.last:
            return False
        if calls(user, _steps.gate):
            return self._absorb_norm_gate(user, shift=user.args[2])  # which no result depends on
        activation = _activations.differentiated_by(user)
        if not activation or user.args[1] is self.last or not _graph.are_alike(*user.args[:2]):
            return False
        at, gate = user.args[1], self._next(user)
        norm = _norm_under(at)
        if norm is None:
            if not self._take("gate_act", activation):
                return False
            self.operands["gate_input"], self.last = at, user
            return True
        is_of_norm = at is norm or (
            activation == _activations.applied_by(at) and activation.keeps_signs()
        )
        return (
            is_of_norm
            and calls(gate, _steps.gate)
            and tuple(gate.args) == (user, *norm.args[:3])
            and self._take("gate_act", activation)
            and self._absorb_norm_gate(gate, shift=norm.args[3])
        )

    def _absorb_sums(self) -> bool:
        """A gradient with further users stays as it is, which is what a scale of 1 does."""
        user: Any
        for user in self.last.users:
            if calls(user, _steps.gate) and user.args[0] is self.last:
                _, x, center, scale = user.args
                if all(each < self.last for each in (x, center)):
                    self.operands |= {"gate_input": x, "gate_center": center, "gate_shift": center}
                    self.keys["gate_norm"] = _scope(scale)
                    for index, item in _graph.items(user):
                        self.vectors[index - 1] += [item] if index else []
                    return True
        return False

    def _absorb_norm_gate(self, gate: Any, shift: Node) -> bool:
        _, x, center, scale = gate.args
        self.operands |= {"gate_input": x, "gate_center": center, "gate_scale": scale}
        self.operands["gate_shift"], self.keys["gate_norm"] = shift, _scope(scale)
        self.last = gate
        return True

    def emit(self, geometry: Geometry, channels_last: bool, like: Node | None) -> list[Node]:
        names = tuple(self.operands)
        recipe = Recipe(self.role, geometry, channels_last, self.keys, names, self.slope)
        results = insert_unpacked(self.last, _product, recipe.text(), like, *self.operands.values())
        for node in _graph.producer(results[0]), *results:
            node.meta |= _graph.origin(self.first)
        if calls(self.last, _steps.gate):
            _graph.replace_items(self.last, results)
        else:
            self.last.replace_all_uses_with(results[0])
        for nodes, result in zip(self.vectors, results[1:], strict=False):
            for node in nodes:
                node.replace_all_uses_with(result)
        return results


def _stores_dy(backward: Any) -> bool:
    """Winograd takes a prologue as a plain pass. One pass can serve both of a layer's gradients."""
    w, stride, wanted = value(backward.args[2]), backward.args[4], backward.args[10]
    if not (wanted[0] and wanted[1]) or any(each != 1 for each in stride) or not w.is_cpu:
        return False
    is_wide = statically_known_true(w.shape[1] >= _WINOGRAD_CHANNELS)
    return is_wide and statically_known_true(math.prod(w.shape[2:]) > 1)


def _is_unstored(node: Any) -> bool:
    """Whether the convolutions that read a tensor should compute it as they go."""
    if calls(node, _steps.affine) and len(node.args) > 4:
        return all(calls(user, _BACKWARD) and not _stores_dy(user) for user in node.users)
    if norm := _norm_under(node):
        # The caller may change an input, unless the backward pass of its norm reads it too.
        x = norm.args[0]
        return not _graph.is_input(x) or any(calls(user, _steps.gate) for user in x.users)
    # An activation alone gains only where its derivative needs its input to be stored.
    if not _activations.applied_by(node):
        return False
    users = filter(_activations.differentiated_by, node.args[0].users)
    return any(user.args[1] is node.args[0] for user in users)


def _geometry(arguments: Sequence[Any], rank: int) -> Geometry | None:
    """None if any of it is dynamic."""
    stride, padding, dilation, transposed, output_padding, groups = arguments
    lists = [
        list(each) * (rank // len(each)) for each in (stride, padding, dilation, output_padding)
    ]
    if any(isinstance(each, Node) for each in (groups, *(v for values in lists for v in values))):
        return None
    return Geometry(lists[0], lists[1], lists[2], transposed, lists[3], groups)


def is_convolution(node: Node) -> bool:
    return calls(node, _FORWARD, _BACKWARD)


class Rewriter:
    """`takes` and `fuses` say what convtune does with a tensor like a node's."""

    def __init__(
        self,
        graph: Graph,
        takes: Callable[[Node], bool],
        fuses: Callable[[Node], bool],
        is_channels_last: Callable[[Node], bool],
    ) -> None:
        self.graph, self.takes, self.fuses = graph, takes, fuses
        self.is_channels_last = is_channels_last
        self.unstored = {node for node in graph.nodes if _is_unstored(node) and fuses(node)}

    def rewrite(self) -> None:
        for node in list(filter(is_convolution, self.graph.nodes)):
            tensors = [each for each in node.args[:3] if each is not None]
            arguments = node.args[3:] if node.target is _FORWARD else node.args[4:10]
            geometry = _geometry(arguments, value(tensors[0]).dim() - 2)
            kinds = {(value(each).dtype, value(each).device) for each in tensors}
            if geometry and len(kinds) == 1 and all(map(self.takes, tensors[:2])):
                (self._forward if node.target is _FORWARD else self._backward)(node, geometry)

    def _emit(self, call: _Pass, node: Node, geometry: Geometry, like: Node | None) -> list[Node]:
        if self.fuses(call.operands["a"]):
            call.absorb_prologue("a", self.unstored)
            if call.role == "weight":
                call.absorb_prologue("b", self.unstored)
            else:
                call.absorb_epilogue()
        return call.emit(geometry, self.is_channels_last(node), like)

    def _forward(self, node: Any, geometry: Geometry) -> None:
        x, w, bias = node.args[:3]
        self._emit(_Pass("forward", node, x, w, bias), node, geometry, None)

    def _backward(self, node: Any, geometry: Geometry) -> None:
        dy, x, w = node.args[:3]
        wanted = [(index, item) for index, item in _graph.items(node) if item.users]
        bias_gradient = None
        for index, item in sorted(wanted, key=lambda pair: pair[0]):
            if index == 0:
                self._emit(_Pass("input", item, dy, w, None), node, geometry, x)
            elif index == 1:
                call = _Pass("weight", item, *((dy, x) if geometry.transposed else (x, dy)), None)
                if 2 in dict(wanted) and self.fuses(dy) and not geometry.transposed:
                    call.keys["bias_grad"] = "1"
                for vector in self._emit(call, node, geometry, w)[1:]:
                    bias_gradient = insert(item, _narrowed, vector, value(dy).dtype)
            else:
                item.replace_all_uses_with(bias_gradient or insert(item, _steps.bias_gradient, dy))
