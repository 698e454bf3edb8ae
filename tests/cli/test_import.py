"""`convtune import` on the cases in samples/, and on untidy logs."""

import re
from pathlib import Path

from driver import CommandTest

DESCRIPTOR = "mb1ic2ih8oc4kh3"
PROBLEM = "conv n=1 c=2 in=8x8 k=4 filter=3x3"


class Import(CommandTest):
    def check_cases(self, name: str) -> None:
        text = (Path(__file__).parent / "samples" / name).read_text(encoding="utf-8")
        cases = text.split("\n\n")[1:]
        self.assertGreater(len(cases), 4)
        for case in cases:
            problems = re.findall("^=> (.*)", case, re.MULTILINE)
            complaints = re.findall("^!! (.*)", case, re.MULTILINE)
            log = re.sub("^(=>|!!) .*", "", case, flags=re.MULTILINE)
            with self.subTest(log=log):
                output, errors = self.call("import", "-", text=log, status=0 if problems else 2)
                self.assertEqual(output.splitlines(), problems, errors)
                self.assertEqual(len(errors.splitlines()), len(complaints), errors)
                for line, words in zip(errors.splitlines(), complaints, strict=True):
                    self.assertRegex(line, rf"^<stdin>:\d+: .*{re.escape(words)}")

    def test_xla(self) -> None:
        self.check_cases("xla.txt")

    def test_benchdnn(self) -> None:
        self.check_cases("benchdnn.txt")

    def test_miopen(self) -> None:
        self.check_cases("miopen.txt")

    def test_onednn_verbose(self) -> None:
        self.check_cases("onednn_verbose.txt")

    def test_pytorch_dump(self) -> None:
        self.check_cases("pytorch_dump.txt")

    def test_a_complaint_in_every_step_is_not_repeated_without_end(self) -> None:
        _, errors = self.call("import", "-", text=f"g3{DESCRIPTOR}\n" * 50, status=2)
        self.assertEqual(len(errors.splitlines()), 5)
        self.assertIn("further cases", errors.splitlines()[-1])

    def test_an_untidy_paste_keeps_its_line_numbers(self) -> None:
        log = "\ufeff--dt=f16\r\none \\\r\ntwo\0\r\n"
        log += f"\033[1;31m{DESCRIPTOR}\033[0m\u00a0x\r\ng3{DESCRIPTOR}"
        output, errors = self.call("import", self.write("log", log))
        self.assertEqual(output, PROBLEM + " dtype=f16\n")
        self.assertRegex(errors, "^log:5: benchdnn: groups")

    def test_a_carriage_return_alone_ends_a_line(self) -> None:
        for start, line in [("one\r", 2), ("one\n# 50%\r", 2)]:
            (row,) = self.rows("import", self.write("log", start + DESCRIPTOR))
            self.assertEqual((row["problem"], row["line"]), (PROBLEM, line))

    def test_a_log_from_powershell_reads_like_any_other(self) -> None:
        log = f"done \U0001f600\r\n{DESCRIPTOR}\r\n".encode("utf-16")
        (self.folder / "log").write_bytes(log)
        self.assertEqual(self.call("import", "log")[0], PROBLEM + "\n")
        (self.folder / "cut").write_bytes(log[:-1])
        for command in ["import", "workloads"]:
            self.assert_refused("cut: it starts as UTF-16 but is damaged", command, "cut")

    def test_any_file_name_makes_valid_json(self) -> None:
        name = self.write('a"\\\n\u00e9\udcff', DESCRIPTOR)
        self.assertEqual(
            self.rows("import", name),
            [{"problem": PROBLEM, "count": 1, "file": 'a"\\\n\u00e9\ufffd', "line": 1}],
        )

    def test_its_lines_feed_tune(self) -> None:
        lines, _ = self.call("import", "-", text=DESCRIPTOR)
        self.assertEqual(len(self.rows("tune", "-", "--mode=estimate", text=lines)), 3)

    def test_bad_input(self) -> None:
        self.assert_refused("needs a FILE", "import")
        self.assert_refused("absent: No such file", "import", self.write("a", DESCRIPTOR), "absent")
        self.assert_refused("Is a directory", "import", ".")
        self.assert_refused("no convolution found", "import", self.write("b", "Dear all,\n"))
