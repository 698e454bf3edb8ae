"""Respells two things in Dynamo's graph, whose backward passes would hide their chains."""

import operator
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.nn import functional

from ._graph import calls, only_user


def _is(node: Any, method: str, *functions: object) -> bool:
    is_method = isinstance(node, Node) and node.op == "call_method" and node.target == method
    return (is_method or calls(node, *functions)) and not node.kwargs


def _insert_after(node: Node, function: Any, argument: Node) -> None:
    with node.graph.inserting_after(node):
        new = node.graph.call_function(function, (argument,))
    new.meta = dict(node.meta)
    node.replace_all_uses_with(new, lambda user: user is not new)


def _is_swish(node: Any) -> bool:
    """x * sigmoid(x), with nothing between the two that could change x."""
    sigmoid = node.prev
    if not _is(node, "mul", operator.mul, torch.mul) or only_user(sigmoid) is not node:
        return False
    if not _is(sigmoid, "sigmoid", torch.sigmoid, functional.sigmoid):
        return False
    x = sigmoid.args[0]
    example = x.meta.get("example_value")
    is_real = isinstance(example, torch.Tensor) and example.is_floating_point()
    return is_real and node.args in ((x, sigmoid), (sigmoid, x))


def respell(module: GraphModule) -> None:
    for node in list(module.graph.nodes):
        if calls(node, functional.instance_norm, torch.instance_norm):
            # Its result is a view, through which autograd would route an activation in place.
            _insert_after(node, torch.clone, node)
        elif _is_swish(node):
            sigmoid = node.prev
            _insert_after(node, functional.silu, sigmoid.args[0])
            module.graph.erase_node(node)
            module.graph.erase_node(sigmoid)
    module.recompile()
