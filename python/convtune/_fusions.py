"""Says in words what the keys of fused problems stand for."""

import collections
from collections.abc import Iterable


def _parts(line: str) -> set[str]:
    keys = dict(word.partition("=")[::2] for word in line.split())
    parts = {keys[key] for key in ("a_act", "b_act", "act") if key in keys}
    for side in "ab":
        if f"{side}_norm" in keys:
            parts.add("norm's gradient" if f"{side}_addend" in keys else "norm")
    if "gate_act" in keys:
        parts.add(f"{keys['gate_act']}'s gradient")
    names = {"gate_norm": "norm's sums", "stats": "statistics", "bias_grad": "bias gradient"}
    names["residual"] = "residual"
    return parts | {name for key, name in names.items() if key in keys}


def summary(problems: Iterable[tuple[str, int]]) -> str:
    """Takes each problem's line and calls. It is empty if nothing was fused."""
    counts: collections.Counter[str] = collections.Counter()
    total = fused = 0
    for line, calls in problems:
        parts = _parts(line)
        counts.update(dict.fromkeys(parts, calls))
        total, fused = total + calls, fused + calls * bool(parts)
    ranked = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
    listed = ", ".join(f"{part} in {calls}" for part, calls in ranked)
    return f"Fused into {fused} of {total} calls: {listed}." if fused else ""
