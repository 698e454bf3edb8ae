"""What `convtune.torch.compare` found, as text, in a notebook and as a page."""

import dataclasses
import os
from pathlib import Path
from typing import NamedTuple

from ._tables import Table, escaped, for_notebook, printable

_CHARTED_LAYERS = 15  # as in the report of `convtune tune`


class Layer(NamedTuple):
    """One module's convolutions and products in a step, over all its calls and passes."""

    name: str
    calls: int
    stock_seconds: float
    seconds: float
    difference: float
    algorithm: str


def _times(stock: float, ours: float) -> tuple[str, str, str]:
    return f"{stock * 1e3:.3f}", f"{ours * 1e3:.3f}", f"{stock / ours:.2f}x"


def _shown(difference: float | None) -> str:
    return "-" if difference is None else f"{difference:.1e}" if difference else "0"


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """A difference is the norm of ours - stock over that of stock."""

    title: str
    conditions: str
    layers: list[Layer]
    stock_seconds: float
    seconds: float
    speedup_range: tuple[float, float]
    """The lowest and highest of the rounds."""
    output_difference: float | None
    gradient_difference: float | None

    @property
    def speedup(self) -> float:
        """Of the whole step."""
        return self.stock_seconds / self.seconds

    def _table(self) -> Table:
        rows = [
            (name, str(calls), *_times(stock, ours), _shown(difference), algorithm)
            for name, calls, stock, ours, difference, algorithm in self.layers
        ]
        if self.layers:
            _, calls, stock, ours, differences, _ = zip(*self.layers, strict=True)
            totals = *_times(sum(stock), sum(ours)), _shown(max(differences))
            rows.append(("these layers", str(sum(calls)), *totals, ""))
        step = *_times(self.stock_seconds, self.seconds), _shown(self.output_difference)
        rows.append(("whole step", "", *step, ""))
        heading = "layer", "calls", "stock ms", "convtune ms", "speedup", "difference", "algorithm"
        return Table(heading, "<>>>>><", rows)

    def _notes(self) -> list[str]:
        low, high = self.speedup_range
        notes = [f"The step's speedup was {low:.2f}x to {high:.2f}x in single rounds."]
        if self.gradient_difference is not None:
            notes[0] += f" Its gradients differ by {_shown(self.gradient_difference)}."
        notes.append("A difference is |ours - stock| / |stock|, for a layer on the same operands.")
        if not self.layers:
            notes.append("The step has no layer that convtune takes. matmul=True adds linear ones.")
        return notes

    def __repr__(self) -> str:
        head = printable(self.title), printable(self.conditions)
        return "\n".join((*head, "", self._table().text(), "", *self._notes()))

    def _html_table(self) -> str:
        return f"{self._table().html()}<p>{'<br>'.join(map(escaped, self._notes()))}</p>\n"

    def _repr_html_(self) -> str:
        head = f"<p><b>{escaped(self.title)}</b><br>{escaped(self.conditions)}</p>"
        return for_notebook(head + self._html_table())

    def _html_chart(self) -> str:
        slowest = sorted(self.layers, key=lambda layer: -layer.stock_seconds)[:_CHARTED_LAYERS]
        longest = max(max(layer.stock_seconds, layer.seconds) for layer in slowest)
        rows = "".join(
            f"<tr><td><code>{escaped(name)}</code></td>"
            + "".join(f'<td class="n">{cell}</td>' for cell in _times(stock, ours))
            + f'<td class="bar"><i style="width:{stock / longest:.1%}"></i>'
            f'<i class="fwd" style="width:{ours / longest:.1%}"></i></td></tr>\n'
            for name, _, stock, ours, *_ in slowest
        )
        return (
            "<section><h2>Where the time goes</h2>\n"
            "<p>The slowest layers, with stock's time in grey and convtune's in blue.</p>\n"
            '<table><tr><th>layer</th><th class="n">stock ms</th><th class="n">convtune ms</th>'
            f'<th class="n">speedup</th><th></th></tr>\n{rows}</table></section>\n'
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one HTML page that has no script and loads nothing."""
        style = Path(__file__).with_name("report.css").read_text(encoding="utf-8")
        title = escaped(f"convtune: {self.title}")
        stock, ours, speedup = _times(self.stock_seconds, self.seconds)
        figures = {
            "as fast as stock": speedup,
            "a step with stock": f"{stock} ms",
            "a step with convtune": f"{ours} ms",
            "difference in the outputs": _shown(self.output_difference),
        }
        boxes = "".join(f"<div><b>{value}</b>{label}</div>" for label, value in figures.items())
        page = (
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
            '<meta name="viewport" content="width=device-width,initial-scale=1">\n'
            '<meta http-equiv="Content-Security-Policy" '
            "content=\"default-src 'none';style-src 'unsafe-inline'\">\n"
            f"<title>{title}</title>\n<style>\n{style}</style></head>\n"
            f"<body><h1>{title}</h1>\n<p>{escaped(self.conditions)}.</p>\n"
            f'<div class="figures">{boxes}</div>\n{self._html_chart() if self.layers else ""}'
            f"<section><h2>All layers</h2>\n{self._html_table()}</section></body></html>\n"
        )
        Path(path).write_text(page, encoding="utf-8")
