"""Hands a graph to Inductor, with the pass that puts convtune in the place of its convolutions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..._errors import InvalidArgumentError
from ..._settings import is_disabled
from ..._warnings import warn_once
from .. import _stock

_FUSE = "convtune.fuse"
_HOOK = "joint_custom_pre_pass"


def _read_fuse(options: dict[str, Any]) -> bool | None:
    """Takes our option out from among Inductor's."""
    fuse = options.pop(_FUSE, None)
    if not isinstance(fuse, bool | None):
        raise InvalidArgumentError(f"the option {_FUSE} must be True, False or None, not {fuse!r}")
    for name in options:
        if name.startswith("convtune"):
            raise InvalidArgumentError(f"there is no option {name}; convtune's only one is {_FUSE}")
    return fuse


def _setting(patches: dict[str, Any], key: str) -> Any:
    return patches.get(key, getattr(torch._inductor.config, key))


def _graphs_in(module: GraphModule) -> list[GraphModule]:
    return [each for each in module.modules() if isinstance(each, GraphModule)]


def _may_convolve(node: Node) -> bool:
    name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
    return node.op == "call_module" or (node.op == "call_function" and "conv" in name)


def _with_convtune(
    module: GraphModule, inputs: Sequence[Any], patches: dict[str, Any], fuse: bool | None
) -> Any:
    """The compiled graph, or the reason why there is none."""
    if obstacle := _stock.why_unsupported():
        return obstacle
    try:
        from torch._inductor.compile_fx import compile_fx

        from . import _rewrite, _spelling
    except (ImportError, AttributeError) as error:
        return f"PyTorch {torch.__version__} lacks what the backend needs ({error})"
    for each in _graphs_in(module):
        _spelling.respell(each)
    others = _setting(patches, _HOOK) or []
    others = list(others) if isinstance(others, list | tuple) else [others]
    patches = patches | {_HOOK: _rewrite.Rewrite(_rewrite.Policy.of(fuse), others)}
    table = _rewrite.Decompositions()
    try:
        return compile_fx(module, inputs, config_patches=patches, decompositions=table)
    except _rewrite.RewriteError as error:
        return f"a graph could not be rewritten ({error})"


def backend(
    module: GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    name: str | None = None,
) -> Any:
    """What `backend="convtune"` names. It takes Inductor's modes and options."""
    options = dict(options or {})
    fuse = _read_fuse(options)
    inductor = torch._TorchCompileInductorWrapper(mode, options, None, *([name] if name else []))
    convolves = any(_may_convolve(node) for each in _graphs_in(module) for node in each.graph.nodes)
    # Freezing folds norms into constant weights, which leaves nothing to fuse.
    freezes = _setting(inductor.config, "freezing") and not torch.is_grad_enabled()
    if convolves and not freezes and not is_disabled():
        compiled = _with_convtune(module, inputs, inductor.config, fuse)
        if not isinstance(compiled, str):
            return compiled
        warn_once(f"{compiled}, so Inductor compiles it without convtune")
    return inductor(module, inputs)
