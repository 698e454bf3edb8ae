"""Tables as text and as HTML. Cells may hold users' names, which stay text in both."""

import html
from collections.abc import Sequence
from typing import NamedTuple


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def escaped(text: str) -> str:
    return html.escape(printable(text))


def for_notebook(body: str) -> str:
    """A notebook brings its own style, and would read what stands between two $ as a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


class Table(NamedTuple):
    heading: Sequence[str]
    sides: str  # < or > for each column
    rows: Sequence[Sequence[str]]

    def text(self) -> str:
        lines = [list(map(printable, cells)) for cells in (self.heading, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        columns = zip(self.sides, widths, strict=True)
        layout = "  ".join(f"{{:{side}{width}}}" for side, width in columns)
        return "\n".join(layout.format(*cells).rstrip() for cells in lines)

    def html(self) -> str:
        body = "".join(self._html_row("td", cells) for cells in self.rows)
        heading = self._html_row("th", self.heading)
        return f"<table><thead>{heading}</thead><tbody>\n{body}</tbody></table>\n"

    def _html_row(self, tag: str, cells: Sequence[str]) -> str:
        styles = {"<": "text-align:left", ">": "text-align:right;white-space:nowrap"}
        joined = "".join(
            f'<{tag} style="{styles[side]}">{escaped(cell)}</{tag}>'
            for side, cell in zip(self.sides, cells, strict=True)
        )
        return f"<tr>{joined}</tr>\n"
