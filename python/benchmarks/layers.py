"""Times each layer of a workload through PyTorch, with and without enable().

The sides take many short turns, since a machine's speed drifts, and each turn's best call counts.
The figure is the median of the rounds' ratios. Unless --plain-malloc is given, malloc keeps what is
freed, so that neither side pays for fresh pages.

With --kernels, each side is one call from Python that allocates its result and runs its kernel:
aten's operator for PyTorch, and a launch that was described beforehand for convtune. That leaves
out the cost of enable()'s routing, which is the same whichever kernel wins.
"""

import argparse
import contextlib
import ctypes
import functools
import json
import math
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import torch
from torch import Tensor

import convtune
import convtune.torch
from convtune.torch import _convolution, _launch

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "f64": torch.float64}
Call = Callable[[], object]


def lines_of(workloads: list[str]) -> list[str]:
    """The canonical line of each layer in each of its passes."""
    command = [
        sys.executable,
        "-m",
        "convtune",
        "tune",
        "--device=cpu",
        "--mode=estimate",
        "--json",
    ]
    output = subprocess.check_output([*command, *workloads], text=True)
    return [json.loads(row)["problem"] for row in output.splitlines()]


@functools.cache
def noise(bits: int) -> Tensor:
    return torch.randn(1 << bits)


def calls_of(line: str) -> tuple[Call, Call]:
    """The layer through aten, and straight through convtune with the present settings."""
    fields = dict(field.split("=") for field in line.split()[1:])
    image = [int(size) for size in fields["in"].split("x")]

    def each_axis(key: str, default: str) -> list[int]:
        values = [int(value) for value in fields.get(key, default).split("x")]
        return values * (len(image) // len(values))

    def tensor(*shape: int) -> Tensor:
        elements = math.prod(shape)  # drawing them anew would take longer than the timing
        made = noise(elements.bit_length())[:elements].view(shape)
        made = made.to(DTYPES[fields["dtype"]], copy=True)
        is_last = fields["layout"] == "nhwc"
        return made.movedim(1, -1).contiguous().movedim(-1, 1) if is_last else made

    n, c, k, groups = (int(fields.get(key, 1)) for key in ("n", "c", "k", "groups"))
    x, w = tensor(n, c, *image), tensor(k, c // groups, *each_axis("filter", ""))
    window = each_axis("stride", "1"), each_axis("pad", "0"), each_axis("dilation", "1")
    geometry = _convolution.Geometry(*window, False, [0] * len(image), groups)
    axes = zip(image, w.shape[2:], *window, strict=True)
    dy = tensor(n, k, *((i + 2 * p - d * (f - 1) - 1) // s + 1 for i, f, s, p, d in axes))
    forward = _convolution.describe_forward(x, w, None, geometry)
    backward = _convolution.describe_backward(dy, x, w, geometry)
    if isinstance(forward, _launch.Refusal) or isinstance(backward, _launch.Refusal):
        raise SystemExit(f"{line}: convtune leaves it to PyTorch")
    launches = {
        "fwd": (forward, x, w),
        "dgrad": (backward.input, dy, w),
        "wgrad": (backward.weight, x, dy),
    }
    direct = functools.partial(_launch.run_ours, *launches[fields["pass"]])
    if fields["pass"] == "fwd":
        return functools.partial(torch.convolution, x, w, None, *geometry), direct
    wanted = [fields["pass"] == "dgrad", fields["pass"] == "wgrad", False]
    operator = torch.ops.aten.convolution_backward.default
    return functools.partial(operator, dy, x, w, None, *geometry, wanted), direct


def best_seconds(call: Call, seconds: float) -> float:
    best, end = math.inf, time.perf_counter() + seconds
    while best == math.inf or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        best = min(best, time.perf_counter() - start)
    return best


def grow_heap(call: Call) -> None:
    """Calls until it twice needs no fresh pages. Aligned blocks are not reused at once."""
    faults: list[int] = []
    while len(faults) < 24 and (len(faults) < 3 or faults[-1] - faults[-3] > 8):
        call()
        faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)


def needs_more(ratios: list[float], start: float) -> bool:
    """A layer that lives in the shared cache needs a hundred rounds, and others a dozen."""
    if len(ratios) < 12:
        return True
    low, median, high = statistics.quantiles(ratios)
    uncertainty = (high - low) / median / math.sqrt(len(ratios))  # about the median's
    return uncertainty > 0.01 and time.perf_counter() - start < 2


def compare(line: str, arguments: argparse.Namespace) -> float:
    convtune.reset()
    only = arguments.only or ("cpu.*" if arguments.kernels else None)
    enable = functools.partial(convtune.torch.enable, mode=arguments.mode, only=only)
    with enable():
        through_aten, direct = calls_of(line)
    sides = [
        (contextlib.nullcontext, through_aten),
        (contextlib.nullcontext, direct) if arguments.kernels else (enable, through_aten),
    ]
    for side, (context, call) in enumerate(sides):
        with context():
            best_seconds(call, side * arguments.settle)
            if not arguments.plain_malloc:
                grow_heap(call)
    times: list[list[float]] = [[], []]
    ratios: list[float] = []
    start = time.perf_counter()
    while len(ratios) < arguments.rounds if arguments.rounds else needs_more(ratios, start):
        for side, (context, call) in enumerate(sides):
            with context():
                best_seconds(call, arguments.seconds)  # a switch leaves the caches cold
                times[side].append(best_seconds(call, arguments.seconds))
        ratios.append(times[0][-1] / times[1][-1])
    stock, ours, speed = (statistics.median(each) for each in (*times, ratios))
    algorithm = convtune.rows()[0].algorithm
    print(
        f"{speed:7.2f}x {1e3 * stock:9.3f} {1e3 * ours:9.3f}  {algorithm:28} {line}",
        flush=True,
    )
    return speed


def keep_freed_memory() -> None:
    """Otherwise malloc's thresholds decide by chance which side faults in fresh pages."""
    # The scraps that glibc caches around an aligned block keep it from being used again.
    no_scraps, tunables = "glibc.malloc.tcache_count=0", os.environ.get("GLIBC_TUNABLES", "")
    if no_scraps not in tunables:
        os.environ["GLIBC_TUNABLES"] = f"{tunables}:{no_scraps}".lstrip(":")
        os.execv(sys.executable, sys.orig_argv)
    most_mapped_blocks, trim_threshold = -4, -1  # glibc's M_MMAP_MAX and M_TRIM_THRESHOLD
    ctypes.CDLL(None).mallopt(most_mapped_blocks, 0)
    ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", help="files, built-in names or problem lines")
    parser.add_argument("--mode")
    parser.add_argument("--only")
    parser.add_argument("--kernels", action="store_true", help="compare at equal call overhead")
    parser.add_argument("--seconds", type=float, default=0.004, help="for a side in each round")
    parser.add_argument("--settle", type=float, default=0, help="seconds of calls before timing")
    parser.add_argument("--rounds", type=int, help="by default, until sure to 1%% or for 2 s")
    parser.add_argument("--plain-malloc", action="store_true", help="leave malloc as it is")
    arguments = parser.parse_args()
    if not arguments.plain_malloc:
        keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("CONVTUNE_CACHE_DIR", folder)
        print(f"{'speed':>8} {'stock ms':>9} {'ms':>9}  {'algorithm':28} problem")
        ratios = [compare(line, arguments) for line in lines_of(arguments.workloads)]
    print(
        f"geometric mean {statistics.geometric_mean(ratios):.2f}x, lowest {min(ratios):.2f}x, "
        f"{sum(ratio < 1 for ratio in ratios)} of {len(ratios)} below 1x"
    )


if __name__ == "__main__":
    main()
