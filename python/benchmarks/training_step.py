"""Times whole training steps of torchvision's models, by turns with and without convtune.

The name `overhead` times a cached call of a tiny convolution beside an empty override instead.
"""

import argparse
import contextlib
import statistics
import time
import timeit
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

import convtune
import convtune.torch

FORMATS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}
LEAST_ROUNDS = 5


def make_step(name: str, layout: str, options: argparse.Namespace) -> Callable[[], None]:
    import torchvision

    torch.manual_seed(0)
    place: dict[str, Any] = {"device": options.device, "memory_format": FORMATS[layout]}
    model = torchvision.models.get_model(name).to(**place)
    images = torch.randn(options.batch, 3, 224, 224).to(**place)
    labels = torch.randint(1000, (options.batch,), device=options.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(options.device, torch.bfloat16, enabled=options.autocast):
            loss = functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        if options.device == "cuda":
            torch.cuda.synchronize()

    return step


def seconds_of(step: Callable[[], None], with_convtune: bool) -> float:
    with convtune.torch.enable() if with_convtune else contextlib.nullcontext():
        start = time.perf_counter()
        step()
        return time.perf_counter() - start


def compare(name: str, layout: str, options: argparse.Namespace) -> float:
    """Prints a row, and returns the median over rounds of the stock time over ours."""
    convtune.reset()
    step = make_step(name, layout, options)
    first = seconds_of(step, True)
    if options.tune_only:
        print(f"{name} {layout}: measured {convtune.stats()['measured']} in {first:.1f} s")
        return float("inf")
    for side in (False, True):  # the heap grows for a few steps, and fresh pages are slow
        seconds_of(step, side)
    times: dict[bool, list[float]] = {False: [], True: []}
    end = time.perf_counter() + options.seconds
    while len(times[True]) < LEAST_ROUNDS or time.perf_counter() < end:
        ours_first = len(times[True]) % 2 == 0
        for side in (ours_first, not ours_first):
            times[side].append(seconds_of(step, side))
    ratios = [stock / ours for stock, ours in zip(times[False], times[True], strict=True)]
    stock, ours = (statistics.median(times[side]) * 1e3 for side in (False, True))
    untuned = sum(row.source not in ("measured", "cached") for row in convtune.rows())
    print(
        f"{name} {layout}: stock {stock:.1f} ms, convtune {ours:.1f} ms, "
        f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f} in "
        f"{len(ratios)} rounds); {untuned} problems untuned, {convtune.stats()['delegated']} "
        "calls delegated",
        flush=True,
    )
    if options.report:
        print(convtune.report())
    return statistics.median(ratios)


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
        with convtune.torch.enable():
            ours.append(microseconds())
    print(f"overhead: empty override {min(empty):.1f} us, convtune {min(ours):.1f} us")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="such as resnet18, or overhead")
    parser.add_argument("--layout", choices=FORMATS, help="default: both")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--autocast", action="store_true", help="in bf16")
    parser.add_argument("--seconds", type=float, default=8, help="of timing, for each row")
    parser.add_argument("--tune-only", action="store_true", help="fill the cache and stop")
    parser.add_argument("--report", action="store_true", help="also print each problem")
    parser.add_argument("--at-least", type=float, default=0, help="fail below this ratio")
    options = parser.parse_args()

    torch.backends.cudnn.benchmark = True
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads, batch {options.batch}")
    ratios = []
    for name in options.models:
        if name == "overhead":
            overhead(options.device)
        else:
            layouts = [options.layout] if options.layout else FORMATS
            ratios += [compare(name, layout, options) for layout in layouts]
    return int(any(ratio < options.at_least for ratio in ratios))


if __name__ == "__main__":
    raise SystemExit(main())
