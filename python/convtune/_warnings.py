"""One warning for each cause, however many layers and calls it affects."""

import collections
import re
import warnings

_PROBLEM_LINE = re.compile(r"\b(conv|gemm)( \w+=\S+)+")
_AMOUNT = re.compile(r"\b\d[\d.]*( ?[KMGT]?i?B)?\b")
_seen: set[str] = set()
delegations: collections.Counter[str] = collections.Counter()


class ConvtuneWarning(RuntimeWarning):
    """A result is right, but may be slow: convtune fell back, or handed a call back."""


def warn_once(message: str) -> None:
    cause = _AMOUNT.sub("", _PROBLEM_LINE.sub("", message))
    if cause not in _seen:
        _seen.add(cause)
        warnings.warn(f"convtune: {message}", ConvtuneWarning, stacklevel=2)


def note_delegation(framework: str, reason: str) -> None:
    """Counts a call that the framework runs itself."""
    delegations[reason] += 1
    if delegations[reason] == 1:
        warn_once(f"{reason}, so {framework} runs it")


def forget() -> None:
    _seen.clear()
    delegations.clear()
