"""What this process has run."""

from collections.abc import Callable
from typing import NamedTuple, TypedDict

from . import _fusions, _warnings
from ._tables import Table, escaped, for_notebook

on_reset: list[Callable[[], None]] = [_warnings.forget]


class Stats(TypedDict):
    calls: int
    """Passes that convtune planned and ran, by any candidate."""
    delegated: int
    """Calls handed back to the framework."""
    fallbacks: int
    """Those of `calls` that could not use the tuned algorithm."""
    measured: int
    """Plans for which this process timed candidates."""
    plans: int
    """Plans held in memory."""
    tuning_seconds: float
    """Time spent measuring, or waiting for another process that was."""


class Row(NamedTuple):
    """One problem in one pass. The fields are those of `convtune tune --json`."""

    problem: str
    device: str
    calls: int
    algorithm: str
    source: str
    reason: str | None
    seconds: float | None
    workspace: int


def stats() -> Stats:
    """Counts since the process started, or since `reset`."""
    from . import _native

    calls, fallbacks, measured, plans, tuning_seconds = _native.totals()
    delegated = _warnings.delegations.total()
    return Stats(
        calls=calls,
        delegated=delegated,
        fallbacks=fallbacks,
        measured=measured,
        plans=plans,
        tuning_seconds=tuning_seconds,
    )


def rows() -> list[Row]:
    """The plans held in memory, with those that took the most time first."""
    from . import _native

    found = [
        Row(
            problem=line,
            device="cpu" if device < 0 else f"cuda:{device}",
            calls=calls,
            algorithm=algorithm,
            source=source,
            reason=reason or None,
            seconds=seconds if seconds >= 0 else None,
            workspace=workspace,
        )
        for line, device, calls, algorithm, source, reason, seconds, workspace in (
            _native.list_sites()
        )
    ]
    return sorted(found, key=lambda row: -row.calls * (row.seconds or 0))


def _cells(row: Row) -> tuple[str, ...]:
    milliseconds = "-" if row.seconds is None else f"{row.seconds * 1e3:.3f}"
    problem = f"{row.problem}  # {row.reason}" if row.reason else row.problem
    mebibytes = f"{row.workspace / 2**20:.1f}"
    return str(row.calls), milliseconds, mebibytes, row.device, row.algorithm, row.source, problem


class Report(str):
    """A table's text, which a prompt shows without quotes and a notebook shows as a table."""

    _table: Table
    _fused: str

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return for_notebook(self._table.html() + (self._fused and f"<p>{escaped(self._fused)}</p>"))


def report() -> Report:
    """`rows` as a table, and what they fuse. Its times are the tuner's, for one call."""
    heading = ("calls", "ms", "MiB", "device", "algorithm", "source", "problem")
    found = rows()
    table = Table(heading, ">>><<<<", list(map(_cells, found)))
    fused = _fusions.summary((row.problem, row.calls) for row in found)
    text = Report(table.text() + (fused and f"\n\n{fused}"))
    text._table, text._fused = table, fused
    return text


def reset() -> None:
    """Forgets this process's plans, counts and warnings, and reads the environment again."""
    from . import _native

    _native.reset()
    for forget in on_reset:
        forget()
