"""Rehearses scripts/gpu-check on the emulator, and plants what it must not pass over."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from random import Random

import pytest
from support import ROOT, only_in_full, run

sys.path.append(str(ROOT / "scripts"))
from gpu_check import frameworks, jobs, problems, report  # noqa: E402

BUILD = Path(os.environ.get("CONVTUNE_TEST_BUILD") or "no build")
PREPARED = {"build": "passed", "doctor": "passed"}

pytestmark = pytest.mark.skipif(
    not (BUILD / "standins/libcudnn.so.9").exists(),
    reason="CONVTUNE_TEST_BUILD names no build with the emulator and the vendors' stand-ins",
)


class Rehearsal:
    def __init__(self, folder):
        self.folder, self.out, self.build = folder, folder / "out put", BUILD

    def plant(self, program, cases):
        """Puts a shell script before a program. `cases` match its arguments, and may run `real`."""
        if self.build == BUILD:
            self.build = self.folder / "planted"
            (self.build / "bin").mkdir(parents=True)
            for name in ("emulator", "standins", "bin/convtune", "bin/convtune-conformance"):
                (self.build / name).symlink_to(BUILD / name)
        script, real = self.build / "bin" / program, shlex.quote(str(BUILD / "bin" / program))
        script.unlink()
        script.write_text(
            f'#!/bin/bash\nreal() {{ {real} "$@"; }}\n'
            f'case "$*" in\n{cases}\n*) exec {real} "$@" ;;\nesac\n'
        )
        script.chmod(0o755)

    def plant_hang(self):
        """In the stage `layers`, deaf to all but SIGKILL."""
        pid_file = shlex.quote(str(self.folder / "pid"))
        hang = f"trap '' TERM ABRT; echo $$ >{pid_file}.new; mv {pid_file}.new {pid_file}"
        self.plant("convtune", f"explain*bf16-nhwc*) {hang}; exec sleep 600 ;;")

    def hung_pid(self):
        wait_until((self.folder / "pid").exists)
        return int((self.folder / "pid").read_text())

    def start(self, *arguments, **variables):
        command = [sys.executable, ROOT / "scripts/gpu-check", *arguments, "--emulator"]
        command += ["--build", self.build, "--out", self.out]
        environment = os.environ | {"TMPDIR": str(self.folder)} | variables
        # It has to make the package for itself.
        environment["PYTHONPATH"] = str(ROOT / "tests/python/startup")
        self.process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)

    def finish(self):
        """Each stage's result. Whatever happened, there is one report and one whole archive."""
        status = self.process.wait(timeout=600)
        page, archive = sorted(self.out.iterdir())
        assert (page.suffix, archive.name) == (".md", f"{page.stem}.tar.gz")
        with tarfile.open(archive) as opened:
            self.archived = opened.getnames()
        self.text = page.read_text()
        print(self.text)
        results = dict(re.findall(r"^\| ([a-z-]+) \| ([A-Za-z ]+) \| \d+ \|$", self.text, re.M))
        assert (status == 0) == (set(results.values()) == {"passed"})
        return results

    def __call__(self, *arguments, **variables):
        self.start(*arguments, **variables)
        return self.finish()


@pytest.fixture
def rehearse(tmp_path):
    rehearsal = Rehearsal(tmp_path)
    yield rehearsal
    if hasattr(rehearsal, "process"):
        rehearsal.process.kill()


def wait_until(condition):
    end = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.02)


def is_gone(pid):
    try:
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return True


def passed(*stages):
    return PREPARED | dict.fromkeys(stages, "passed")


def test_correctness(rehearse):
    stages = "conformance", "check", "full-memory", "large", "sanitizer"
    assert list(rehearse("correctness").items()) == list(passed(*stages).items())
    assert re.search(r"^ +mma_bf16 +4096$", rehearse.text, re.M)
    assert "correctness/check/cudnn.bf16-nhwc.out" in rehearse.archived


def test_speed(rehearse):
    assert rehearse("speed", "--format=bf16-nchw") == passed("layers", "training")
    assert re.search(r"bf16-nchw( +[\d.]+){5}$", rehearse.text, re.M)
    assert re.search(r"ours: .* calls in a step: cpu\.\w+ \d", rehearse.text)


@only_in_full
def test_breadth(rehearse):
    tests = "test_torch.py::test_autocast", "test_jax.py::test_another_result_type"
    chosen = [f"--test={ROOT}/tests/python/{test}" for test in tests]
    stages = "pytorch", "jax", "cpu-scaling", "survey", "fusion"
    assert rehearse("breadth", *chosen) == passed(*stages)
    for name in ("bf16-nhwc", "bf16-nchw", "tf32-nchw"):
        assert re.search(rf"{name} +all +1 ", rehearse.text)


def test_fusion_is_timed_beside_plain_passes(rehearse):
    assert rehearse("fusion", "--format=bf16-nhwc") == passed("fusion")
    assert re.search(r"bf16-nhwc( +[\d.]+){3} +cuda\.[^@ ]+ +\S+@unfused ", rehearse.text)


def test_variants_times_the_chosen_ones_alone(rehearse):
    lines = "conv n=1 c=16 in=4x4 k=16 filter=3 pass=fwd", "gemm m=16 n=16 k=64"
    assert rehearse("variants", "cuda.mma.*x64", *lines, "--batch=2") == passed("variants")
    assert "conv n=2 c=16" in rehearse.text
    timed = re.findall(r"^ +(cuda\.\S+|cudnn|cublas)\S* +\d+\.\d ", rehearse.text, re.M)
    ours = ["cuda.mma.64x64", "cuda.mma.128x64"]
    assert sorted(timed) == sorted(["cudnn", "cublas", *ours, *ours])


def test_variants_that_apply_nowhere_or_a_bad_line_do_not_pass(rehearse):
    assert rehearse("variants", "cuda.stem", "gemm m=8 n=8 k=8")["variants"] == "incomplete"
    assert rehearse("variants", "cuda.mma", "gemm m=8 n=8 kk=8")["variants"] == "FAILED"
    assert "kk" in rehearse.text.split("## variants")[1]


def test_without_cudnn_nothing_that_needs_it_passes(rehearse, tmp_path):
    rehearse.plant("convtune", "check*--all*--only=cuda.*) ;;")  # to spare their time
    results = rehearse("check", "layers", CONVTUNE_CUDNN=str(tmp_path))
    assert [results[stage] for stage in ("doctor", "check", "layers")] == ["incomplete"] * 3
    assert rehearse.text.count("MISSING: no cuDNN: cuDNN is not installed") == 3
    assert "cudnn was never checked" in rehearse.text


def test_cublas_alone_is_not_the_best_vendor(rehearse, tmp_path):
    arguments = "variants", "cuda.mma", "gemm m=16 n=16 k=64"
    assert rehearse(*arguments, CONVTUNE_CUDNN=str(tmp_path))["variants"] == "incomplete"
    assert "cublas." in rehearse.text


def test_empty_comparisons_do_not_pass(rehearse):
    rehearse.plant("convtune-conformance", '0) echo ldmatrix ;;\n"0 "*) ;;')
    only_ours = """real "$@" | grep '"algorithm": *"cuda'"""
    rehearse.plant("convtune", f"check*--all*) ;;\nexplain*!cuda.safe*) {only_ours} ;;")
    stages = "conformance", "check", "sanitizer", "layers"
    assert rehearse(*stages) == PREPARED | dict.fromkeys(stages, "incomplete")
    assert "no vendor's candidates were timed on 1 of 1 rows" in rehearse.text


def test_a_skipped_stage_does_not_pass(rehearse):
    rehearse.plant("convtune-conformance", "0) ;;")
    assert rehearse("conformance") == PREPARED | {"conformance": "skipped"}


def test_a_device_that_differs_from_the_emulator_is_named(rehearse):
    # Only the reference's run is given an architecture.
    on_device = "[[ $CONVTUNE_EMULATOR_ARCH ]] && { real $@; exit; }"
    rehearse.plant(
        "convtune-conformance",
        f"""0) echo ldmatrix cp_async mma_f16 ;;
        *ldmatrix) {on_device}; real $@ | sed '7s/ .*/ 0/' ;;
        *cp_async) {on_device}; CONVTUNE_EMULATOR_FAIL='conformance_*=715' real $@ ;;""",
    )
    assert rehearse("conformance")["conformance"] == "FAILED"
    assert "FAULT: ldmatrix differs in 1 of" in rehearse.text
    assert "FAULT: cp_async.device exited with 1" in rehearse.text
    assert "1 of 3 cases are the same" in rehearse.text


def test_a_kernel_that_fails_is_named(rehearse):
    failing = "CONVTUNE_EMULATOR_FAIL='ct_simt_*=701' real \"$@\""
    rehearse.plant("convtune", f"check*cuda.simt*bf16*|explain*!*) {failing} ;;\ncheck*--all*) ;;")
    results = rehearse("check", "layers", "--format=bf16-nhwc")
    assert results == PREPARED | {"check": "FAILED", "layers": "FAILED"}
    assert re.search(r"FAULT: cuda\.simt\S+ is wrong on conv", rehearse.text)
    assert re.search(r"FAULT: cuda\.simt\S+ failed on conv", rehearse.text)


def test_a_hang_ends_by_the_limit_and_keeps_what_was_found(rehearse):
    rehearse.plant_hang()
    start = time.monotonic()
    results = rehearse("layers", "--limit=15")
    assert time.monotonic() - start < 15 + 2  # Python's own start is not in the limit
    assert results == PREPARED | {"layers": "incomplete"}
    assert "stopped early: its limit is 15 s" in rehearse.text
    assert re.search(r"tf32-nchw +all +1 ", rehearse.text)
    assert is_gone(rehearse.hung_pid())


def test_a_silent_program_has_hung_and_the_next_stage_runs(rehearse):
    rehearse.plant("convtune-conformance", "0) exec sleep 600 ;;")
    results = rehearse("conformance", "large", "--hang-limit=8")
    assert results == passed("large") | {"conformance": "FAILED"}
    assert "cases hung" in rehearse.text


def test_a_killed_program_fails_its_stage_alone(rehearse):
    rehearse.plant("convtune-conformance", "0) kill -KILL $$ ;;")
    assert rehearse("conformance", "large") == passed("large") | {"conformance": "FAILED"}
    assert "died of signal 9" in rehearse.text


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_a_signal_leaves_a_report_and_no_process(rehearse, number):
    rehearse.plant_hang()
    rehearse.start("layers", "survey")
    pid = rehearse.hung_pid()
    rehearse.process.send_signal(number)
    assert rehearse.finish() == PREPARED | {"layers": "incomplete", "survey": "not run"}
    assert ("was sent SIGTERM" if number == signal.SIGTERM else "had not ended") in rehearse.text
    wait_until(lambda: is_gone(pid))


def test_without_a_gpu_it_says_so_before_it_builds(rehearse):
    command = [sys.executable, ROOT / "scripts/gpu-check", "speed", "--out", rehearse.out]
    rehearse.process = subprocess.Popen(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert list(rehearse.finish().values()) == ["FAILED", "not run", "not run", "not run"]
    assert re.search("there is no NVIDIA driver|cuInit failed", rehearse.text)


@pytest.mark.parametrize(
    ("body", "result", "finding"),
    [
        ("assert 1 == 2", "FAILED", "test_second: assert 1 == 2"),
        ("os.kill(os.getpid(), 9)", "FAILED", "ended in test_planted.py::test_second"),
        ("import absent_package", "incomplete", "No module named 'absent_package'"),
        ("import convtune.absent", "FAILED", "No module named 'convtune"),
        ("pytest.skip('no weights')", "incomplete", "1 of 3 tests were skipped"),
    ],
)
def test_each_test_of_a_binding_counts(body, result, finding, tmp_path):
    file = tmp_path / "test_planted.py"
    tests = "def test_first(): pass", f"def test_second(): {body}", "def test_third(): pass"
    file.write_text("\n".join(("import os, pytest", *tests)))
    variables = {"PYTHONPATH": str(ROOT / "scripts"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    variables |= {"GPU_CHECK_SHARD": "0/1", "GPU_CHECK_RECORD": str(tmp_path / "job.jsonl")}
    command = [sys.executable, "-m", "pytest", "-p", "gpu_check.pytest_plugin", file.name]
    job = jobs.Job(tmp_path / "job", command, os.environ | variables, 120, tmp_path)
    jobs.run_jobs([job], 1, lambda: False)
    outcome = report.Outcome("pytorch", "", started_at=0, ended_at=1)
    frameworks.judge_tests(outcome, [file.name], [job])
    assert (outcome.result, finding in "".join(outcome.findings)) == (result, True)


def test_the_archive_is_cut_to_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "ARCHIVE_BYTES", 100_000)
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/flood").write_bytes(b"first" + Random(1).randbytes(200_000) + b"last")
    report.Report(tmp_path / "run.md", tmp_path / "logs", [], []).publish()
    assert (tmp_path / "run.tar.gz").stat().st_size <= 100_000
    with tarfile.open(tmp_path / "run.tar.gz") as archive:
        assert re.fullmatch(b"first.*last", archive.extractfile("run/flood").read(), re.S)


@pytest.mark.parametrize("each", problems.TIMED, ids=lambda each: each.name)
def test_each_row_of_a_real_run_has_a_tuned_kernel(each):
    """A rehearsal is spared these lists, and a row without one would spoil a real run."""
    lists = problems.HERE / "survey.txt", problems.HERE / "cases.txt"
    command = [BUILD / "bin/convtune", "tune", "--device=cuda", "--mode=estimate", "--json"]
    command += ["--only=cuda.*,!cuda.safe", "--workspace=8G", *each.options]
    output = run(*command, "resnet50", lists[0], "--batch=128", LD_LIBRARY_PATH=BUILD / "emulator")
    assert {json.loads(line)["source"] for line in output.splitlines()} == {"estimated"}
    assert run(BUILD / "bin/convtune", "workloads", *each.options, lists[1])
    output = run(*command, problems.HERE / "fused.txt", LD_LIBRARY_PATH=BUILD / "emulator")
    assert {json.loads(line)["source"] for line in output.splitlines()} == {"estimated"}
