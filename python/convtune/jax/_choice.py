"""Leaves to XLA the kinds of problem on which convtune is not known to be faster.

The limits come from python/benchmarks/jax_layers.py, and from the same layers inside loops.
"""

import math
import os

from .. import _native
from .._settings import Settings
from ._translation import Call

# Below both limits a call takes some 20 us, and XLA can fuse or inline it.
_FEW_FLOPS, _FEW_ELEMENTS = 2**21, 2**14
# XLA's grouped kernels are slow enough to lose much sooner.
_FEW_GROUPED_ELEMENTS = 2**10
# XLA makes a 1x1 filter a matrix product, or with few terms a loop that it fuses.
_FEW_POINTWISE_FLOPS, _FEW_TERMS = 2**22, 8
# Rearranging a filter costs as much as applying it at 50 to 100 places.
_FEW_PLACES = 128


def _kind_that_xla_wins(call: Call) -> str | None:
    x, w, y = call.shapes
    places, is_grouped = y[0] * math.prod(y[2:]), w[1] != x[1]
    flops, elements = 2 * places * math.prod(w), sum(map(math.prod, call.shapes))
    if flops < _FEW_FLOPS and elements < (_FEW_GROUPED_ELEMENTS if is_grouped else _FEW_ELEMENTS):
        return "the problem is tiny"
    pass_, is_pointwise = call.translation.pass_, math.prod(w[2:]) == 1
    terms = {"fwd": w[1], "dgrad": w[0] * w[1] // x[1], "wgrad": places}[pass_]
    if is_pointwise and terms < _FEW_TERMS:
        return "a 1x1 filter sums few terms"
    if is_grouped:
        return None
    if is_pointwise and flops < _FEW_POINTWISE_FLOPS:
        return "a 1x1 filter is a small matrix product"
    # For a data gradient, XLA rearranges the filter too. We read a 1x1 OIHW filter in place.
    only_we_rearrange = pass_ != "dgrad" and (call.channels_last or not is_pointwise)
    if only_we_rearrange and places < _FEW_PLACES:
        return "the filter is applied at few places"
    return None


def why_xla_wins(call: Call, settings: Settings, platform: str, spans_hosts: bool) -> str | None:
    """None if convtune is known to be faster, if the settings rule XLA out, or to record."""
    if os.environ.get("CONVTUNE_RECORD") and not spans_hosts:
        return None  # XLA's calls could not be counted
    if platform != "cpu":
        reason: str | None = "convtune has not been timed beside XLA on a GPU"
    elif spans_hosts:
        reason = "hosts that share a program must all choose alike"
    else:
        reason = _kind_that_xla_wins(call)
    if _native.xla_wins(call.line, settings.only, settings.workspace, reason is not None):
        return reason or "convtune has no tuned kernel for it"
    return None
