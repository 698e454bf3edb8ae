"""`check` passes right results, and nothing else."""

import signal

from driver import CONV, FORWARD, GEMM, CommandTest, parse_rows, wait_until


class Check(CommandTest):
    def test_a_row_for_each_line_pass_and_algorithm(self) -> None:
        rows = self.rows("check", CONV, GEMM, "--all", "--seed", "7")
        self.assertEqual(
            [row["pass"] for row in rows if row["algorithm"] == "cpu.safe"],
            ["fwd", "dgrad", "wgrad", "fwd"],
        )
        self.assertEqual(len({(row["problem"], row["algorithm"]) for row in rows}), len(rows))
        for row in rows:
            self.assertIs(row["ok"], True)
            self.assertLessEqual(row["error"], 1)

    def test_fused_lines_are_checked_tuned_and_explained(self) -> None:
        lines = [
            f"{CONV} pass=fwd a_norm=channel a_act=relu stats=channel",
            f"{CONV} pass=dgrad gate_norm=sample gate_act=silu",
            f"{CONV} pass=wgrad b_norm=channel b_addend=1 bias_grad=1",
        ]
        rows = self.rows("check", *lines, "--data", "signs,offset")
        self.assertEqual(len({row["problem"] for row in rows}), 3)
        self.assertEqual({row["ok"] for row in rows}, {True})
        self.assertEqual([row["source"] for row in self.rows("tune", *lines)], ["measured"] * 3)
        self.assertIn("stats=channel", self.call("explain", lines[0])[0])

    def test_a_wrong_result_fails_and_the_rest_is_still_checked(self) -> None:
        self.plant("wrong")
        output, errors = self.call("check", GEMM, FORWARD, "--json", status=1)
        self.assertCountEqual(
            [(row["algorithm"], row["ok"]) for row in parse_rows(output)],
            [("cpu.safe", True), ("cpu.planted.wrong", False), ("cpu.safe", True)],
        )
        self.assertIn("cpu.planted.wrong is WRONG on gemm m=8", errors)
        self.assertRegex(
            self.call("check", GEMM, status=1)[0], "gemm .* WRONG .* cpu.planted.wrong"
        )

    def test_checking_nothing_is_no_pass(self) -> None:
        self.plant("roomy")
        self.assert_refused("nothing was checked", "check", "-", "--json", status=1)
        self.assert_refused(
            "nothing was checked", "check", CONV, "--only=*roomy", "--json", status=1
        )
        self.assert_refused(
            "not be checked", "check", GEMM, "--scratch-limit=0", "--json", status=1
        )
        self.assertIn("3 rows of 4", self.call("check", CONV, GEMM, "--only=*roomy")[1])

    def test_a_crash_names_the_candidate(self) -> None:
        self.plant("segv")
        _, errors = self.call("check", GEMM, status=-signal.SIGSEGV)
        self.assertIn("cpu.planted.segv crashed on: gemm m=8", errors)

    def test_ctrl_c_ends_even_a_kernel_that_hangs(self) -> None:
        for fault in ["gated", "hang"]:
            self.plant(fault)
            process = self.start("check", GEMM)
            wait_until((self.folder / "arrivals").exists)
            process.send_signal(signal.SIGINT)
            self.finish(process, 130)
            (self.folder / "arrivals").unlink()
