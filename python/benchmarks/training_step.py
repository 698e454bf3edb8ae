"""Times a whole training step by our best way and by stock's best way, in turns in one process.

Stock PyTorch's ways are `eager` and `inductor`, and ours are `enabled` and `convtune`, the backend
of torch.compile. Each comes in both layouts, as in `inductor-nhwc`. The model `jax` is ResNet-18 in
JAX, whose ways are `xla` and `enabled`.
"""

import argparse
import contextlib
import fnmatch
import functools
import json
import math
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from enabled_step import positive
from models import make_job

import convtune
import convtune.torch

TABLE = "mobilenet_v2", "resnet50", "unet3d", "vae"
STOCK, OURS = ("eager", "inductor", "xla"), ("enabled", "convtune")
# The heap grows for a few steps, and fresh pages are slow.
WARM_STEPS = 2


class Way(NamedTuple):
    step: Callable[[], float]  # returns the loss
    held_bytes: Callable[[], int] | None = None


def torch_way(model_name: str, way: str, options: argparse.Namespace) -> Way:
    kind, layout = way.split("-")
    model, inputs, loss_of = make_job(model_name, options.batch, options.device)
    if layout == "nhwc":
        order = torch.channels_last if inputs.dim() == 4 else torch.channels_last_3d
        place: dict[str, Any] = {"memory_format": order}
        model, inputs = model.to(**place), inputs.to(**place)
    run: Callable[..., Any] = model
    if kind in ("inductor", "convtune"):
        fusing: Any = {"convtune.fuse": True} if options.fuse and kind == "convtune" else None
        run = torch.compile(model, backend=kind, dynamic=False, options=fusing)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def step() -> float:
        with convtune.torch.enable() if kind == "enabled" else contextlib.nullcontext():
            optimizer.zero_grad()
            with torch.autocast(options.device, torch.bfloat16, enabled=options.autocast):
                loss = loss_of(run(inputs))
            loss.backward()
            optimizer.step()
        return loss.item()  # which waits for a GPU

    def held_bytes() -> int:
        """What autograd keeps for the backward pass, beyond the model and its inputs."""
        sizes = {}

        def note(tensor: torch.Tensor) -> torch.Tensor:
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            step()
        for tensor in (inputs, *model.parameters(), *model.buffers()):
            sizes.pop(tensor.untyped_storage().data_ptr(), None)
        return sum(sizes.values())

    return Way(step, held_bytes)


def jax_way(way: str, options: argparse.Namespace) -> Way:
    from jax_step import compile_step

    with convtune.jax.enable() if way == "enabled" else contextlib.nullcontext():
        return Way(compile_step(options.batch or 8))


def make_ways(name: str, options: argparse.Namespace) -> dict[str, Way]:
    if name == "jax":
        return {way: jax_way(way, options) for way in ("xla", "enabled")}
    names = [f"{kind}-{each}" for kind in (*STOCK[:2], *OURS) for each in ("nchw", "nhwc")]
    chosen = [way for way in names if any(fnmatch.fnmatch(way, glob) for glob in options.ways)]
    has_both = all(any(way.startswith(side) for way in chosen) for side in (STOCK, OURS))
    if not chosen or not (has_both or options.compile_only):
        raise SystemExit(f"--ways must select one of stock's and one of ours: {', '.join(names)}")
    torch.compiler.reset()
    return {way: torch_way(name, way, options) for way in chosen}


def plan_in_mode(mode: str) -> None:
    os.environ["CONVTUNE_MODE"] = mode
    convtune.reset()


def timed(name: str, way: Way) -> tuple[float, int]:
    """One step's seconds and page faults."""
    faults, start = resource.getrusage(resource.RUSAGE_SELF).ru_minflt, time.perf_counter()
    loss = way.step()
    seconds = time.perf_counter() - start
    if not math.isfinite(loss):
        raise SystemExit(f"the loss is {loss} in a step of {name}")
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults


def time_by_turns(ways: dict[str, Way], options: argparse.Namespace) -> dict[str, Any]:
    for name in list(ways) * WARM_STEPS:
        timed(name, ways[name])
    steps: dict[str, list[tuple[float, int]]] = {name: [] for name in ways}
    order, end = list(ways), time.perf_counter() + options.seconds
    while len(steps[order[0]]) < options.rounds or time.perf_counter() < end:
        for name in order:
            steps[name].append(timed(name, ways[name]))
        order.append(order.pop(0))
    return steps


def summarize(steps: dict[str, Any], held: dict[str, int]) -> dict[str, Any]:
    """`ratio` is the median over rounds of stock's best way's time over that of our best way."""
    ways = {
        name: {
            "seconds": statistics.median(seconds for seconds, _ in each),
            "page_faults": statistics.median(faults for _, faults in each),
            "held_bytes": held.get(name),
        }
        for name, each in steps.items()
    }

    def best(kinds: tuple[str, ...]) -> str | None:
        names = [name for name in ways if name.startswith(kinds)]
        return min(names, key=lambda name: ways[name]["seconds"], default=None)

    stock, ours, inductor = str(best(STOCK)), str(best(OURS)), best(("inductor",))
    ratios = [theirs[0] / own[0] for theirs, own in zip(steps[stock], steps[ours], strict=True)]
    row: dict[str, Any] = {"stock": stock, "ours": ours, "ratio": statistics.median(ratios)}
    row |= {"lowest": min(ratios), "highest": max(ratios), "rounds": len(ratios), "ways": ways}
    return row | {"held_against_inductor": inductor and held[ours] / held[inductor]}


def format_row(row: dict[str, Any]) -> str:
    lines = [
        f"{row['model']}, {row['threads']} threads: {row['ours']} is {row['ratio']:.2f}x "
        f"{row['stock']} ({row['lowest']:.2f} to {row['highest']:.2f} in {row['rounds']} rounds)"
    ]
    if row["held_against_inductor"]:
        lines[0] += f", and holds {row['held_against_inductor']:.2f} of Inductor's memory"
    for name, way in row["ways"].items():
        held = f", {way['held_bytes'] / 2**20:.0f} MiB held" if way["held_bytes"] else ""
        faults = f"{way['page_faults']:.0f} page faults"
        lines.append(f"  {name:14}{way['seconds'] * 1e3:8.1f} ms, {faults}{held}")
    return "\n".join(lines)


def benchmark(name: str, options: argparse.Namespace) -> None:
    say = functools.partial(print, file=sys.stderr, flush=True)
    plan_in_mode("estimate")
    ways = make_ways(name, options)
    held = {}
    for way, each in ways.items():
        say(f"{name}, {way}: the first step took {timed(way, each)[0]:.1f} s")
        if each.held_bytes and not options.compile_only:
            held[way] = each.held_bytes()
    if options.compile_only:
        return
    if options.pause:
        say(f"{name} is compiled; Enter starts the timing")
        sys.stdin.readline()
    plan_in_mode(options.mode)
    row = {"model": name, "device": options.device, "threads": torch.get_num_threads()}
    row |= summarize(time_by_turns(ways, options), held)
    if options.report:
        say(convtune.report())
    say(f"{name}: tuning took {convtune.stats()['tuning_seconds']:.1f} s")
    print(json.dumps(row) if options.json else format_row(row), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", help=f"torchvision's, timm:NAME or jax; default: {' '.join(TABLE)}")
    add("--ways", type=lambda text: text.split(","), default=["*"], help="globs with commas")
    add("--batch", type=positive, help="default: 2 for unet3d and vae, and else 8")
    add("--device", choices=("cpu", "cuda"), default="cpu", help="PyTorch's")
    add("--threads", type=positive, default=torch.get_num_threads(), help="PyTorch's")
    add("--autocast", action="store_true", help="in bf16; without it, a GPU uses TF32")
    add("--fuse", action="store_true", help="also where the backend would not, as on a GPU")
    add("--mode", choices=("measure", "cached", "estimate"), default="measure", help="the tuner's")
    add("--seconds", type=float, default=8, help="of timing, for each model")
    add("--rounds", type=positive, default=5, help="the fewest, for each model")
    add("--compile-only", action="store_true", help="fill Inductor's cache and stop")
    add("--pause", action="store_true", help="wait for Enter between compiling and timing")
    add("--report", action="store_true", help="also print each problem")
    add("--json", action="store_true", help="print each model's row as a line of JSON")
    options = parser.parse_args()

    torch.backends.cudnn.benchmark = True
    torch.set_num_threads(options.threads)
    print(f"PyTorch {torch.__version__}", file=sys.stderr)
    for name in options.models or TABLE:
        benchmark(name, options)


if __name__ == "__main__":
    main()
