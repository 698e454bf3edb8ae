"""Spells out for Inductor the steps that no convolution absorbed, and settles the strides.

A result that is now channels-last stays so through the operators that are known not to mind. Every
other node, the graph's output included, gets the strides that it had before the rewrite.
"""

import operator
from collections.abc import Callable, Mapping, Set
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.proxy_tensor import make_fx

from . import _graph, _layouts
from ._graph import aten, value

_BLIND_TO_STRIDES = {
    "aten::_adaptive_avg_pool2d",
    "aten::_unsafe_index",
    "aten::amax",
    "aten::avg_pool2d",
    "aten::avg_pool2d_backward",
    "aten::cat",
    "aten::constant_pad_nd",
    "aten::convolution",
    "aten::max_pool2d_with_indices",
    "aten::max_pool2d_with_indices_backward",
    "aten::max_pool3d_with_indices",
    "aten::mean",
    "aten::sum",
    "aten::sym_size",
    "aten::var_mean",
    "prims::_low_memory_max_pool_offsets_to_indices",
    "prims::_low_memory_max_pool_with_offsets",
    "prims::convert_element_type",
}


def _arguments(node: Node) -> list[Node]:
    found: list[Node] = []
    map_arg((node.args, node.kwargs), found.append)
    return found


def _is_blind_to_strides(node: Any) -> bool:
    schema = getattr(node.target, "_schema", None)
    if schema is None or schema.is_mutable:
        return False
    is_pointwise = node.target.namespace == "aten" and torch.Tag.pointwise in node.target.tags
    return is_pointwise or schema.name in _BLIND_TO_STRIDES


class Lowering:
    """Make it before the graph is edited. `held_back` are operators still to be decomposed."""

    def __init__(
        self, graph: Graph, decompositions: Mapping[Any, Callable[..., Any]], held_back: Set[Any]
    ) -> None:
        self.graph, self.decompositions, self.held_back = graph, decompositions, held_back
        self.before = {node: value(_arguments(node)) for node in graph.nodes}
        self.changed: set[Node] = set()
        self.reordered: dict[tuple[Node, tuple[int, ...]], Node] = {}

    def run(self) -> None:
        for node in list(self.graph.nodes):
            if node.target is operator.getitem:
                self._pick(node)
            elif node.target is aten.sym_size.int:
                continue
            elif node not in self.before or node.target in self.held_back:
                self._inline(node)
            elif _is_blind_to_strides(node):
                self._recompute(node)
            else:
                self._restore_strides(node)

    def _pick(self, node: Any) -> None:
        if node.args[0] in self.changed:
            node.meta["val"] = value(node.args[0])[node.args[1]]

    def _recompute(self, node: Any) -> None:
        pairs = zip(value(_arguments(node)), self.before[node], strict=True)
        if any(now is not before for now, before in pairs):
            node.meta["val"] = node.target(*value(node.args), **value(node.kwargs))
            node.meta.pop("tensor_meta", None)
            self.changed.add(node)

    def _restore_strides(self, node: Node) -> None:
        before = iter(self.before[node])
        node.args, node.kwargs = map_arg(
            (node.args, node.kwargs), lambda argument: self._restored(node, argument, next(before))
        )

    def _restored(self, user: Node, argument: Node, before: Any) -> Any:
        now = value(argument)
        if now is before or not isinstance(before, Tensor):
            return argument
        if not _graph.are_equal(now.stride(), before.stride()):
            argument = self._in_order(user, argument, before.dim_order())
        strides = before.stride()
        is_static = all(isinstance(each, int) for each in (*strides, *value(argument).stride()))
        if user.op == "output" and is_static and value(argument).stride() != strides:
            argument = self._trace(user, argument, _layouts.with_exact_strides, argument, strides)
        return argument

    def _in_order(self, user: Node, tensor: Node, order: tuple[int, ...]) -> Node:
        """All users get the same copy, so that a result and its views still share memory."""
        key = tensor, order
        if key not in self.reordered:
            self.reordered[key] = self._trace(user, tensor, _layouts.in_order, tensor, order)
        return self.reordered[key]

    def _inline(self, node: Any) -> None:
        if not node.users:
            return
        result = self._trace(node, node, node.target, *node.args, **node.kwargs)
        if isinstance(result, Node):
            node.replace_all_uses_with(result)
        else:
            _graph.replace_items(node, result)

    def _trace(self, before: Node, origin: Node, function: Any, *args: Any, **kwargs: Any) -> Any:
        """Inserts the operators that a call runs, and returns the nodes of its result."""
        inputs: dict[Node, None] = {}
        map_arg((args, kwargs), inputs.setdefault)

        def call(*values: Any) -> Any:
            given = dict(zip(inputs, values, strict=True))
            return function(*map_arg(args, given.__getitem__), **map_arg(kwargs, given.__getitem__))

        traced = make_fx(call, self.decompositions)(*value(list(inputs))).graph
        traced.eliminate_dead_code()
        copies = dict(zip(traced.find_nodes(op="placeholder"), inputs, strict=True))
        with self.graph.inserting_before(before):
            result = self.graph.graph_copy(traced, copies)
        for inner, copy in copies.items():
            if inner.op != "placeholder":
                copy.meta |= _graph.origin(origin)
        return result
