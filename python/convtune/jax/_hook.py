"""Catches lax's convolution primitive as it is bound.

Replacing lax.conv_general_dilated would miss lax.conv_transpose, and every module that took its
own reference to the function, as Flax's NNX does.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from jax import lax

is_enabled = False
stock_bind = lax.conv_general_dilated_p.bind


class _ThreadState(threading.local):
    choice: bool | None = None  # overrules `is_enabled`


_thread = _ThreadState()


@contextlib.contextmanager
def redirecting(choice: bool) -> Iterator[None]:
    before, _thread.choice = _thread.choice, choice
    try:
        yield
    finally:
        _thread.choice = before


def install(ours: Callable[..., Any]) -> None:
    """Changes nothing until `is_enabled` is set, or outside `redirecting`."""

    def bind(*operands: Any, **params: Any) -> Any:
        is_ours = is_enabled if _thread.choice is None else _thread.choice
        return (ours if is_ours else stock_bind)(*operands, **params)

    vars(lax.conv_general_dilated_p)["bind"] = bind
