"""Tuning outlives candidates that really crash or hang, and leaves no process behind."""

import os
import re
import signal
import time
from pathlib import Path

from driver import FORWARD, GEMM, CommandTest, parse_rows, wait_until


def is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text(encoding="utf-8").rsplit(") ", 1)[1][0] != "Z"
    except OSError:
        return False


class Worker(CommandTest):
    def arrivals(self) -> list[int]:
        """The process of each run of a planted candidate so far."""
        path = self.folder / "arrivals"
        return [int(pid) for pid in path.read_text().split()] if path.exists() else []

    def await_worker(self) -> int:
        wait_until(self.arrivals)
        return self.arrivals()[0]

    def failures(self) -> int:
        return sum(self.column("failed", "cache", "list"))

    def fates(self, *arguments: str) -> dict[str, str]:
        rows = self.rows("explain", GEMM, *arguments)
        return {row["algorithm"]: f"{row['fate']}: {row['reason']}" for row in rows}

    def test_each_kind_of_death_is_recorded_and_tuning_goes_on(self) -> None:
        self.plant("segv abort lost")
        output, errors = self.call("tune", GEMM, FORWARD, "--json", "--require-measured")
        self.assertEqual([row["source"] for row in parse_rows(output)], ["measured"] * 2)
        self.assertEqual(len(set(self.arrivals())), 3)
        fates = self.fates()
        for fault, words in [
            ("segv", "Segmentation fault"),
            ("abort", "Aborted"),
            ("lost", "a planted sticky error"),
        ]:
            self.assertRegex(errors, f"cpu.planted.{fault} .*{words}")
            self.assertRegex(fates[f"cpu.planted.{fault}"], f"^failed: .*{words}")
        self.assertEqual(len(self.arrivals()), 3, "a recorded candidate ran again")
        self.call("cache", "prune", "--failures")
        self.assertEqual(self.failures(), 0)
        self.assertEqual(self.column("source", "tune", FORWARD), ["cached"])

    def test_a_crash_is_survived_without_a_cache_and_within_only(self) -> None:
        self.plant("segv roomy chatty")
        self.environment["CONVTUNE_ONLY"] = "*segv,*roomy"
        fates = self.fates("--cache", self.write("plain-file", "") + "/cache")
        self.assertRegex(fates["cpu.planted.segv"], "^failed: crashed")
        self.assertRegex(fates["cpu.planted.roomy"], "^chosen")
        self.assertRegex(fates["cpu.planted.chatty"], "^excluded")

    def test_a_hang_is_recorded_and_costs_two_waits_at_most(self) -> None:
        self.plant("hang")
        lines = [f"gemm m={m} n=8 k=8" for m in [8, 9, 10]]
        self.assertEqual(self.column("source", "tune", *lines, "--hang-limit=1"), ["measured"] * 3)
        self.assertEqual([is_running(pid) for pid in self.arrivals()], [False, False])
        self.assertRegex(self.fates()["cpu.planted.hang"], "^failed: .*hung")

    def test_a_kill_from_outside_blames_nobody_and_retries_are_bounded(self) -> None:
        self.plant("killed")
        first, second = self.rows("tune", GEMM, FORWARD)
        self.assertIn("2 workers were lost", first["reason"])
        self.assertEqual(second["source"], "measured")
        self.assertEqual((len(self.arrivals()), self.failures()), (2, 0))

    def test_an_exit_as_when_openmp_gets_no_thread_blames_nobody(self) -> None:
        self.plant("exit")
        output, errors = self.call("tune", GEMM, "--json")
        self.assertIn("status 3", errors)
        self.assertIn("2 workers were lost", parse_rows(output)[0]["reason"])
        self.assertEqual(self.failures(), 0)

    def test_the_known_good_algorithm_is_never_barred(self) -> None:
        self.plant("broken-safe")
        self.assertEqual(self.column("source", "tune", GEMM), ["estimated"])
        self.assertEqual(self.failures(), 0)

    def test_the_time_limit_ends_a_hang_without_a_verdict(self) -> None:
        self.plant("hang")
        self.assertEqual(self.column("source", "tune", GEMM, "--time-limit=1"), ["estimated"])
        self.assertEqual(self.failures(), 0)

    def test_what_a_library_prints_stays_out_of_the_rows(self) -> None:
        self.plant("chatty")
        output, errors = self.call("tune", GEMM, "--json")
        self.assertEqual(len(parse_rows(output)), 1)
        self.assertIn("a word from the vendor", errors)

    def test_without_a_worker_nothing_experimental_runs(self) -> None:
        # Started through the dynamic loader, the command's /proc/self/exe is that loader.
        self.plant("segv")
        command = self.command
        self.command = re.findall(r"/\S*/ld-\S+", Path("/proc/self/maps").read_text())[0]
        output, errors = self.call(command, "tune", GEMM, "--json")
        self.assertIn("no worker process", errors)
        self.assertEqual([row["algorithm"] for row in parse_rows(output)], ["cpu.safe"])
        self.assertEqual(self.arrivals(), [])

    def test_bound_threads_leave_the_worker_every_cpu(self) -> None:
        self.environment.update(OMP_PROC_BIND="true", OMP_DISPLAY_ENV="true")
        _, errors = self.call("tune", GEMM, "--device=cpu")
        places = re.findall(r"OMP_PLACES *= *'(.+)'", errors)
        if not places:
            self.skipTest("this OpenMP does not list its places")
        self.assertEqual(places, places[:1] * 2)

    def test_being_stopped_is_no_hang(self) -> None:
        self.plant("gated")
        process = self.start("tune", GEMM, "--hang-limit=1.5")
        worker = self.await_worker()
        os.kill(worker, signal.SIGSTOP)
        time.sleep(2)
        process.send_signal(signal.SIGSTOP)
        os.kill(worker, signal.SIGCONT)
        time.sleep(2)
        process.send_signal(signal.SIGCONT)
        time.sleep(0.2)
        self.write("gate", "")
        self.assertNotIn("warning", self.finish(process)[1])
        self.assertEqual(set(self.arrivals()), {worker})

    def interrupt(self, fault: str, number: signal.Signals, whole_group: bool) -> None:
        self.plant(fault)
        process = self.start("tune", FORWARD, GEMM, "--json", start_new_session=True)
        worker = self.await_worker()
        (os.killpg if whole_group else os.kill)(process.pid, number)
        self.assertEqual(len(parse_rows(self.finish(process, 128 + number)[0])), 1)
        wait_until(lambda: not is_running(worker))
        self.plant("")
        self.assertEqual(self.column("source", "tune", FORWARD), ["cached"])
        self.assertEqual(self.failures(), 0)

    def test_ctrl_c_keeps_what_was_tuned(self) -> None:
        self.interrupt("gated", signal.SIGINT, whole_group=True)

    def test_ctrl_c_ends_a_hang(self) -> None:
        self.interrupt("hang", signal.SIGINT, whole_group=False)

    def test_sigterm_does_likewise(self) -> None:
        self.interrupt("gated", signal.SIGTERM, whole_group=False)

    def test_no_worker_outlives_its_supervisor(self) -> None:
        self.plant("hang")
        process = self.start("tune", GEMM)
        worker = self.await_worker()
        self.assertNotEqual(worker, process.pid)
        process.kill()
        wait_until(lambda: not is_running(worker))
