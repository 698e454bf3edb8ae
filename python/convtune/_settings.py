"""What `enable` is given, and how it is undone."""

import functools
import os
from collections.abc import Callable
from typing import Literal, NamedTuple

from . import _native
from ._errors import DeviceUnavailableError, InvalidArgumentError

Mode = Literal["measure", "cached", "estimate"]

_MODES = (None, "measure", "cached", "estimate")  # in the order of convtune_mode


class Settings(NamedTuple):
    """The defaults leave each choice to the environment."""

    workspace: int = -1
    mode: int = 0

    def request(self, line: str, threads: int = 0, deterministic: bool = False) -> str:
        """The extension's name for a plan. native/sites.h gives its form."""
        return f"{threads} {self.mode} {deterministic:d} {self.workspace}|{line}"


def read_settings(workspace: int | str | None, mode: Mode | None) -> Settings:
    if mode not in _MODES:
        raise InvalidArgumentError(f"mode must be measure, cached or estimate, not {mode!r}")
    try:
        limit = -1 if workspace is None else _native.parse_size(str(workspace))
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"workspace: {error}") from None
    return Settings(limit, _MODES.index(mode))


def is_disabled() -> bool:
    """Whether CONVTUNE_DISABLE tells the bindings to stand aside."""
    return os.environ.get("CONVTUNE_DISABLE", "").lower() in ("1", "true", "yes", "on")


@functools.cache
def why_unavailable(gpu: int) -> str | None:
    try:
        _native.open_device(gpu)
    except DeviceUnavailableError as error:
        return f"cannot use cuda:{gpu} ({error})"
    return None


class Enabled:
    """What `enable` returns. Leaving its `with` block restores the state before that call."""

    def __init__(self, restore: Callable[[], None]) -> None:
        self._restore = restore

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        self._restore()
