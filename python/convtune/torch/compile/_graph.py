"""Reads and edits a graph of ATen operators, whose nodes hold fake tensors as their values."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import Node, map_arg
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true

aten = torch.ops.aten

_RESHAPES = {
    aten._unsafe_view.default,
    aten.alias.default,
    aten.clone.default,
    aten.detach.default,
    aten.reshape.default,
    aten.view.default,
}
_SCALINGS = {aten.div.Tensor, aten.mul.Tensor}
# The rest of a node's metadata says where it came from, and steers the partitioner.
_ABOUT_THE_VALUE = {"eager_input_vals", "example_value", "tensor_meta", "unbacked_bindings", "val"}


def value(argument: Any) -> Any:
    """An argument with the fake value of each node in the node's place."""
    return map_arg(argument, lambda node: node.meta.get("val"))


def origin(node: Node) -> dict[str, Any]:
    return {key: each for key, each in node.meta.items() if key not in _ABOUT_THE_VALUE}


def insert(before: Node, function: Callable[..., Any], *arguments: Any) -> Node:
    with before.graph.inserting_before(before):
        node = before.graph.call_function(function, arguments)
    node.meta = origin(before) | {"val": function(*value(arguments))}
    return node


def insert_unpacked(before: Node, function: Callable[..., Any], *arguments: Any) -> list[Node]:
    """The items of a function's result."""
    node = insert(before, function, *arguments)
    return [insert(before, operator.getitem, node, index) for index in range(len(value(node)))]


def items(node: Node) -> list[tuple[int, Node]]:
    """The nodes that pick from this one's results, each with its index."""
    picks: list[Any] = [user for user in node.users if user.target is operator.getitem]
    return [(pick.args[1], pick) for pick in picks]


def replace_items(node: Node, results: Sequence[Node | None]) -> None:
    for index, item in items(node):
        result = results[index]
        if result is not None:
            item.replace_all_uses_with(result)


def producer(node: Any) -> Any:
    """The node that a result was picked from, if any."""
    return node.args[0] if calls(node, operator.getitem) else None


def calls(node: Any, *targets: object) -> bool:
    return isinstance(node, Node) and node.op == "call_function" and node.target in targets


def only_user(node: Node) -> Any:
    return next(iter(node.users)) if len(node.users) == 1 else None


def are_equal(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """For sizes and strides. It adds no guard to a graph with dynamic shapes."""
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(statically_known_true(a == b) for a, b in pairs)


def are_alike(first: Any, second: Any) -> bool:
    a, b = value(first), value(second)
    if not isinstance(a, torch.Tensor) or not isinstance(b, torch.Tensor):
        return False
    return (a.dtype, a.device) == (b.dtype, b.device) and are_equal(a.shape, b.shape)


def has_known_sizes(node: Node) -> bool:
    """Whether a tensor has elements, and no size that depends on data."""
    tensor = value(node)
    return not free_unbacked_symbols(tensor) and not statically_known_true(tensor.numel() == 0)


def _is_view(node: Any) -> bool:
    return bool(getattr((producer(node) or node).target, "is_view", False))


def _base(node: Any) -> Any:
    while _is_view(node):
        node = node.args[0]
    return node


def is_input(node: Any) -> bool:
    """Whether a tensor shares its memory with one of the graph's, which the caller may change."""
    return bool(_base(node).op != "call_function")


def is_output(node: Node) -> bool:
    """Whether a tensor shares its memory with a result, which the caller may change too."""
    base = _base(node)
    return any(_base(each) is base for each in node.graph.output_node().all_input_nodes)


def _repeats_its_argument(node: Any) -> bool:
    """Whether a node's result has the elements of its first argument, in their order."""
    if calls(node, torch.ops.prims.convert_element_type.default):
        return are_alike(node, node.args[0]) and not is_input(node.args[0])
    if calls(node, *_SCALINGS):
        is_one = isinstance(node.args[1], int | float) and node.args[1] == 1
        return is_one and are_alike(node, node.args[0]) and not is_input(node.args[0])
    return calls(node, *_RESHAPES) and (node.target.is_view or not is_input(node.args[0]))


def ancestors(node: Any) -> Iterator[Node]:
    """A node, and then each that it only copies or reshapes."""
    yield node
    while _repeats_its_argument(node):
        node = node.args[0]
        yield node


def source(node: Node) -> Node:
    """The earliest node with the same value."""
    return [each for each in ancestors(node) if each is node or are_alike(each, node)][-1]


def readers(node: Node) -> Iterator[Node]:
    """A node's users, and those of its copies."""
    for user in node.users:
        yield from readers(user) if _repeats_its_argument(user) else [user]


def skip_copies(node: Node) -> None:
    """Has a node read its arguments' sources. It must not be a view, or depend on their strides."""
    node.args = map_arg(node.args, source)
