"""One step of a user's model, which can be repeated and leaves no trace."""

import contextlib
import dataclasses
import functools
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

from .._errors import InvalidArgumentError

Results = tuple[list[Tensor], Sequence[Tensor | None]]  # the outputs and the gradients


def tensors_in(value: object) -> Iterator[Tensor]:
    """Hugging Face's outputs are mappings."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(each)
    elif dataclasses.is_dataclass(value):
        yield from tensors_in([getattr(value, each.name) for each in dataclasses.fields(value)])


def _copier() -> Callable[[Tensor], Tensor]:
    """Makes leaves of the same kind, and one copy of a tensor that occurs twice."""
    copies: dict[int, Tensor] = {}

    def copy(tensor: Tensor) -> Tensor:
        if id(tensor) not in copies:
            leaf = tensor.detach().clone()
            is_parameter = isinstance(tensor, torch.nn.Parameter)
            copies[id(tensor)] = (
                torch.nn.Parameter(leaf, tensor.requires_grad)
                if is_parameter
                else leaf.requires_grad_(tensor.requires_grad)
            )
        return copies[id(tensor)]

    return copy


@contextlib.contextmanager
def borrowed(model: torch.nn.Module) -> Iterator[None]:
    """Lends the model copies of its tensors, and then takes back whatever it did to its attributes.

    Restoring values instead would raise their versions, which spoils a pending backward pass.
    """
    stores: list[tuple[Any, dict[str, Any]]] = [
        (store, dict(store.items()))
        for module in model.modules()
        for store in (vars(module), module._parameters, module._buffers)
    ]
    copy = _copier()
    try:
        for store, before in stores:
            for name, value in before.items():
                if isinstance(value, Tensor):
                    store[name] = copy(value)
        yield
    finally:
        for store, before in stores:
            for name in set(store.keys()) - before.keys():
                del store[name]
            for name, value in before.items():
                store[name] = value


@contextlib.contextmanager
def _kept_randomness(gpus: Sequence[int]) -> Iterator[None]:
    """Models draw from all three, as in layer drop and in masks for speech."""
    numpy: Any = sys.modules.get("numpy")
    python_state, numpy_state = random.getstate(), numpy and numpy.random.get_state()
    try:
        with torch.random.fork_rng(gpus, device_type="cuda"):
            yield
    finally:
        random.setstate(python_state)
        if numpy:
            numpy.random.set_state(numpy_state)


class Step:
    """Every step draws the same random numbers, and so drops the same units."""

    def __init__(
        self,
        model: torch.nn.Module,
        inputs: tuple[Any, ...],
        keywords: dict[str, Any],
        backward: bool,
        autocast: torch.dtype | None,
    ) -> None:
        self.model, self.arguments = model, (inputs, keywords)
        self.uncompiled: torch.nn.Module = getattr(model, "_orig_mod", model)
        self.backward, self.autocast = backward, autocast
        tensors = [*model.parameters(), *model.buffers(), *tensors_in(self.arguments)]
        if any(map(torch.nn.parameter.is_lazy, tensors)):
            raise InvalidArgumentError("the model has lazy parameters: run it once first")
        if others := {each.device.type for each in tensors} - {"cpu", "cuda"}:
            raise InvalidArgumentError(f"convtune runs on the CPU and CUDA, not on {others.pop()}")
        self.gpus = sorted({each.get_device() for each in tensors if each.is_cuda})
        self._seeds: dict[object, Tensor] = {}

    @contextlib.contextmanager
    def prepared(self) -> Iterator[Callable[[], Results]]:
        """Gives the step itself, on fresh inputs, since a model may write to them."""
        leaves = _pytree.tree_map_only(Tensor, _copier(), self.arguments)
        given = (*self.model.parameters(), *tensors_in(leaves))
        sources = [each for each in given if each.requires_grad]
        with _kept_randomness(self.gpus), torch.set_grad_enabled(self.backward):
            inputs, keywords = _pytree.tree_map_only(
                Tensor, lambda leaf: leaf.clone() if leaf.requires_grad else leaf, leaves
            )
            yield functools.partial(self._run, inputs, keywords, sources)

    def _run(self, inputs: Any, keywords: Any, sources: list[Tensor]) -> Results:
        device = "cuda" if self.gpus else "cpu"
        with torch.autocast(device, self.autocast) if self.autocast else contextlib.nullcontext():
            result = self.model(*inputs, **keywords)
        outputs = [*tensors_in(result)] or [*tensors_in(getattr(result, "__dict__", None))]
        loss = result.get("loss") if isinstance(result, Mapping) else getattr(result, "loss", None)
        roots = [each for each in [*tensors_in(loss)] or outputs if each.requires_grad]
        if not self.backward or not roots or not sources:
            return outputs, ()
        seeds = [self._seed(index, root) for index, root in enumerate(roots)]
        return outputs, torch.autograd.grad(roots, sources, seeds, allow_unused=True)

    def _seed(self, index: int, root: Tensor) -> Tensor:
        """Random, since a constant has no gradient through a softmax or a normalization."""
        key = index, root.shape
        if key not in self._seeds:
            values = torch.randn(
                root.shape, generator=torch.Generator().manual_seed(index), device="cpu"
            )
            self._seeds[key] = torch.empty_like(root).copy_(values)
            if root.dim() == 0:  # a loss
                self._seeds[key].fill_(1)
        return self._seeds[key]
