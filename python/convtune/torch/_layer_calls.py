"""Catches the convolutions and products of a step with their operands, and names their layers."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from ._step import Step

_CONVOLUTIONS = "aten::convolution", "aten::_convolution", "aten::convolution_backward"
_PRODUCTS = "aten::mm", "aten::addmm", "aten::bmm"


class LayerCall(NamedTuple):
    layer: str
    is_forward: bool
    operator: Any
    arguments: Any
    keywords: Any

    def run(self) -> list[Tensor | None]:
        result = self.operator(*self.arguments, **self.keywords)
        if isinstance(result, Tensor):
            return [result]
        # Some kernels return gradients that they were not asked for.
        wanted = self.arguments[-1]
        return [each if is_wanted else None for each, is_wanted in zip(result, wanted, strict=True)]


class _Catcher(TorchDispatchMode):
    """A backward call belongs to the layer in which its node of the graph was made."""

    def __init__(self, operators: tuple[str, ...], outermost: str) -> None:
        TorchDispatchMode.__init__(self)
        self.operators, self.outermost = operators, outermost
        self.open_layers: list[str] = []
        self.layer_of_node: dict[int, str] = {}
        self.calls: list[LayerCall] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.name() in self.operators:
            node = torch._C._current_autograd_node()
            if self.open_layers or node is None:
                layer = self.open_layers[-1] if self.open_layers else self.outermost
                # Autograd has just made this call's node, if it has one.
                self.layer_of_node.setdefault(torch._C._autograd._get_sequence_nr() - 1, layer)
            else:
                layer = self.layer_of_node.get(node._sequence_nr(), self.outermost)
            operands = _pytree.tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}))
            self.calls.append(LayerCall(layer, node is None, func, *operands))
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def _naming(model: torch.nn.Module, open_layers: list[str]) -> Iterator[None]:
    def enter(name: str, *_: object) -> None:
        open_layers.append(name)

    def leave(*_: object) -> None:
        open_layers.pop()

    with contextlib.ExitStack() as hooks:
        for name, module in model.named_modules():
            if name and not isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
                named = functools.partial(enter, name)
                hooks.enter_context(module.register_forward_pre_hook(named, prepend=True))
                hooks.enter_context(module.register_forward_hook(leave, always_call=True))
        yield


def capture_calls(step: Step, matmul: bool) -> list[LayerCall]:
    """In their order. A compiled model runs eagerly for this."""
    catcher = _Catcher(_CONVOLUTIONS + _PRODUCTS * matmul, type(step.uncompiled).__name__)
    may_be_compiled = "torch._dynamo" in sys.modules
    eager: Any = torch.compiler.set_stance("force_eager") if may_be_compiled else None
    naming = _naming(step.uncompiled, catcher.open_layers)
    with eager or contextlib.nullcontext(), naming, step.prepared() as run, catcher:
        run()
    return catcher.calls
