"""Runs a model with and without convtune, in turns, and compares times and values."""

import collections
import contextlib
import gc
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .._comparison import Comparison, Layer
from .._errors import InvalidArgumentError, UnsupportedError
from .._report import rows
from . import _launch, _override, _stock
from ._layer_calls import LayerCall, capture_calls
from ._step import Step, borrowed

_STOCK, _OURS = False, True
_SIDES = _STOCK, _OURS

# A median needs five rounds. A quick model gets more, since its times scatter more.
_FEWEST_ROUNDS, _MOST_ROUNDS, _LEAST_SECONDS = 5, 51, 1.0


class _Switch:
    """Turns convtune on or off for a while, with the settings that the caller has in force."""

    def __init__(self, matmul: bool | None) -> None:
        self.matmul = _stock.PRODUCTS in _override._libraries if matmul is None else matmul
        self.arguments = _launch.settings.arguments()
        # The auto mode would tune in the midst of the timing. It ends where this one starts.
        if self.arguments["mode"] in (None, "auto"):
            self.arguments["mode"] = "measure"

    @contextlib.contextmanager
    def to(self, side: bool) -> Iterator[None]:
        with _override.enable(**self.arguments, matmul=self.matmul):
            if not _override.is_enabled():
                cause = _stock.why_unsupported() or "CONVTUNE_DISABLE is set"
                raise UnsupportedError(f"there is nothing to compare, since {cause}")
            if side == _STOCK:
                _override.disable()
            yield


def difference(ours: Sequence[Tensor | None], stock: Sequence[Tensor | None]) -> float:
    """The norm of ours - stock over that of stock. Infinities and NaNs must agree."""
    error = size = 0.0
    if [getattr(each, "shape", None) for each in ours] != [
        getattr(each, "shape", None) for each in stock
    ]:
        return math.inf
    for mine, theirs in zip(ours, stock, strict=True):
        if mine is None or theirs is None:
            continue
        wide = torch.complex128 if theirs.is_complex() else torch.float64
        mine, theirs = (each.detach().to_dense().to(wide) for each in (mine, theirs))
        agree = (mine == theirs) | (mine.isnan() & theirs.isnan())
        error = math.hypot(error, torch.linalg.vector_norm((mine - theirs).where(~agree, 0)).item())
        size = math.hypot(size, torch.linalg.vector_norm(theirs.where(theirs.isfinite(), 0)).item())
    return 0 if error == 0 else error / size if size and math.isfinite(error) else math.inf


def _calls_by_algorithm() -> collections.Counter[tuple[str, str]]:
    calls: collections.Counter[tuple[str, str]] = collections.Counter()
    for row in rows():
        calls[row.problem.partition(" pass=")[2].partition(" ")[0], row.algorithm] += row.calls
    return calls


def _examine(call: LayerCall, switch: _Switch) -> tuple[float, list[tuple[str, str]]]:
    """The difference on the same operands, and each pass with the algorithm that ran it."""
    with switch.to(_STOCK):
        stock = call.run()
    with switch.to(_OURS):
        before = _calls_by_algorithm()
        ours = call.run()
    # A bias's gradient may be nothing but rounding, so it is judged together with the filter's.
    largest = max(difference(ours[:1], stock[:1]), difference(ours[1:], stock[1:]))
    return largest, list(_calls_by_algorithm() - before) or [("", "torch")]


def _seconds(work: Callable[[], object], gpus: Sequence[int]) -> float:
    for gpu in gpus:
        torch.cuda.synchronize(gpu)
    start = time.perf_counter()
    work()
    for gpu in gpus:
        torch.cuda.synchronize(gpu)
    return time.perf_counter() - start


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _one_round(step: Step, calls: Sequence[LayerCall]) -> list[float]:
    """The step's seconds, and then each call's."""
    with step.prepared() as run, _without_collection():
        seconds = [_seconds(run, step.gpus)]
    with _without_collection():
        return seconds + [_seconds(call.run, step.gpus) for call in calls]


def _time_in_turns(
    step: Step, calls: Sequence[LayerCall], switch: _Switch, rounds: int | None
) -> tuple[list[list[float]], list[list[float]]]:
    """Stock's rounds and ours. Each side goes first in turn, and its first round only warms up."""
    times: dict[bool, list[list[float]]] = {side: [] for side in _SIDES}
    for index in range(1 + (rounds or _MOST_ROUNDS)):
        for side in _SIDES if index % 2 else reversed(_SIDES):
            with switch.to(side):
                times[side].append(_one_round(step, calls))
        spent = sum(seconds[0] for side in _SIDES for seconds in times[side][1:])
        if rounds is None and index >= _FEWEST_ROUNDS and spent >= _LEAST_SECONDS:
            break
    return times[_STOCK][1:], times[_OURS][1:]


def _algorithms(passes: Sequence[tuple[str, str]]) -> str:
    order = "", "fwd", "dgrad", "wgrad"
    distinct = sorted(set(passes), key=lambda each: (order.index(each[0]), each[1]))
    if len({algorithm for _, algorithm in distinct}) == 1:
        return distinct[0][1]
    return ", ".join(" ".join(each).strip() for each in distinct)


def _layers(
    calls: Sequence[LayerCall], switch: _Switch, stock: Sequence[float], ours: Sequence[float]
) -> list[Layer]:
    by_name: dict[str, list[int]] = {}
    for index, call in enumerate(calls):
        by_name.setdefault(call.layer, []).append(index)
    examined = [_examine(call, switch) for call in calls]
    return [
        Layer(
            name=name,
            calls=sum(calls[i].is_forward for i in indices),
            stock_seconds=sum(stock[i] for i in indices),
            seconds=sum(ours[i] for i in indices),
            difference=max(examined[i][0] for i in indices),
            algorithm=_algorithms([each for i in indices for each in examined[i][1]]),
        )
        for name, indices in by_name.items()
    ]


def _step_differences(step: Step, switch: _Switch) -> tuple[float | None, float | None]:
    """Of the outputs and of the gradients. Our step also tunes the problems."""
    results = []
    for side in (_OURS, _STOCK):
        with switch.to(side), borrowed(step.model), step.prepared() as run:
            outputs, gradients = run()
            # An output may be a view of state that the next step changes.
            results.append(([each.detach().clone() for each in outputs], gradients))
    outputs_of, gradients_of = zip(*results, strict=True)
    return (
        difference(*outputs_of) if outputs_of[0] else None,
        difference(*gradients_of) if gradients_of[0] else None,
    )


def _conditions(step: Step, switch: _Switch, rounds: int) -> str:
    threads = torch.get_num_threads()
    gpus = (f"cuda:{gpu} ({torch.cuda.get_device_name(gpu)})" for gpu in step.gpus)
    place = " and ".join(gpus) or f"{threads} CPU thread{'s' * (threads > 1)}"
    with switch.to(_OURS):
        settings = _launch.settings.summary()
    return (
        f"PyTorch {torch.__version__} on {place}; {settings}, matmul={switch.matmul}; "
        f"median of {rounds} round{'s' * (rounds > 1)}"
    )


def compare(
    model: torch.nn.Module,
    /,
    *inputs: Any,
    backward: bool | None = None,
    autocast: torch.dtype | None = None,
    matmul: bool | None = None,
    rounds: int | None = None,
    **keywords: Any,
) -> Comparison:
    """Times `model(*inputs, **keywords)` with stock PyTorch and with convtune, and compares values.

    The result prints as a table of the layers and the step, and `save` writes it as a page.
    `backward` defaults to whether the model is in training mode. `matmul` and convtune's settings
    default to those of `enable`, if it is on. Problems that the cache lacks are tuned first. The
    model, its gradients, the random state and `enable` are left as they were.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if rounds is not None and (not isinstance(rounds, int) or rounds < 1):
        raise InvalidArgumentError(f"rounds must be a whole number from 1 up, not {rounds!r}")
    if isinstance(model, torch.nn.parallel.DistributedDataParallel):
        model = model.module  # the other ranks take no part
    step = Step(model, inputs, keywords, model.training if backward is None else backward, autocast)
    switch = _Switch(matmul)
    with torch.inference_mode(False):
        outputs, gradients = _step_differences(step, switch)
        with borrowed(model):
            with switch.to(_STOCK):
                calls = capture_calls(step, switch.matmul)
            stock, ours = _time_in_turns(step, calls, switch, rounds)
        stock_step, *stock_calls = map(statistics.median, zip(*stock, strict=True))
        our_step, *our_calls = map(statistics.median, zip(*ours, strict=True))
        layers = _layers(calls, switch, stock_calls, our_calls)
    speedups = [theirs[0] / mine[0] for theirs, mine in zip(stock, ours, strict=True)]
    passes = "forward" if gradients is None else "forward and backward"
    return Comparison(
        title=f"{type(step.uncompiled).__name__}, {passes}",
        conditions=_conditions(step, switch, len(ours)),
        layers=layers,
        stock_seconds=stock_step,
        seconds=our_step,
        speedup_range=(min(speedups), max(speedups)),
        output_difference=outputs,
        gradient_difference=gradients,
    )
