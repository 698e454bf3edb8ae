"""The package, installed in a clean virtual environment outside the checkout.

scripts/test-wheel runs this file alone, without conftest.py, on the wheel of a release.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from support import ROOT, only_in_full, run

WHEEL = os.environ.get("CONVTUNE_TEST_WHEEL", "")
EXAMPLE = ROOT / "examples/first_convolution.c"

only_manylinux = pytest.mark.skipif("manylinux" not in WHEEL, reason="scripts/wheel builds it")

TRAINING = """
import os, re, sys, torch, convtune.torch
assert convtune.__file__.startswith(sys.prefix), convtune.__file__

def train(steps, **settings):
    convtune.reset()
    model, x = torch.nn.Conv2d(2, 2, 3, bias=False), torch.randn(4, 2, 8, 8)
    with convtune.torch.enable(**settings):
        for _ in range(steps):
            loss = model(x).square().mean()
            model.weight.data -= 0.3 * torch.autograd.grad(loss, model.weight)[0]
    return loss, {row.problem.split("pass=")[1]: row.source for row in convtune.rows()}

# By default the first step measures nothing, and takes what the command has tuned.
assert train(1)[1] == {"fwd": "cached", "wgrad": "estimated"}, convtune.report()
torch.manual_seed(0)
loss, sources = train(50, mode="measure", only="cpu.*")
assert loss < 1e-4, loss
assert sources == {"fwd": "cached", "wgrad": "measured"}, convtune.report()

model = torch.nn.Sequential(torch.nn.Conv2d(2, 2, 3, bias=False))
comparison = convtune.torch.compare(model, torch.randn(4, 2, 8, 8), rounds=1)
assert len(comparison.layers) == 1 and comparison.gradient_difference < 1e-5, comparison
comparison.save("comparison.html")
assert "<style>" in open("comparison.html").read()

# The threads that PyTorch has started are the ones that we use.
torch.set_num_threads(2)
layer, x = torch.nn.Conv2d(32, 32, 3), torch.randn(8, 32, 32, 32)
expected = layer(x).relu()
threads = set(os.listdir("/proc/self/task"))
with convtune.torch.enable(only="cpu.*", mode="estimate"):
    torch.testing.assert_close(layer(x).relu(), expected)
assert set(os.listdir("/proc/self/task")) == threads
files = {line.split()[-1] for line in open("/proc/self/maps")}
runtimes = [file for file in files if re.search("/lib[gi]?omp[^/]*$", file)]
assert len(runtimes) == 1, runtimes
"""


class Environment:
    """A virtual environment that holds convtune alone."""

    def __init__(self, home, source, **variables):
        venv.create(home, symlinks=True)
        self.bin = home / "bin"
        self.packages = next(home.glob("lib/python*/site-packages"))
        pip = (sys.executable, "-m", "pip", "--python", self.bin / "python")
        run(*pip, "install", source, timeout=3600, PYTHONPATH="", **variables)

    def run(self, command, *arguments, **variables):
        """With no compiler on PATH, and nothing else of this shell's."""
        done = subprocess.run(
            [command, *map(str, arguments)],
            env={"PATH": str(self.bin), "CONVTUNE_CACHE_DIR": "cache"} | variables,
            capture_output=True,
            text=True,
            timeout=900,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    def tune_and_train(self, first_import):
        """Returns what the training script wrote to standard error."""
        line = "conv n=4 c=2 in=8x8 k=2 filter=3 layout=nchw pass=fwd"
        tuned = self.run("convtune", "tune", "--device=cpu", "--threads=1", "--json", line)
        assert json.loads(tuned.stdout)["source"] == "measured"
        # Only this script sees PyTorch, and behind the environment's own packages.
        frameworks = sysconfig.get_path("purelib")
        script = f"import sys; sys.path.append({frameworks!r}); import {first_import}{TRAINING}"
        return self.run("python", "-c", script, OMP_NUM_THREADS="1", MKL_NUM_THREADS="1").stderr


@pytest.fixture(autouse=True)
def outside_the_checkout(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    if not WHEEL:
        pytest.skip("CONVTUNE_TEST_WHEEL names no wheel")
    return Environment(tmp_path_factory.mktemp("venv"), WHEEL)


@pytest.mark.parametrize("first_import", ["torch", "convtune._native"])
def test_it_tunes_and_trains_on_one_openmp_runtime(installed, first_import):
    assert "no CUDA kernels" not in installed.tune_and_train(first_import)


@only_in_full
def test_an_install_from_git_works_and_says_that_it_found_no_nvcc(tmp_path):
    import torch

    folders = [*os.get_exec_path(), "/usr/local/cuda/bin"]
    hidden = ";".join(folder for folder in folders if shutil.which("nvcc", path=folder))
    variables = {"CMAKE_ARGS": f"-DCMAKE_IGNORE_PATH={hidden}", "CUDA_HOME": "", "CUDA_PATH": ""}
    from_git = Environment(tmp_path / "venv", f"git+file://{ROOT}", **variables)
    warnings = from_git.tune_and_train("torch").count("no CUDA kernels, as nvcc was not found")
    assert warnings == (1 if torch.version.cuda else 0)


def test_it_needs_no_framework(installed):
    script = """if True:
        import importlib.util, convtune
        assert not any(map(importlib.util.find_spec, ["numpy", "torch", "jax"]))
        print(convtune.__version__)"""
    version = installed.run("python", "-c", script).stdout.strip()
    assert Path(WHEEL).name.startswith(f"convtune-{version}-cp310-abi3-")
    assert version in installed.run("python", "-m", "convtune", "--version").stdout


def test_a_c_program_links_with_the_flags_of_convtune_config(installed, tmp_path):
    flags = installed.run("convtune-config", "--cflags", "--libs").stdout
    run("cc", EXAMPLE, "-o", "example", *shlex.split(flags))
    assert "6 9 9 6\n" in installed.run(tmp_path / "example").stdout


def test_cmake_finds_the_package(installed, tmp_path):
    Path("CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        project(outside C)
        find_package(convtune 0.1 CONFIG REQUIRED)
        add_executable(example "{EXAMPLE}")
        target_link_libraries(example PRIVATE convtune::convtune)""")
    prefix = installed.run("convtune-config", "--prefix").stdout.strip()
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "build")
    assert "6 9 9 6\n" in installed.run(tmp_path / "build/example").stdout


@only_manylinux
def test_it_runs_on_threads_without_the_systems_openmp(installed):
    # The runtime prints a line for each thread of a parallel region, and the loader each file.
    variables = {"OMP_DISPLAY_AFFINITY": "true", "OMP_AFFINITY_FORMAT": "thread %n of %N"}
    line = "conv n=8 c=32 in=32x32 k=32 filter=3 pass=fwd"
    options = ("--device=cpu", "--threads=2", "--only=cpu.*", "--json", line)
    done = installed.run("convtune", "tune", *options, LD_DEBUG="libs", **variables)
    assert json.loads(done.stdout)["source"] == "measured"
    assert "thread 1 of 2" in done.stderr
    (runtime,) = set(re.findall(r"calling init: (.*/libgomp.*)", done.stderr))
    assert Path(runtime).resolve().is_relative_to(installed.packages)


@only_manylinux
def test_it_links_only_glibc_and_openmp_and_looks_only_inside_itself(installed):
    allowed = {"libc", "libm", "libdl", "libpthread", "ld-linux-x86-64", "libgomp", "libconvtune"}
    for name in ("bin/convtune", "lib/libconvtune.so.0", "_native.abi3.so"):
        dynamic = run("readelf", "--dynamic", installed.packages / "convtune" / name)
        needed = set(re.findall(r"\(NEEDED\).*\[([\w-]+)\.so", dynamic))
        # PyTorch's exceptions unwind through the extension.
        assert {"libc"} < needed <= allowed | ({"libgcc_s"} if "_native" in name else set())
        (folders,) = re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", dynamic)
        assert all(folder.startswith("$ORIGIN/") for folder in folders.split(":")), name


@only_manylinux
def test_it_has_machine_code_for_every_gpu(installed):
    cuobjdump = Path(run(ROOT / "scripts/install-cuda-binutils").strip(), "cuobjdump")
    listing = run(cuobjdump, "--list-elf", installed.packages / "convtune/lib/libconvtune.so.0")
    found = set(re.findall(r"\.sm_(\w+)\.cubin", listing))
    assert found >= {"60", "70", "75", "80", "86", "90", "90a", "100", "120"}
