"""The pass that Inductor runs on each graph, and the name under which it caches the result."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.graph import GraphLowering
from torch.fx import Graph, Node

from .. import _launch, _stock
from . import _activations, _graph, _layouts, _norms, _products, _steps
from ._graph import aten, calls, value
from ._lowering import Lowering

# The rewrite must see these whole, so it decomposes those that remain itself.
_HELD_BACK = _norms.OPERATORS | _activations.OPERATORS
_FLOATS = torch.float32, torch.float64, torch.bfloat16, torch.float16


class Decompositions(dict[Any, Callable[..., Any]]):
    """Inductor's, without those that are held back."""

    def __init__(self) -> None:
        super().__init__(
            pair for pair in select_decomp_table().items() if pair[0] not in _HELD_BACK
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Inductor pickles the table for its cache's key, and caches nothing if that fails."""
        return type(self), ()


class RewriteError(Exception):
    """The graph is half edited, and must be traced anew."""


class Policy(NamedTuple):
    """What convtune does with which tensors."""

    fused_cpu_types: tuple[torch.dtype, ...]
    fuses_on_gpus: bool

    @classmethod
    def of(cls, fuse: bool | None) -> "Policy":
        """Where PyTorch's convolution is likely to win, Inductor's passes suit it best."""
        if fuse is not None:
            return cls(_FLOATS if fuse else (), fuse)
        return cls(
            tuple(each for each in _FLOATS if not _stock.has_head_start(each, "conv")), False
        )

    def takes(self, node: Node) -> bool:
        tensor = value(node)
        if not isinstance(tensor, Tensor) or tensor.layout != torch.strided:
            return False
        is_ours = 3 <= tensor.dim() <= 5 and not _launch.refuse_type_or_device(tensor)
        return is_ours and _graph.has_known_sizes(node)

    def fuses(self, node: Node) -> bool:
        if not self.takes(node):
            return False
        tensor = value(node)
        return tensor.dtype in self.fused_cpu_types if tensor.is_cpu else self.fuses_on_gpus


def _reads_values_only(node: Node) -> bool:
    is_activation = calls(node, *_activations.OPERATORS)
    is_step = calls(node, _steps.affine, _steps.gate, _steps.moments, aten.add.Tensor)
    return is_activation or is_step or _products.is_convolution(node)


def _skip_copies(graph: Graph) -> None:
    for node in filter(_reads_values_only, graph.nodes):
        _graph.skip_copies(node)
    graph.eliminate_dead_code()


def _layout_rule(graph: Graph, policy: Policy) -> Callable[[Node], bool]:
    """Says whether a convolution is to run channels-last."""
    has_norms = any(calls(node, _steps.affine) for node in graph.nodes)
    is_inference = not any(calls(node, aten.convolution_backward.default) for node in graph.nodes)
    by_inductor = GraphLowering.decide_layout_opt(graph.owning_module, is_inference=is_inference)

    def is_channels_last(node: Any) -> bool:
        first = 0 if node.target is aten.convolution.default else 1
        x, w = node.args[first : first + 2]
        if _layouts.is_channels_last(value(x)) or _layouts.is_channels_last(value(w)):
            return True
        return (has_norms and policy.fuses(x)) or (by_inductor and value(x).dim() == 4)

    return is_channels_last


def rewrite(graph: Graph, policy: Policy) -> None:
    lowering = Lowering(graph, select_decomp_table(), _HELD_BACK)
    if any(map(_products.is_convolution, graph.nodes)):
        _skip_copies(graph)
        _norms.split_norms(graph, policy.fuses)
        _skip_copies(graph)
        _products.Rewriter(graph, policy.takes, policy.fuses, _layout_rule(graph, policy)).rewrite()
        graph.eliminate_dead_code()
    lowering.run()
    graph.eliminate_dead_code()


@functools.cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


class Rewrite(CustomGraphPass):  # type: ignore[misc]
    """`others` are the user's own passes, which expect Inductor's decompositions."""

    def __init__(self, policy: Policy, others: list[Any]) -> None:
        self.policy, self.others = policy, others

    def __call__(self, graph: Graph) -> None:
        try:
            with torch.no_grad():
                rewrite(graph, self.policy)
        except Exception as error:  # it rests on much that PyTorch may change
            summary = str(error).partition("\n")[0]
            raise RewriteError(f"{type(error).__name__}: {summary}") from error
        for other in self.others:
            other(graph)

    def uuid(self) -> str | None:
        """None turns the cache off, as a pass without a name does for Inductor."""
        names = [each.uuid() if isinstance(each, CustomGraphPass) else None for each in self.others]
        return None if None in names else repr((_source_digest(), self.policy, names))
