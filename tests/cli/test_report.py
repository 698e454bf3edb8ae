"""The page of `tune --report`: its figures, and that input stays text."""

from __future__ import annotations

import re
from html.parser import HTMLParser

from driver import FORWARD, GEMM, CommandTest

STRUCTURE = "html head meta title style body h1 h2 p div b i section table tr th td code small"
DRAWING = "svg line text path"


class Page(HTMLParser):
    def __init__(self, html: str) -> None:
        super().__init__()
        self.tags: set[str] = set()
        self.attributes: set[str] = set()
        self.texts: list[str] = []
        self.feed(html)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data: str) -> None:
        self.texts.append(data)

    def after(self, text: str) -> str:
        return self.texts[self.texts.index(text) + 1]

    def before(self, text: str) -> str:
        return self.texts[self.texts.index(text) - 1]


def seconds_in(text: str) -> float:
    value, unit = text.split()
    return float(value) * {"us": 1e-6, "ms": 1e-3, "s": 1}[unit]


class Report(CommandTest):
    def report(self, *arguments: str) -> str:
        self.call("tune", *arguments, "--report", "page.html")
        return (self.folder / "page.html").read_text(encoding="utf-8")

    def assert_near(self, shown: float, exact: float) -> None:
        self.assertAlmostEqual(shown / exact, 1, delta=0.01)

    def test_figures_follow_from_the_timings(self) -> None:
        self.plant("roomy slow-safe")
        html = self.report(GEMM + " count=5", FORWARD)
        times = {
            (row["problem"][:4], row["algorithm"]): row["seconds"]
            for row in self.rows("explain", GEMM, FORWARD)
        }
        tuned = 5 * times["gemm", "cpu.planted.roomy"] + times["conv", "cpu.safe"]
        safe = 5 * times["gemm", "cpu.safe"] + times["conv", "cpu.safe"]
        page = Page(html)
        self.assert_near(seconds_in(page.before("in all, weighted by count")), tuned)
        self.assert_near(float(page.before("as fast as the known-good")[:-1]), safe / tuned)
        self.assertIn("path", page.tags)
        budgets = Page(html[html.index('<table id="budgets">') :])
        for budget, seconds in [("0", safe), ("64 KiB", safe), ("256 KiB", tuned)]:
            self.assert_near(seconds_in(budgets.after(budget)), seconds)

    def test_input_stays_text_and_nothing_is_loaded(self) -> None:
        self.plant("")
        name = '<img src=x onerror="alert(1)">&amp;'
        html = self.report(self.write(name + "\udcff", GEMM + " # <script>alert(2)</script>"))
        page = Page(html)
        self.assertEqual(page.texts.count(f"convtune: {name}\ufffd"), 2)
        self.assertLessEqual(page.tags, {*STRUCTURE.split(), *DRAWING.split()})
        self.assertFalse(page.attributes & {"src", "href", "onerror"})
        self.assertNotRegex(html, r"url\(|@import")

    def test_a_page_without_timings_says_so(self) -> None:
        for arguments in [(GEMM, "--mode=estimate"), ("-",)]:
            html = self.report(*arguments)
            self.assertIn("No row has the timings", html)
            self.assertIsNone(re.search(r"\b(nan|inf)\b", html))

    def test_a_bad_path_is_refused_before_tuning(self) -> None:
        self.assert_refused("No such file", "tune", GEMM, "--report", "no/such.html")
        self.assert_refused("left alone", "tune", "--report", self.write("job.txt", GEMM), GEMM)
        self.assertEqual((self.folder / "job.txt").read_text(), GEMM)
        self.assertEqual(self.rows("cache", "list"), [])

    def test_a_full_disk_is_a_failure(self) -> None:
        _, errors = self.call("tune", GEMM, "--mode=estimate", "--report=/dev/full", status=1)
        self.assertIn("No space left", errors)
