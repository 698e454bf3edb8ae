"""What convtune-bench and its chart print. Nothing here depends on how long anything takes."""

from __future__ import annotations

import json
import math
import os
import signal
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

BUILD = Path(os.environ["BENCH_BUILD_DIR"])
BENCH = BUILD / "bin/convtune-bench"
WITHOUT_PEERS = BUILD / "tests/bin/bench_without_peers"
PLANTED = BUILD / "tests/bin/bench_with_planted_peer"
CHART = Path(__file__).parents[2] / "scripts/chart.py"
PEERS = os.environ["BENCH_PEERS"]
CBLAS_PEERS = ",".join(peer for peer in ("openblas", "mkl", "blis") if peer in PEERS)

GEMM = "gemm m=5 n=7 k=9"
CONV = "conv n=2 c=8 in=6x6 k=8 filter=3x3 pad=1"
QUICK = ["--device=cpu", "--threads=1", "--mode=estimate"]

Record = dict[str, Any]


def select(records: list[Record], kind: str, **fields: object) -> list[Record]:
    return [r for r in records if r["kind"] == kind and fields.items() <= r.items()]


class BenchCase(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("CONVTUNE_")}
        self.environment["CONVTUNE_CACHE_DIR"] = str(self.folder / "cache")

    def workload(self, name: str, *lines: str) -> str:
        path = self.folder / name
        path.write_text("\n".join(lines))
        return str(path)

    def run_program(self, *command: str | Path, status: int = 0) -> tuple[str, str]:
        done = subprocess.run(
            command, env=self.environment, capture_output=True, text=True, check=False
        )
        self.assertEqual(done.returncode, status, done.stderr)
        return done.stdout, done.stderr

    def bench(self, program: Path, *arguments: str, status: int = 0) -> tuple[str, str]:
        return self.run_program(
            program, *QUICK, "--no-peak", "--rounds=1", *arguments, status=status
        )

    def records(self, program: Path, *arguments: str, status: int = 0) -> list[Record]:
        output, _ = self.bench(program, "--json", *arguments, status=status)
        return [json.loads(line) for line in output.splitlines()]


class Output(BenchCase):
    def test_totals_are_weighted_and_the_mean_is_geometric(self) -> None:
        first = self.workload("first", f"{GEMM} count=3", f"{CONV} count=2")
        second = self.workload("second", "gemm m=20 n=30 k=40")
        records = self.records(PLANTED, first, second, "--rounds=3")
        rows = select(records, "row", contender="ours")
        self.assertEqual([r["pass"] for r in rows], ["fwd", "fwd", "dgrad", "wgrad", "fwd"])
        for row in select(records, "row", status="ok"):
            self.assertEqual(row["rounds"], 3)
            self.assertLessEqual(row["error"], 1)
            self.assertLessEqual(row["fastest_seconds"], row["seconds"])
        safe = select(records, "row", contender="safe")
        self.assertEqual({row["algorithm"] for row in safe}, {"cpu.safe"})

        def weighted(workload: str, contender: str) -> float:
            chosen = select(records, "row", workload=workload, contender=contender)
            return float(sum(row["count"] * row["seconds"] for row in chosen))

        ratios = [weighted(name, "safe") / weighted(name, "ours") for name in (first, second)]
        totals = select(records, "total", contender="safe", **{"pass": "all"})
        self.assertEqual(len(totals), 2)
        for total, ratio in zip(totals, ratios, strict=True):
            self.assertAlmostEqual(total["ratio"] / ratio, 1, places=3)
        [mean] = select(records, "mean", contender="safe")
        self.assertAlmostEqual(mean["ratio"] / math.sqrt(ratios[0] * ratios[1]), 1, places=3)

    def test_a_ratio_covers_only_rows_that_both_ran(self) -> None:
        mixed = self.workload("mixed", GEMM, CONV)
        records = self.records(PLANTED, mixed)
        [row] = select(records, "row", contender="onednn", status="ok")
        [total] = select(records, "total", contender="onednn", **{"pass": "all"})
        self.assertEqual((total["rows"], total["all_rows"]), (1, 4))
        self.assertAlmostEqual(total["ratio"] / row["ratio"], 1, places=3)
        table, _ = self.bench(PLANTED, mixed)
        for part in ("onednn: Planted 1.0", "geometric mean", "* over only the rows"):
            self.assertIn(part, table)

    def test_a_fused_line_is_checked_and_the_peers_decline_it(self) -> None:
        records = self.records(PLANTED, f"{GEMM} a_norm=channel residual=1 stats=channel")
        [ours] = select(records, "row", contender="ours", status="ok")
        self.assertLessEqual(ours["error"], 1)
        [peer] = select(records, "row", contender="onednn")
        self.assertEqual(peer["reason"], "it does not run fused problems")

    def test_the_peak_honours_the_cap_on_the_instruction_set(self) -> None:
        self.environment["CONVTUNE_ISA"] = "generic"
        output, _ = self.run_program(WITHOUT_PEERS, *QUICK, "--json", "--rounds=1", GEMM)
        records = [json.loads(line) for line in output.splitlines()]
        [machine], [peak] = select(records, "machine"), select(records, "peak")
        self.assertEqual((peak["isa"], peak["gflops"]), ("generic", machine["peak_gflops"]))
        self.assertGreater(machine["bandwidth_gbs"], 0)
        [row] = select(records, "row", contender="ours")
        self.assertAlmostEqual(row["share_of_peak"] * peak["gflops"] / row["gflops"], 1, places=3)

    def test_extra_contenders_use_their_settings(self) -> None:
        extras = ["workspace=0", "name=pinned algorithm=cpu.safe", "layout=nchw dtype=bf16"]
        extras += ["threads=2 isa=generic", "packed=1 math=strict"]
        arguments = [f"--with={extra}" for extra in extras]
        records = self.records(WITHOUT_PEERS, CONV, "--pass=fwd", "--contenders=ours", *arguments)
        rows = {row["contender"]: row for row in select(records, "row", status="ok")}
        self.assertEqual(len(rows), 6)
        self.assertEqual(rows["workspace=0"]["workspace"], 0)
        self.assertEqual(rows["pinned"]["algorithm"], "cpu.safe")
        self.assertRegex(rows["layout=nchw dtype=bf16"]["problem"], "(?=.*=nchw)(?=.*=bf16)")
        self.assertIn("math=strict", rows["packed=1 math=strict"]["problem"])

    def test_a_contender_can_run_the_subjects_algorithm(self) -> None:
        extra = "--with=math=fast algorithm=subject"
        records = self.records(BENCH, CONV, "--contenders=safe", extra)
        self.assertEqual([row["algorithm"] for row in select(records, "row")], ["cpu.safe"] * 6)

    def test_recorded_inputs_are_read_and_checked(self) -> None:
        workload = self.workload("recorded", "conv n=1 c=1 in=3 k=1 filter=3 pass=fwd")
        arguments = workload, "--recorded", "--contenders=ours"
        _, errors = self.bench(BENCH, *arguments, status=1)
        self.assertIn("No such file", errors)
        Path(f"{workload}.1.x").write_bytes(struct.pack("3f", 1, 2, 3))
        Path(f"{workload}.1.w").write_bytes(struct.pack("2f", 4, 5))
        _, errors = self.bench(BENCH, *arguments, status=1)
        self.assertIn("expected 12 bytes", errors)
        Path(f"{workload}.1.w").write_bytes(struct.pack("3f", 4, 5, 6))
        (row,) = select(self.records(BENCH, *arguments), "row")
        self.assertEqual(row["error"], 0)  # random inputs would be rounded

    def test_overhead_stays_out_of_the_totals(self) -> None:
        records = self.records(WITHOUT_PEERS, "--overhead", "--contenders=ours")
        self.assertEqual(len(select(records, "overhead", status="ok")), 2)
        self.assertEqual(select(records, "total"), [])

    def test_googles_flags_work(self) -> None:
        report = self.folder / "report.json"
        flags = ["--benchmark_filter=/wgrad/", "--benchmark_repetitions=2"]
        records = self.records(WITHOUT_PEERS, CONV, *flags, f"--benchmark_out={report}")
        [row] = select(records, "row", contender="ours")
        self.assertEqual((row["pass"], row["rounds"]), ("wgrad", 2))
        self.assertGreater(json.loads(report.read_text())["benchmarks"][0]["safe"], 0)
        flags = ["--benchmark_format=json", "--benchmark_min_time=0.0001"]
        output, _ = self.run_program(WITHOUT_PEERS, *QUICK, GEMM, *flags)
        self.assertEqual(len(json.loads(output)["benchmarks"]), 1)

    def test_an_interrupt_keeps_the_finished_rows(self) -> None:
        command = [str(WITHOUT_PEERS), *QUICK, "--no-peak", "--json", *[CONV] * 300]
        with subprocess.Popen(
            command, env=self.environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as process:
            assert process.stdout
            next(line for line in process.stdout if json.loads(line)["kind"] == "row")
            process.send_signal(signal.SIGINT)
            rest = [json.loads(line) for line in process.stdout]
        self.assertEqual(process.returncode, 130)
        self.assertTrue(select(rest, "total"))

    def test_each_candidates_work_adds_up_to_its_estimate(self) -> None:
        depthwise = "conv n=2 c=32 in=9x9 k=32 groups=32 filter=3x3 pad=1 layout=nchw"
        wide = "conv n=2 c=64 in=16x16 k=64 filter=3x3 pad=1 pass=fwd"  # where Winograd may win
        records = self.records(WITHOUT_PEERS, "--candidates", GEMM, CONV, wide, depthwise)
        unexplained = []
        for record in records:
            self.assertGreater(record["seconds"], 0)
            if record["kind"] == "candidate":
                unexplained.append(1.0)
                estimate = record["estimated_seconds"]
            else:
                unexplained[-1] -= record["seconds"] / estimate
        self.assertLess(max(map(abs, unexplained)), 1e-6)
        families = {r["algorithm"].split(".")[1] for r in select(records, "candidate")}
        self.assertLessEqual({"igemm", "reduce", "small", "winograd", "depthwise"}, families)

    def test_bad_usage_names_the_cause(self) -> None:
        for arguments, cause in [
            ([], "no workload"),
            ([GEMM, "--rounds=0"], "--rounds 0"),
            ([GEMM, "--contenders=ours,atlas"], "unknown contender 'atlas'"),
            ([GEMM, "--contenders=ours,ours"], "two contenders"),
            ([GEMM, "--contenders=onednn"], "no contender"),
            ([GEMM, "--with=colour=red"], "no key 'colour'"),
            ([GEMM, "--with=dtype=f8"], "f8"),
            ([GEMM, "--candidates", "--contenders=ours"], "takes no --contenders"),
            ([GEMM, "--with"], "needs a value"),
            ([GEMM, "--thread=2"], "did you mean --threads"),
            ([GEMM, "--benchmark_filter=nothing"], "nothing"),
            ([self.workload("bad", GEMM, "gemm m=1")], "bad:2:"),
        ]:
            with self.subTest(arguments):
                self.assertIn(cause, self.bench(WITHOUT_PEERS, *arguments, status=2)[1])


class Peers(BenchCase):
    def test_a_build_without_peers_says_so(self) -> None:
        table, messages = self.bench(WITHOUT_PEERS, GEMM)
        for peer in ("onednn", "openblas", "mkl", "blis"):
            self.assertIn(f"{peer}: not in this build", table)
            self.assertIn(f"this build has no {peer}", messages)

    def test_a_faulty_peer_fails_the_run_and_gets_no_ratio(self) -> None:
        faults = {"drops_a_term": "wrong", "skips_an_element": "wrong", "fails": "failed"}
        for fault, status in faults.items():
            with self.subTest(fault):
                self.environment["PLANTED_FAULT"] = fault
                records = self.records(PLANTED, GEMM, status=1)
                [row] = select(records, "row", contender="onednn")
                self.assertEqual((row["status"], row["seconds"]), (status, None))
                self.assertIsNone(select(records, "mean", contender="onednn")[0]["ratio"])
                self.assertEqual(len(select(records, "row", status="ok")), 3)

    @unittest.skipUnless("onednn" in PEERS, "built without oneDNN")
    def test_onednn_is_right_in_every_pass_and_layout(self) -> None:
        lines = self.workload(
            "lines",
            "conv n=2 c=16 in=9x7 k=32 filter=3x2 stride=2x1 dilation=1x2 pad=1:0 groups=2",
            "conv n=1 c=16 in=9 k=16 filter=3 pad=1 groups=16",
            "conv n=1 c=3 in=4x5x6 k=8 filter=1x3x3",
            f"{GEMM} batch=3 trans=tn",
            "gemm m=1 n=7 k=9 trans=nt",
        )
        for layout in ("nhwc", "nchw"):
            records = self.records(BENCH, lines, "--contenders=onednn", f"--layout={layout}")
            self.assertEqual([row["status"] for row in select(records, "row")], ["ok"] * 11)

    @unittest.skipUnless(CBLAS_PEERS, "built without OpenBLAS, MKL and BLIS")
    def test_the_cblas_peers_are_right_side_by_side(self) -> None:
        lines = [f"{GEMM} batch=3 trans={trans}" for trans in ("nn", "nt", "tn", "tt")]
        lines += ["gemm m=1 n=1 k=9 dtype=f64", "gemm m=99 n=98 k=97 batch=3 dtype=f64"]
        records = self.records(BENCH, *lines, f"--contenders={CBLAS_PEERS}", "--threads=2")
        for peer in CBLAS_PEERS.split(","):
            rows = select(records, "row", contender=peer, status="ok")
            functions = [row["algorithm"].removesuffix("_batch") for row in rows]
            self.assertEqual(functions, ["cblas_sgemm"] * 4 + ["cblas_dgemm"] * 2)

    @unittest.skipUnless("openblas" in PEERS, "built without OpenBLAS")
    def test_openblas_is_never_replaced_by_our_kernels(self) -> None:
        lines = [GEMM, CONV, f"{CONV} dtype=bf16"]
        records = self.records(BENCH, *lines, "--pass=fwd", "--contenders=openblas", "--threads=2")
        algorithms = [row["algorithm"] for row in select(records, "row")]
        self.assertEqual(algorithms, ["cblas_sgemm", "openblas.im2col", None])


class Chart(BenchCase):
    def chart(self, output: str, status: int = 0) -> tuple[str, str]:
        return self.run_program(sys.executable, CHART, self.workload("run", output), status=status)

    def test_it_shows_the_runs_own_figures(self) -> None:
        output, _ = self.bench(PLANTED, "--json", self.workload("a<b", GEMM))
        [mean] = select(list(map(json.loads, output.splitlines())), "mean", contender="onednn")
        words = list(ElementTree.fromstring(self.chart(output)[0]).itertext())
        for part in ("a<b", f"{mean['ratio']:.2f}x", "convtune's speed against Planted 1.0"):
            self.assertIn(part, words)

    def test_it_refuses_what_would_mislead(self) -> None:
        self.environment["PLANTED_FAULT"] = "drops_a_term"
        for output, cause in [
            (self.bench(PLANTED, "--json", GEMM, status=1)[0], "onednn is marked wrong"),
            (self.bench(WITHOUT_PEERS, "--json", GEMM)[0], "no totals for a peer"),
            (self.bench(WITHOUT_PEERS, GEMM)[0], "run:1: not a row"),
        ]:
            self.assertIn(cause, self.chart(output, status=2)[1])


if __name__ == "__main__":
    unittest.main()
