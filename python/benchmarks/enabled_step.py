"""Times whole training steps of torchvision's models, by turns with and without convtune.

"ours" is our own kernels alone, tuned. "default" is a plain enable() on a warm cache, where a
vendor's kernel or PyTorch's own may win a layer. The name `tiny` is a model of one convolution, and
`overhead` times a cached call of a tiny convolution beside an empty override instead.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import time
import timeit
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

import convtune
import convtune.torch

FORMATS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}

Step = Callable[[], torch.Tensor]
Settings = dict[str, Any]  # the arguments of enable()


def make_model(name: str) -> tuple[nn.Module, int]:
    """The model, and the size of its images."""
    if name == "tiny":
        layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 6 * 6, 1000)
        return nn.Sequential(*layers), 8
    import torchvision

    return torchvision.models.get_model(name), 224


def make_step(name: str, layout: str, options: argparse.Namespace) -> Step:
    torch.manual_seed(0)
    place: dict[str, Any] = {"device": options.device, "memory_format": FORMATS[layout]}
    model, size = make_model(name)
    model.to(**place)
    images = torch.randn(options.batch, 3, size, size).to(**place)
    labels = torch.randint(1000, (options.batch,), device=options.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        with torch.autocast(options.device, torch.bfloat16, enabled=options.autocast):
            loss = functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        if options.device == "cuda":
            torch.cuda.synchronize()
        return loss

    return step


def seconds_of(step: Step, settings: Settings | None) -> float:
    """Stock PyTorch's, if there are no settings."""
    with contextlib.nullcontext() if settings is None else convtune.torch.enable(**settings):
        start = time.perf_counter()
        loss = step()
        seconds = time.perf_counter() - start
    if not loss.isfinite():
        raise SystemExit(f"the loss is {loss.item()} in a step with the settings {settings}")
    return seconds


def pretune(step: Step, device: str) -> None:
    """Only the command tries experimental algorithms. A program takes them from the cache."""
    convtune.reset()
    seconds_of(step, {"mode": "estimate", "only": f"{device}.*"})
    lines = "".join(f"{row.problem}\n" for row in convtune.rows())
    command = [sys.executable, "-m", "convtune", "tune", f"--device={device}", "-"]
    command += [f"--threads={torch.get_num_threads()}", f"--only={device}.*,!{device}.safe"]
    if device == "cuda":
        torch.cuda.empty_cache()
    subprocess.run(command, input=lines, text=True, stdout=sys.stderr, check=True)


def describe_step(step: Step, settings: Settings, options: argparse.Namespace) -> dict[str, Any]:
    """What runs in one step of a new process."""
    convtune.reset()
    seconds_of(step, settings)
    calls: Counter[str] = Counter()
    for row in convtune.rows():
        parts = row.algorithm.partition("@")[0].split(".")
        calls[".".join(parts[: 2 if parts[0] == options.device else 1])] += row.calls
    untuned = sum(row.calls for row in convtune.rows() if row.source not in ("measured", "cached"))
    if options.report:
        print(convtune.report(), file=sys.stderr if options.json else sys.stdout)
    delegated = convtune.stats()["delegated"]
    return {"calls": dict(calls.most_common()), "untuned": untuned, "delegated": delegated}


def time_by_turns(
    step: Step, sides: dict[str, Settings | None], options: argparse.Namespace
) -> dict[str, list[float]]:
    for settings in sides.values():  # the heap grows for a few steps, and fresh pages are slow
        seconds_of(step, settings)
    times: dict[str, list[float]] = {name: [] for name in sides}
    order, end = list(sides), time.perf_counter() + options.seconds
    while len(times[order[0]]) < options.rounds or time.perf_counter() < end:
        for name in order:
            times[name].append(seconds_of(step, sides[name]))
        order.append(order.pop(0))
    return times


def compare(step: Step, options: argparse.Namespace) -> dict[str, Any]:
    """Each contender's `ratio` is the median over rounds of the stock time over its own."""
    contenders: dict[str, Settings] = {
        "ours": {"mode": "measure", "only": f"{options.device}.*"},
        "default": {},
    }
    result: dict[str, Any] = {
        name: describe_step(step, settings, options) for name, settings in contenders.items()
    }
    times = time_by_turns(step, {"stock": None, **contenders}, options)
    for name in contenders:
        ratios = [stock / own for stock, own in zip(times["stock"], times[name], strict=True)]
        result[name] |= {
            "seconds": statistics.median(times[name]),
            "ratio": statistics.median(ratios),
        }
        result[name] |= {"lowest": min(ratios), "highest": max(ratios)}
    return result | {"stock_seconds": statistics.median(times["stock"]), "rounds": len(ratios)}


def format_row(row: dict[str, Any]) -> str:
    lines = [f"stock {row['stock_seconds'] * 1e3:.1f} ms, {row['rounds']} rounds"]
    for name in ("ours", "default"):
        side = row[name]
        lines.append(
            f"  {name:8}{side['seconds'] * 1e3:.1f} ms, {side['ratio']:.2f}x ({side['lowest']:.2f} "
            f"to {side['highest']:.2f}); {side['untuned']} calls untuned, {side['delegated']} "
            "delegated"
        )
    return "\n".join(lines)


def benchmark(name: str, layout: str, options: argparse.Namespace) -> bool:
    """Prints a row, and returns whether the default is fast enough."""
    step, threads = make_step(name, layout, options), torch.get_num_threads()
    title = f"{name} {layout}, threads={threads}"
    if options.pretune:
        pretune(step, options.device)
    convtune.reset()
    first = seconds_of(step, {"mode": "measure"})
    tuning = f"{title}: measured {convtune.stats()['measured']} in {first:.1f} s"
    print(tuning, file=sys.stdout if options.tune_only else sys.stderr, flush=True)
    if options.tune_only:
        return True
    row = {"model": name, "layout": layout, "device": options.device, "threads": threads}
    row |= {"cudnn": torch.backends.cudnn.version() if options.device == "cuda" else None}
    result = row | compare(step, options)
    print(json.dumps(result) if options.json else f"{title}: {format_row(result)}", flush=True)
    return bool(result["default"]["ratio"] >= options.at_least)


def overhead(device: str) -> None:
    """The empty override returns a tensor made in advance; ours also allocates and convolves."""
    x, w = torch.randn(1, 1, 4, 4, device=device), torch.randn(1, 1, 1, 1, device=device)

    def microseconds() -> float:
        return min(timeit.repeat(lambda: functional.conv2d(x, w), number=1000, repeat=3)) * 1e3

    empty, ours = [], []
    for _ in range(10):
        library = torch.library.Library("aten", "IMPL")
        library.impl("convolution", lambda x, *rest: x, device.upper())
        empty.append(microseconds())
        del library
        with convtune.torch.enable(mode="measure", only=f"{device}.*"):
            ours.append(microseconds())
    print(f"overhead: empty override {min(empty):.1f} us, convtune {min(ours):.1f} us")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("models", nargs="+", help="such as resnet18, or overhead")
    add("--layout", choices=FORMATS, help="default: both")
    add("--batch", type=positive, default=8)
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--threads", type=positive, nargs="+", help="a row for each; default: PyTorch's")
    add("--autocast", action="store_true", help="in bf16; without it, a GPU uses TF32")
    add("--seconds", type=float, default=8, help="of timing, for each row")
    add("--rounds", type=positive, default=5, help="the fewest, for each row")
    add("--pretune", action="store_true", help="run `convtune tune` first, which tries more")
    add("--tune-only", action="store_true", help="fill the cache and stop")
    add("--report", action="store_true", help="also print each problem")
    add("--json", action="store_true", help="print each model's row as a line of JSON")
    add("--at-least", type=float, default=0, help="fail if the default is below this ratio")
    options = parser.parse_args()

    torch.backends.cudnn.benchmark = True
    print(f"PyTorch {torch.__version__}, batch {options.batch}", file=sys.stderr)
    fast_enough = []
    for threads in options.threads or [torch.get_num_threads()]:
        torch.set_num_threads(threads)
        for name in options.models:
            if name == "overhead":
                overhead(options.device)
            else:
                layouts = [options.layout] if options.layout else FORMATS
                fast_enough += [benchmark(name, layout, options) for layout in layouts]
    return int(not all(fast_enough))


if __name__ == "__main__":
    raise SystemExit(main())
