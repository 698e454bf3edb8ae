"""What `enable` is given, and how it is undone."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar, get_args

from . import _native
from ._errors import DeviceUnavailableError, InvalidArgumentError

Mode = Literal["measure", "cached", "estimate", "auto"]  # in the order of convtune_mode
Math = Literal["default", "tf32", "strict", "fast"]

_Value = TypeVar("_Value")


class Rival(NamedTuple):
    """The framework's own kernel as a candidate, as in convtune_rival. The default is none."""

    version: int = -1
    is_incumbent: bool = False
    is_deterministic: bool = False


_NO_RIVAL = Rival()


class Settings(NamedTuple):
    """The defaults leave each choice to the environment."""

    workspace: int = -1
    mode: int = 0
    math: str = ""
    only: str = ""
    tuning_budget: float = -1

    def request(
        self, line: str, threads: int = 0, deterministic: bool = False, rival: Rival = _NO_RIVAL
    ) -> bytes:
        """The extension's name for a plan."""
        return _native.make_request(
            line,
            self.only,
            self.workspace,
            self.tuning_budget,
            threads,
            self.mode,
            deterministic,
            rival,
        )

    def math_mode(self, allows_tf32: bool = False) -> str:
        """A line's `math`, where the framework's own flags allow TF32 or do not."""
        math = self.math or _choose("CONVTUNE_MATH", _variable("CONVTUNE_MATH"), get_args(Math))
        return math if math not in ("", "default") else "tf32" if allows_tf32 else "default"

    def _mode_name(self) -> str | None:
        return get_args(Mode)[self.mode - 1] if self.mode else _variable("CONVTUNE_MODE")

    def arguments(self) -> dict[str, Any]:
        """What `enable` makes these settings of."""
        return {
            "workspace": self.workspace if self.workspace >= 0 else None,
            "mode": self._mode_name(),
            "math": self.math or None,
            "only": self.only or None,
            "tuning_budget": self.tuning_budget if self.tuning_budget >= 0 else None,
        }

    def summary(self) -> str:
        """The mode and the math mode in force, and what else `enable` was given."""
        words = [f"mode={self._mode_name() or 'auto'}", f"math={self.math_mode()}"]
        if self.only:
            words.append(f"only={self.only}")
        if self.workspace >= 0:
            words.append(f"workspace={self.workspace / 2**20:g}M")
        if self.tuning_budget >= 0:
            words.append(f"tuning_budget={self.tuning_budget:g}s")
        return ", ".join(words)

    def measures_at_once(self) -> bool:
        return self._mode_name() == "measure"

    def leaves_all_choices(self) -> bool:
        """Whether any kernel may take a call, and planning may wait."""
        return self._mode_name() in (None, "auto") and not (self.only or _variable("CONVTUNE_ONLY"))


def _variable(name: str) -> str | None:
    return os.environ.get(name, "").lower() or None


def _choose(name: str, value: str | None, choices: Sequence[str]) -> str:
    if value is not None and value not in choices:
        listed = f"{', '.join(choices[:-1])} or {choices[-1]}"
        raise InvalidArgumentError(f"{name} must be {listed}, not {value!r}")
    return value or ""


def _parse(name: str, value: object, parse: Callable[[str], _Value]) -> _Value:
    try:
        return parse(str(value))
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{name}: {error}") from None


def _seconds(budget: float | str) -> float:
    if isinstance(budget, int | float) and budget >= 0:
        return budget
    return _parse("tuning_budget", budget, _native.parse_duration)


def read_settings(
    workspace: int | str | None,
    mode: Mode | None,
    math: Math | None = None,
    only: str | None = None,
    tuning_budget: float | str | None = None,
) -> Settings:
    modes = get_args(Mode)
    if not isinstance(only, str | None):
        raise InvalidArgumentError(f"only must be globs with commas between them, not {only!r}")
    settings = Settings(
        workspace=-1 if workspace is None else _parse("workspace", workspace, _native.parse_size),
        mode=("", *modes).index(_choose("mode", mode, modes)),
        math=_choose("math", math, get_args(Math)),
        only=only or "",
        tuning_budget=-1 if tuning_budget is None else _seconds(tuning_budget),
    )
    settings.math_mode()  # a bad variable is an error now, not in the first call
    return settings


def is_disabled() -> bool:
    """Whether CONVTUNE_DISABLE tells the bindings to stand aside."""
    return _variable("CONVTUNE_DISABLE") in ("1", "true", "yes", "on")


@functools.cache
def why_unavailable(gpu: int) -> str | None:
    try:
        _native.open_device(gpu)
    except DeviceUnavailableError as error:
        return f"cannot use cuda:{gpu} ({error})"
    return None


class Enabled:
    """What `enable` returns. Leaving its `with` block restores the state before that call."""

    def __init__(self, restore: Callable[[], None], what: str, settings: Settings | None) -> None:
        """Without `settings`, convtune stands aside."""
        self._restore, self._what, self._settings = restore, what, settings

    def __repr__(self) -> str:
        if self._settings is None:
            return f"convtune stands aside, and does not run {self._what}"
        return f"convtune runs {self._what} ({self._settings.summary()})"

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        self._restore()
