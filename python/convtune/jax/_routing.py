"""Switches convtune on and off."""

from typing import Any

import jax
from jax import Array, lax

from .._settings import Enabled, Math, Mode, Settings, is_disabled, read_settings
from .._warnings import warn_once
from ._internals import missing_names

_settings: Settings | None = None
_is_installed = False


def settings_in_force() -> Settings | None:
    return _settings


def _is_usable() -> bool:
    """Until this is first called, JAX is untouched."""
    global _is_installed
    if is_disabled():
        return False
    if not _is_installed:
        if missing := ", ".join(missing_names()):
            warn_once(f"JAX {jax.__version__} lacks {missing}, so XLA keeps every convolution")
            return False
        from ._lowering import install

        install(settings_in_force)
        _is_installed = True
    return True


def conv_general_dilated(*arguments: Any, **keywords: Any) -> Array:
    """As jax.lax.conv_general_dilated, with the same arguments."""
    if not _is_usable():
        return lax.conv_general_dilated(*arguments, **keywords)
    from ._lowering import marking

    with marking():
        return lax.conv_general_dilated(*arguments, **keywords)


def _switch(settings: Settings | None) -> None:
    global _settings
    if settings != _settings:
        _settings = settings
        jax.clear_caches()  # what was compiled before holds the other convolution


def enable(
    workspace: int | str | None = None,
    mode: Mode | None = None,
    *,
    math: Math | None = None,
    only: str | None = None,
    tuning_budget: float | str | None = None,
) -> Enabled:
    """Routes the convolutions that JAX compiles from now on through convtune.

    The arguments are those of `convtune.torch.enable`, and the result may likewise be used in a
    `with` statement. Functions that were compiled before are compiled again.
    """
    before, settings = _settings, read_settings(workspace, mode, math, only, tuning_budget)
    _switch(settings if _is_usable() else None)
    return Enabled(lambda: _switch(before), "JAX's convolutions", _settings)


def disable() -> None:
    """Gives convolutions back to XLA."""
    _switch(None)


def is_enabled() -> bool:
    return _settings is not None
