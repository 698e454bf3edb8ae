"""Turns convtune's JSON rows into the lines of gpu-check's report."""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

Row = dict[str, Any]
OUT_OF_TIME = (124, 137)


def read_rows(path: Path) -> list[Row]:
    """A process that was stopped may leave half a line."""
    return [json.loads(line) for line in path.read_text().splitlines() if line.endswith("}")]


def print_families() -> bool:
    names = [json.loads(line)["algorithm"].split(".") for line in sys.stdin]
    families = sorted({".".join(name[: 2 if name[0] == "cuda" else 1]) + "*" for name in names})
    print(*families, sep="\n")
    return bool(families)


def report_check(status_file: Path) -> bool:
    status = int(status_file.read_text())
    rows = read_rows(status_file.with_suffix(".jsonl"))
    said = status_file.with_suffix(".err").read_text()
    if not rows and "nothing was checked" in said:
        print(f"{status_file.stem}: NOT CHECKED, as it applies to none of the problems here")
        return True
    wrong = [row for row in rows if not row["ok"]]
    worst = max((row["error"] for row in rows if row["ok"]), default=0)
    variants = len({row["algorithm"] for row in rows})
    print(
        f"{status_file.stem}: {len(rows)} checks of {variants} variants, {len(wrong)} wrong; "
        f"the worst of the others has {worst:.2f} of the error allowed"
    )
    if status in OUT_OF_TIME:
        print(f"  out of time, or hung, after {rows[-1] if rows else 'no check'}")
        # Building a vendor's plans is slow, and how slow is not ours to judge.
        if status_file.stem in ("cudnn", "cublas"):
            return not wrong
    if status != 0:
        print(f"  exit status {status}", *said.splitlines()[-25:], sep="\n  ")
    return status == 0 and bool(rows) and not wrong


def report_checks(status_files: list[str]) -> bool:
    results = [report_check(Path(name)) for name in status_files]
    return all(results) and any(read_rows(Path(n).with_suffix(".jsonl")) for n in status_files)


def fastest(candidates: list[Row], ours: bool) -> "Row | None":
    timed = [c for c in candidates if c["seconds"] and c["algorithm"].startswith("cuda.") == ours]
    return min(timed, key=lambda candidate: float(candidate["seconds"]), default=None)


def report_speed(workload: str) -> bool:
    rows = read_rows(Path(f"{workload}.rows"))
    candidates = defaultdict(list)
    for candidate in read_rows(Path(f"{workload}.jsonl")):
        candidates[candidate["problem"]].append(candidate)
    faulty = [c for each in candidates.values() for c in each if c["fate"] in ("wrong", "failed")]

    compared = []
    for row in rows:
        ours, theirs = (fastest(candidates[row["problem"]], side) for side in (True, False))
        if ours and theirs:
            compared.append((theirs["seconds"] / ours["seconds"], row["count"], ours, theirs))
    timed = sum(fastest(candidates[row["problem"]], True) is not None for row in rows)
    print(
        f"{workload}: ours timed on {timed} of {len(rows)} rows, a vendor's too on {len(compared)}"
    )
    if compared:
        our_total = sum(count * ours["seconds"] for _, count, ours, _ in compared)
        their_total = sum(count * theirs["seconds"] for _, count, _, theirs in compared)
        print(
            f"  count-weighted: ours {our_total * 1e3:.3f} ms, theirs {their_total * 1e3:.3f} ms, "
            f"so {their_total / our_total:.2f} times their speed. Our weakest rows:"
        )
    for ratio, _, ours, theirs in sorted(compared, key=lambda each: float(each[0]))[:5]:
        print(
            f"  {ratio:.2f}  {ours['algorithm']} against {theirs['algorithm']}: {ours['problem']}"
        )
    for each in faulty[:10]:
        print(f"  {each['algorithm']} {each['fate']} on {each['problem']}: {each['reason']}")
    return timed > 0 and not any(each["algorithm"].startswith("cuda.") for each in faulty)


def main(job: str, *arguments: str) -> bool:
    if job == "families":
        return print_families()
    return report_checks(list(arguments)) if job == "checks" else report_speed(*arguments)


if __name__ == "__main__":
    sys.exit(0 if main(*sys.argv[1:]) else 1)
