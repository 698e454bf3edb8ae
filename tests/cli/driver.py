"""Runs the command in a folder of its own, with a cache of its own."""

from __future__ import annotations

import json
import os
import resource
import subprocess
import tempfile
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

CONV = "conv n=1 c=4 in=6x6 k=8 filter=3x3 pad=1"
FORWARD = CONV + " pass=fwd"
GEMM = "gemm m=8 n=8 k=8"
PATIENCE = 300  # seconds; only a broken command takes that long

Row = dict[str, Any]

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def parse_rows(text: str) -> list[Row]:
    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not JSON")

    return [json.loads(line, parse_constant=refuse) for line in text.splitlines()]


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the condition never came true")
        time.sleep(0.01)


class CommandTest(unittest.TestCase):
    maxDiff = None

    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.command = os.environ["TESTED_COMMAND"]
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("CONVTUNE_")}
        self.environment.update(
            CONVTUNE_CACHE_DIR=str(self.folder / "cache"),
            CUDA_VISIBLE_DEVICES="",
            OMP_NUM_THREADS="1",
            TERM="xterm",
        )

    def plant(self, faults: str) -> None:
        """Switches to the build with cpu.safe and these variants of cpu.planted alone."""
        self.command = os.environ["PLANTED_COMMAND"]
        self.environment["PLANTED"] = faults
        self.environment["ASAN_OPTIONS"] = (
            self.environment.get("ASAN_OPTIONS", "") + ":handle_segv=0"
        )

    def start(self, *arguments: str, **options: Any) -> subprocess.Popen[str]:
        streams: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [self.command, *arguments],
            cwd=self.folder,
            env=self.environment,
            encoding="utf-8",
            errors="surrogateescape",
            **(streams | options),
        )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def finish(
        self, process: subprocess.Popen[str], status: int = 0, text: str = ""
    ) -> tuple[str, str]:
        output, errors = process.communicate(text, timeout=PATIENCE)
        self.assertEqual(process.returncode, status, errors)
        # A worker's report would not change the exit status.
        self.assertNotRegex(errors or "", "Sanitizer|runtime error")
        return output, errors

    def call(self, *arguments: str, status: int = 0, text: str = "") -> tuple[str, str]:
        """Returns standard output and standard error."""
        return self.finish(self.start(*arguments), status, text)

    def rows(self, *arguments: str, status: int = 0, text: str = "") -> list[Row]:
        return parse_rows(self.call(*arguments, "--json", status=status, text=text)[0])

    def column(self, key: str, *arguments: str, status: int = 0) -> list[Any]:
        return [row[key] for row in self.rows(*arguments, status=status)]

    def assert_refused(self, words: str, *arguments: str, status: int = 2) -> None:
        with self.subTest(arguments=arguments):
            output, errors = self.call(*arguments, status=status)
            self.assertEqual(output, "")
            self.assertIn(words, errors)

    def write(self, name: str, text: str) -> str:
        (self.folder / name).write_text(text, encoding="utf-8")
        return name
