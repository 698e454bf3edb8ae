"""The stages that time single layers: our best kernel beside the best of cuDNN and cuBLASLt."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from .context import HERE, Context
from .jobs import Job, Row
from .problems import TIMED, family_of, is_ours, list_rows, timed_formats
from .report import Outcome, shorten, table

BATCH = 128
REHEARSED_LAYER = "conv n=2 c=16 in=5x4 k=16 filter=3x3 pad=1 count=2"
REHEARSED_FUSION = "conv n=2 c=16 in=5x4 k=16 filter=3x3 pad=1 pass=fwd stats=channel"
WORKSPACE = "8G"  # so that no vendor's engine is held back
TUNED = "!cuda.safe"  # it never leads, and timing it would take most of the stage
CANDIDATE_SECONDS = 30  # no layer takes a second, but a first run may load a vendor's library
CORES_A_PROCESS = 2
SHOWN = 3


class Comparison(NamedTuple):
    row: Row
    ours: Row
    theirs: Row

    @property
    def ratio(self) -> float:
        return float(self.theirs["seconds"] / self.ours["seconds"])


def explain_job(context: Context, name: str, only: str, *arguments: object) -> Job:
    hang_limit = context.options.hang_limit or CANDIDATE_SECONDS
    command = [context.convtune, "explain", "--json", "--device=cuda", f"--only={only}"]
    command += [f"--workspace={WORKSPACE}", f"--hang-limit={hang_limit:g}"]
    # It is silent while it waits for its turn, and it ends a hung candidate by itself.
    return context.gpu_job(name, *command, *arguments, patience=math.inf)


def note_faulty_candidates(outcome: Outcome, candidates: Sequence[Row]) -> None:
    """A vendor's engine that fails is what convtune is there for. One of ours is a fault."""
    faulty = [each for each in candidates if each["fate"] in ("wrong", "failed")]
    for ours, tell in ((True, outcome.fault), (False, outcome.note)):
        side = [each for each in faulty if is_ours(each["algorithm"]) == ours]
        for each in side[:SHOWN]:
            tell(f"{each['algorithm']} {each['fate']} on {each['problem']}: {each['reason']}")
        if len(side) > SHOWN:
            tell(f"so did {shorten(sorted({each['algorithm'] for each in side[SHOWN:]}))}")


def _time(context: Context, listed: dict[str, list[Row]], only: str) -> dict[str, list[Row]]:
    """Each problem's timed candidates, fastest first."""
    # Much of the time goes into building cuDNN's plans, on the host. Processes do that side by
    # side, while the claims in their shared cache let only one of them time at once.
    shards = max(1, context.cores // CORES_A_PROCESS // max(1, len(listed)))
    jobs = []
    for name, rows in listed.items():
        for shard in range(min(shards, len(rows))):
            lines = (row["problem"] for row in rows[shard::shards])
            workload = context.write_lines(f"{name}.{shard}.txt", lines)
            jobs.append(explain_job(context, f"{name}.{shard}", only, workload))
    context.run(*jobs, at_once=max(1, len(jobs)))
    context.outcome.require(*jobs)

    candidates = [row for job in jobs for row in job.rows()]
    note_faulty_candidates(context.outcome, candidates)
    # Where time or memory ran out, the best of either side may be among those left out.
    unfinished = {each["problem"] for each in candidates if each["fate"] == "not timed"}
    timed = defaultdict(list)
    for each in candidates:
        if each["seconds"] and each["problem"] not in unfinished:
            timed[each["problem"]].append(each)
    for found in timed.values():
        found.sort(key=lambda each: each["seconds"])
    return timed


def _best(candidates: list[Row], ours: bool) -> Row | None:
    return next((each for each in candidates if is_ours(each["algorithm"]) == ours), None)


def _compare(
    outcome: Outcome, name: str, rows: list[Row], timed: dict[str, list[Row]]
) -> list[Comparison]:
    compared, lacking = [], defaultdict(list)
    for row in rows:
        ours, theirs = (_best(timed[row["problem"]], side) for side in (True, False))
        if ours and theirs:
            compared.append(Comparison(row, ours, theirs))
        else:
            side = "no vendor's" if ours else "none of our" if theirs else "not all"
            lacking[side].append(row["problem"])
    for side, problems in lacking.items():
        count = f"{len(problems)} of {len(rows)} rows"
        outcome.gap(f"{name}: {side} candidates were timed on {count}, such as {problems[0]}")
    return compared


def _microseconds(candidate: Row) -> str:
    return f"{candidate['seconds'] * 1e6:.1f}"


def _totals(name: str, title: str, compared: list[Comparison]) -> tuple[object, ...]:
    times = [(each.row["count"], each.ours["seconds"], each.theirs["seconds"]) for each in compared]
    ours = sum(count * ours for count, ours, _ in times)
    theirs = sum(count * theirs for count, _, theirs in times)
    best = sum(count * min(both) for count, *both in times)
    milliseconds = f"{ours * 1e3:.3f}", f"{theirs * 1e3:.3f}"
    return name, title, len(compared), *milliseconds, f"{theirs / ours:.2f}", f"{theirs / best:.2f}"


def _row_table(compared: Sequence[Comparison]) -> str:
    heading = "ratio", "ours us", "vendor us", "ours", "vendor", "problem"
    rows = [
        (f"{each.ratio:.2f}", _microseconds(each.ours), _microseconds(each.theirs))
        + (each.ours["algorithm"], each.theirs["algorithm"], each.row["problem"])
        for each in compared
    ]
    return table(heading, rows)


def _summarize(outcome: Outcome, by_format: dict[str, list[Comparison]]) -> None:
    totals = []
    for name, compared in by_format.items():
        by_pass = defaultdict(list)
        for each in compared:
            by_pass[each.row["pass"]].append(each)
        for title, part in (*by_pass.items(), ("all", compared)):
            totals += [_totals(name, title, part)] if part else []
    heading = "format", "pass", "rows", "ours ms", "vendor ms", "ratio", "ratio of the better"
    outcome.note("Totals are weighted by count. A ratio is the vendor's time over ours.")
    outcome.note(table(heading, totals))
    for name, compared in by_format.items():
        leaders = Counter(family_of(each.ours["algorithm"]) for each in compared).most_common()
        shares = ", ".join(f"{family} on {rows}" for family, rows in leaders)
        wins = sum(each.ratio > 1 for each in compared)
        outcome.note(f"{name}: we lead on {wins} of {len(compared)} rows. Our best is {shares}.")
        outcome.details.append(f"{name}\n{_row_table(compared)}")
    everything = [each for compared in by_format.values() for each in compared]
    weakest = sorted(everything, key=lambda each: each.ratio)[:SHOWN]
    outcome.note(f"Our weakest rows:\n{_row_table(weakest)}")


def _compare_workload(context: Context, *arguments: object) -> None:
    context.require_cudnn()
    if context.emulated:
        arguments = REHEARSED_LAYER, "--pass=fwd"
    listed = list_rows(context, timed_formats(context), *arguments)
    timed = _time(context, listed, TUNED)
    compared = {name: _compare(context.outcome, name, rows, timed) for name, rows in listed.items()}
    if any(compared.values()):
        _summarize(context.outcome, {name: rows for name, rows in compared.items() if rows})


def layers(context: Context) -> None:
    """Times each layer of ResNet-50 at batch 128, beside the best vendor candidate."""
    _compare_workload(context, "resnet50", f"--batch={BATCH}")


def survey(context: Context) -> None:
    """Times depthwise, grouped, 1-D, 3-D and other layers, and GEMM, as `layers` does."""
    _compare_workload(context, HERE / "survey.txt")


def _best_fused(candidates: list[Row], fused: bool) -> Row | None:
    return next(
        (each for each in candidates if ("@unfused" not in each["algorithm"]) == fused), None
    )


def fusion(context: Context) -> None:
    """Times fused layers: the best kernel that fuses, beside the best with plain passes alone."""
    workload = REHEARSED_FUSION if context.emulated else HERE / "fused.txt"
    listed = list_rows(context, timed_formats(context, TIMED[:2]), workload)
    timed = _time(context, listed, TUNED)
    lines = []
    for name, rows in listed.items():
        for row in rows:
            fused, unfused = (_best_fused(timed[row["problem"]], side) for side in (True, False))
            if not unfused:
                context.outcome.gap(f"{name}: not all candidates were timed on {row['problem']}")
            elif not fused:
                context.outcome.note(f"{name}: no kernel that fuses was timed on {row['problem']}")
            else:
                lines.append(
                    (name, f"{unfused['seconds'] / fused['seconds']:.2f}")
                    + (_microseconds(fused), _microseconds(unfused))
                    + (fused["algorithm"], unfused["algorithm"], row["problem"])
                )
    if lines:
        heading = "format", "ratio", "fused us", "unfused us", "fused", "unfused", "problem"
        context.outcome.note("A ratio is the unfused time over the fused.")
        context.outcome.note(table(heading, lines))


def variants(context: Context) -> None:
    """Times the variants that match PATTERNS on each row, beside the best vendor candidate."""
    context.require_cudnn()
    _, patterns, *workloads = context.options.names
    if all(pattern.startswith("!") for pattern in patterns.replace(",", " ").split()):
        patterns += ",cuda.*"
    batch = [f"--batch={context.options.batch}"] if context.options.batch else []
    listed = list_rows(context, timed_formats(context, TIMED[:1]), *batch, "--", *workloads)
    timed = _time(context, listed, f"{patterns},cudnn,cublas")
    for name, rows in listed.items():
        for row, _, theirs in _compare(context.outcome, name, rows, timed):
            shown = [each for each in timed[row["problem"]] if is_ours(each["algorithm"])]
            lines = [
                (each["algorithm"], _microseconds(each))
                + (f"{row['flops'] / each['seconds'] / 1e12:.1f}",)
                + (f"{theirs['seconds'] / each['seconds']:.2f}",)
                for each in (theirs, *shown)
            ]
            heading = "candidate", "us", "TFLOP/s", "ratio"
            context.outcome.note(f"{row['problem']}\n{table(heading, lines)}\n")
