"""The stages that time whole training steps, with python/benchmarks/enabled_step.py."""

import math
import sys
import time

from .context import ROOT, Context
from .frameworks import device_of, prepare_package
from .jobs import Job, Row
from .layers import BATCH
from .problems import timed_formats
from .report import table

# Of the default's speed to stock PyTorch's. The rest is noise, and the CPU gets few rounds.
LEAST_RATIO = {"cuda": 0.98, "cpu": 0.95}
THREAD_COUNTS = (16, 8, 4, 2, 1)  # the few cores that everybody has can wait
REHEARSED = ("tiny", "--batch=2", "--seconds=0", "--rounds=1")
STEP_HEADING = ("stock ms", "ours ms", "ratio", "default ms", "ratio")


def _benchmark(context: Context, name: str, *arguments: object) -> Job:
    script = ROOT / "python/benchmarks/enabled_step.py"
    return context.job(name, sys.executable, script, "--json", *arguments, patience=math.inf)


def _prepare(context: Context) -> bool:
    return prepare_package(context, "torch", "torchvision")


def _cells(row: Row) -> list[str]:
    cells = [f"{row['stock_seconds'] * 1e3:.1f}"]
    for side in (row["ours"], row["default"]):
        cells += [f"{side['seconds'] * 1e3:.1f}", f"{side['ratio']:.2f}"]
    return cells


def _judge(context: Context, title: str, row: Row) -> None:
    outcome, ours, default = context.outcome, row["ours"], row["default"]
    for name, side in (("ours", ours), ("default", default)):
        calls = ", ".join(f"{family} {count}" for family, count in side["calls"].items())
        outcome.details.append(
            f"{title}, {name}: {side['lowest']:.2f} to {side['highest']:.2f} in {row['rounds']} "
            f"rounds; calls in a step: {calls}"
        )
    if not ours["calls"] or ours["untuned"] or ours["delegated"]:
        outcome.gap(
            f"{title}: of {sum(ours['calls'].values())} calls of our own kernels, "
            f"{ours['untuned']} were untuned, and {ours['delegated']} more were handed back"
        )
    if default["ratio"] < LEAST_RATIO[row["device"]] and not context.emulated:
        outcome.fault(f"{title}: the default has {default['ratio']:.2f} of stock PyTorch's speed")


def training(context: Context) -> None:
    """Times ResNet-50's training step, ours alone and the default, beside cudnn.benchmark=True."""
    context.require_cudnn()
    if not _prepare(context):
        return
    formats, lines = timed_formats(context), []
    for index, each in enumerate(formats):
        arguments = [*REHEARSED] if context.emulated else ["resnet50", f"--batch={BATCH}"]
        arguments += [] if context.emulated else ["--seconds=3"]
        arguments += [f"--device={device_of(context)}", f"--layout={each.layout}", "--pretune"]
        arguments += ["--autocast"] * (each.dtype == "bf16")
        job = _benchmark(context, each.name, *arguments)
        # A hang in one format must leave time for the next, yet the first pays for cold files.
        now = time.monotonic()
        context.run(job, until=now + 1.5 * (context.deadline - now) / (len(formats) - index))
        if context.outcome.require(job) and not job.rows():
            context.outcome.gap(f"{each.name}: the benchmark gave no row")
        for row in job.rows():
            lines.append((each.name, *_cells(row)))
            _judge(context, each.name, row)
            if row["device"] == "cuda" and not row["cudnn"]:
                context.outcome.gap(f"{each.name}: stock PyTorch ran without cuDNN")
    context.outcome.note("A ratio is stock PyTorch's time over that of the column before it.")
    context.outcome.note(table(("format", *STEP_HEADING), lines))


def cpu_scaling(context: Context) -> None:
    """Times ResNet-18's training step on 1 to 16 CPU threads, beside stock PyTorch."""
    if not _prepare(context):
        return
    wanted = THREAD_COUNTS[-2:] if context.emulated else THREAD_COUNTS
    counts = [count for count in wanted if count <= context.cores or context.emulated]
    if len(counts) < len(wanted):
        context.outcome.gap(f"this machine has only {context.cores} cores")
    size = (
        REHEARSED if context.emulated else ("resnet18", "--batch=16", "--seconds=2", "--rounds=3")
    )
    # Channels-last is the layout in which stock PyTorch is fastest.
    job = _benchmark(context, "steps", *size, "--layout=nhwc", "--threads", *counts)
    finished = context.complete(job)

    rows = {row["threads"]: row for row in job.rows()}
    if finished and len(rows) < len(counts):
        context.outcome.gap(f"the benchmark gave {len(rows)} of {len(counts)} rows")
    lines = []
    for threads, row in sorted(rows.items()):
        fewest = rows[min(rows)]
        gains = (
            fewest["stock_seconds"] / row["stock_seconds"],
            fewest["ours"]["seconds"] / row["ours"]["seconds"],
        )
        lines.append((threads, *_cells(row), *(f"{gain:.2f}" for gain in gains)))
        _judge(context, f"threads={threads}", row)
    context.outcome.note("A gain is the speed as a multiple of that in the first row.")
    context.outcome.note(table(("threads", *STEP_HEADING, "stock's gain", "our gain"), lines))
