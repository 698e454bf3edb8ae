"""Runs clang-tidy on a build's sources, each once however many ways it is compiled.

Usage: tidy.py BUILD_DIR [FOLDER_OR_FILE...]
Sources that are named get every check. CONVTUNE_TEST_FULL=1 takes none of the shortcuts.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FULL = os.environ.get("CONVTUNE_TEST_FULL") == "1"
# Each check walks all that a file instantiates, which in CUTLASS takes a second.
INCLUDES_CUTLASS = re.compile(r"^#include <(cute|cutlass)/", re.MULTILINE)
CHECKS_BESIDE_CUTLASS = "-*,clang-diagnostic-*,clang-analyzer-core.*,readability-duplicate-include"
# The analyzer takes three quarters of the time. It stays on the code that owns memory and handles
# errors, whose rare paths tests can miss. The CPU's kernels allocate nothing.
UNANALYZED = ("tests/", "bench/", "kernels/cpu/")
# Here most of the checks' time goes on the standard library's headers.
EMULATOR = "tests/emulator/"
CHECKS_OF_EMULATOR = "-*,clang-diagnostic-*,readability-duplicate-include,readability-function-size"


def unique_commands(build: Path) -> list[dict[str, str]]:
    """Takes the widest instruction set of a kernel, with f32, since it has the most code."""
    commands: list[dict[str, str]] = json.loads((build / "compile_commands.json").read_text())
    commands.sort(key=lambda entry: "-DCT_TARGET=avx512 " in entry["command"])
    by_file = {entry["file"]: entry for entry in commands}
    return [
        entry
        for file, entry in by_file.items()
        # Of the generated files, only those that bring in CUDA sources hold code of ours.
        if not Path(file).is_relative_to(build) or file.endswith(".emulated.cpp")
    ]


def shortcuts(file: str, is_named: bool) -> list[str]:
    if FULL:
        return []
    is_cpp = file.endswith(".cpp")
    # The checks then pass over the standard library's templates that nothing instantiates.
    options = ["--extra-arg=-fdelayed-template-parsing"] if is_cpp else []
    path = os.path.relpath(file, ROOT)
    if is_cpp and INCLUDES_CUTLASS.search(Path(file).read_text()):
        options.append(f"--checks={CHECKS_BESIDE_CUTLASS}")
    elif not is_named and is_cpp and path.startswith(EMULATOR):
        options.append(f"--checks={CHECKS_OF_EMULATOR}")
    elif not is_named and path.startswith(UNANALYZED):
        options.append("--checks=-clang-analyzer-*")
    return options


def main(build: Path, wanted: list[str]) -> int:
    commands = unique_commands(build)
    # C++ takes longest, so it goes first.
    files = sorted((entry["file"] for entry in commands), key=lambda file: file.endswith(".c"))
    if wanted:
        files = [file for file in files if os.path.relpath(file, ROOT).startswith(tuple(wanted))]
    with tempfile.TemporaryDirectory() as database:
        (Path(database) / "compile_commands.json").write_text(json.dumps(commands))

        def is_clean(file: str) -> bool:
            command = [
                os.environ.get("CLANG_TIDY", "clang-tidy"),
                "--quiet",
                "-p",
                database,
                f"--config-file={ROOT}/.clang-tidy",
                *shortcuts(file, is_named=bool(wanted)),
                file,
            ]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode:
                print(done.stdout or done.stderr, flush=True)
            return done.returncode == 0

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            clean = sum(pool.map(is_clean, files))
    print(f"clang-tidy: {clean} of {len(files)} files are clean")
    return 0 if files and clean == len(files) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]))
