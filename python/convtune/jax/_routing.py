"""Decides which convolutions convtune takes, and switches that on and off."""

from typing import Any

import jax
from jax import Array, lax

from .._problems import DTYPES, Window
from .._settings import Enabled, Mode, Settings, is_disabled, read_settings
from .._warnings import note_delegation
from . import _hook, _lowering
from ._translation import General, translate

_settings = Settings()


def _why_unsupported(lhs: Any, rhs: Any, out: Any, params: dict[str, Any]) -> str | None:
    for each in (lhs, out):
        if each.dtype.name not in DTYPES:
            return f"the type {each.dtype.name} is not supported"
    if not 3 <= lhs.ndim <= 5:
        return "only one to three spatial dimensions are supported"
    if not all(isinstance(size, int) for size in (*lhs.shape, *rhs.shape)):
        return "symbolic shapes are not supported"
    batch = params["dimension_numbers"].lhs_spec[0]
    others = [names for axis, names in enumerate(lhs.sharding.spec) if axis != batch]
    if params.get("out_sharding") is not None or any([*others, *rhs.sharding.spec]):
        return "explicit sharding is supported only for the batch, and without out_sharding"
    return None


def _allows_tf32(precision: Any) -> bool:
    """As in XLA, where only the highest precision rules it out."""
    is_pair = isinstance(precision, tuple)
    return precision is None or (is_pair and lax.Precision.HIGHEST not in precision)


def _bind(lhs: Array, rhs: Array, **params: Any) -> Any:
    types = jax.typeof(lhs), jax.typeof(rhs)
    out, _ = lax.conv_general_dilated_p.abstract_eval(*types, **params)  # raises JAX's own errors
    reason = _why_unsupported(*types, out, params)
    if reason:
        note_delegation("XLA", reason)
    if reason or any(0 in each.shape for each in (*types, out)):
        with _hook.redirecting(False):
            return _hook.stock_bind(lhs, rhs, **params)
    window = Window(
        tuple(map(int, params["window_strides"])),
        tuple((int(low), int(high)) for low, high in params["padding"]),
        tuple(map(int, params["rhs_dilation"])),
        params["feature_group_count"],
    )
    general = General(
        window,
        tuple(map(int, params["lhs_dilation"])),
        params["batch_group_count"],
        params["dimension_numbers"],
        out.shape,
        out.dtype,
        _allows_tf32(params["precision"]),
        _settings,
    )
    return translate(lhs, rhs, general)


def conv_general_dilated(*arguments: Any, **keywords: Any) -> Array:
    """As jax.lax.conv_general_dilated, with the same arguments."""
    with _hook.redirecting(not is_disabled()):
        return lax.conv_general_dilated(*arguments, **keywords)


def _switch(on: bool, settings: Settings) -> None:
    global _settings
    if (on, settings) != (_hook.is_enabled, _settings):
        _hook.is_enabled, _settings = on, settings
        jax.clear_caches()  # what was traced before holds the other convolution


def enable(workspace: int | str | None = None, mode: Mode | None = None) -> Enabled:
    """Routes every convolution that JAX traces from now on through convtune.

    The arguments are those of `convtune.torch.enable`, and the result may likewise be used in a
    `with` statement. Functions that were compiled before are compiled again.
    """
    before = _hook.is_enabled, _settings
    _switch(not is_disabled(), read_settings(workspace, mode))
    return Enabled(lambda: _switch(*before))


def disable() -> None:
    """Gives convolutions back to XLA."""
    _switch(False, Settings())


def is_enabled() -> bool:
    return _hook.is_enabled


_lowering.register()
_hook.install(_bind)
