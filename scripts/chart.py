#!/usr/bin/env python3
"""Draws `convtune-bench --json` output as an SVG chart of speed-ups over a peer."""

from __future__ import annotations

import argparse
import json
import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from xml.sax.saxutils import escape

# Told apart by lightness as well as hue, so that they suit colour-blind readers.
PASSES = {
    "fwd": ("forward", "#9ecae1"),
    "dgrad": ("data gradient", "#4292c6"),
    "wgrad": ("filter gradient", "#08519c"),
}
WIDTH, LEFT, RIGHT, TOP = 820, 170, 700, 108
BAR, GAP = 11, 12
INK, FAINT = "#1f2328", "#59636e"


class InputError(Exception):
    """The input cannot be charted; the message says why."""


@dataclass
class Run:
    """What the chart needs of one or more runs on one machine."""

    machine: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    # contender -> workload -> pass -> (ratio, whether it covers every row)
    ratios: dict[str, dict[str, dict[str, tuple[float, bool]]]] = field(default_factory=dict)

    def add(self, record: dict[str, object]) -> None:
        kind, contender = record["kind"], str(record.get("contender"))
        if kind == "machine":
            machine = str(record["description"])
            if self.machine not in ("", machine):
                raise InputError("the runs are from different machines")
            self.machine = machine
        elif kind == "peer" and record["version"]:
            self.versions[contender] = " ".join(str(record["version"]).split()[:2])
        elif kind == "row" and record["status"] in ("wrong", "failed"):
            raise InputError(f"{contender} is marked {record['status']} on {record['problem']}")
        elif kind == "total" and record["ratio"] is not None:
            workloads = self.ratios.setdefault(contender, {})
            passes = workloads.setdefault(Path(str(record["workload"])).stem, {})
            complete = record["rows"] == record["all_rows"]
            passes[str(record["pass"])] = (float(str(record["ratio"])), complete)

    def peer_title(self, peer: str) -> str:
        if peer == "best peer":
            return "the faster of " + " and ".join(self.versions.values())
        return self.versions.get(peer, "cuDNN and cuBLAS" if peer == "vendor" else peer)


def read(run: Run, name: str, lines: Iterable[str]) -> None:
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                run.add(json.loads(line))
        except InputError as error:
            raise InputError(f"{name}:{number}: {error}") from None
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{name}:{number}: not a row of convtune-bench --json") from None


def text(x: float, y: float, words: str, style: str = "", colour: str = INK) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" fill="{colour}" {style}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def draw_grid(limit: float, step: float, bottom: float) -> list[str]:
    shapes = []
    for tick in sorted({1.0, *(i * step for i in range(round(limit / step) + 1))}):
        x = LEFT + (RIGHT - LEFT) * tick / limit
        shapes.append(box(x - 0.5, TOP - 6, 1, bottom - TOP, INK if tick == 1 else "#e4e8ec"))
        shapes.append(text(x, bottom + 10, f"{tick:g}x", 'text-anchor="middle"', FAINT))
    return shapes


def draw_workload(
    name: str, passes: dict[str, tuple[float, bool]], top: float, limit: float
) -> tuple[list[str], float]:
    """Returns the shapes, and where the next workload starts."""
    shapes, y = [], top
    halo = 'font-size="10" stroke="#fff" stroke-width="3" paint-order="stroke"'
    for key, (_, colour) in PASSES.items():
        if key in passes:
            ratio = passes[key][0]
            length = (RIGHT - LEFT) * ratio / limit
            shapes.append(box(LEFT, y, length, BAR - 1, colour))
            shapes.append(text(LEFT + length + 4, y + 9, f"{ratio:.2f}", halo, FAINT))
            y += BAR
    middle = (top + y) / 2 + 4
    total, complete = passes["all"]
    shapes.append(text(LEFT - 10, middle, name, 'text-anchor="end"'))
    label = f"{'' if complete else '*'}{total:.2f}x"
    shapes.append(text(WIDTH - 24, middle, label, 'text-anchor="end" font-weight="600"'))
    return shapes, y + GAP


def draw(run: Run, peer: str) -> str:
    workloads = run.ratios[peer]
    highest = max(1.0, *(ratio for passes in workloads.values() for ratio, _ in passes.values()))
    step = max(0.5, 2.0 ** math.ceil(math.log2(highest / 8)))
    limit = step * math.ceil(highest / step)
    bars: list[str] = []
    y = float(TOP)
    for name, passes in workloads.items():
        shapes, y = draw_workload(name, passes, y, limit)
        bars += shapes

    totals = [passes["all"] for passes in workloads.values()]
    mean = math.exp(sum(math.log(ratio) for ratio, _ in totals) / len(totals))
    title = f"convtune's speed against {run.peer_title(peer)}"
    notes = [
        text(24, 32, title, 'font-size="17" font-weight="600"'),
        text(24, 53, f"{run.machine}. Count-weighted time; above 1x is faster.", "", FAINT),
        text(WIDTH - 24, TOP - 20, "all passes", 'text-anchor="end"', FAINT),
        text(WIDTH - 24, y + 36, f"geometric mean {mean:.2f}x", 'text-anchor="end"'),
    ]
    if not all(complete for _, complete in totals):
        notes.append(text(24, y + 36, "* over only the rows that both can run", "", FAINT))
    for index, (label, colour) in enumerate(PASSES.values()):
        notes.append(box(LEFT + 130 * index, TOP - 30, 11, 11, colour))
        notes.append(text(LEFT + 130 * index + 16, TOP - 20, label, "", FAINT))

    height = y + 54
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height:g}" width="{WIDTH}" '
        f'font-family="Helvetica, Arial, sans-serif" font-size="13"><title>{escape(title)}</title>'
    )
    background = box(0, 0, WIDTH, height, "#fff")
    return "\n".join([opening, background, *draw_grid(limit, step, y), *bars, *notes, "</svg>\n"])


def choose_peer(run: Run, wanted: str | None) -> str:
    for peer in [wanted] if wanted else ["best peer", "onednn", "vendor", "openblas"]:
        if peer in run.ratios:
            return peer
    known = ", ".join(run.ratios) or "none"
    raise InputError(f"no totals for {wanted or 'a peer'}; the input has: {known}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", help="JSON Lines; - is standard input")
    parser.add_argument("--peer", help="the contender to compare with; default: the best peer")
    parser.add_argument("-o", "--output", type=Path, help="default: standard output")
    arguments = parser.parse_args()
    run = Run()
    try:
        for name in arguments.files:
            data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
            read(run, name, data.decode(errors="replace").splitlines())
        chart = draw(run, choose_peer(run, arguments.peer))
        if arguments.output:
            arguments.output.write_text(chart, encoding="utf-8")
        else:
            sys.stdout.write(chart)
    except (InputError, OSError) as error:
        print(f"chart.py: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
