"""The real command with less and less address space: it works or says why, and never hangs."""

import json
import os
import resource
import subprocess
import tempfile
import unittest

LINE = "conv n=8 c=32 in=128x128 k=32 filter=1x1 pass=fwd"  # tensors of 16 MiB


def call(command, mebibytes):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (mebibytes << 20, mebibytes << 20))

    with tempfile.TemporaryDirectory() as cache:
        options = ("--device", "cpu", "--threads", "2", "--json", "--cache", cache)
        arguments = (os.environ["TESTED_COMMAND"], command, LINE, *options)
        return subprocess.run(
            arguments, preexec_fn=limit, capture_output=True, text=True, timeout=300, check=False
        )


class Limits(unittest.TestCase):
    def outcomes(self, command, field):
        seen = set()
        for mebibytes in (1024, 192, 128, 96, 80, 64, 56, 48, 40, 32, 28, 24, 20, 16, 12, 8):
            done = call(command, mebibytes)
            self.assertGreaterEqual(done.returncode, 0, f"{mebibytes} MiB: {done.stderr}")
            if done.returncode == 0:
                seen |= {json.loads(row)[field] for row in done.stdout.splitlines()}
            else:
                # The last two are the dynamic loader's and OpenMP's words.
                self.assertRegex(done.stderr, "memory|failed to map|Thread creation failed")
                seen.add("refused")
        return seen

    def test_tune_degrades(self):
        seen = self.outcomes("tune", "source")
        self.assertIn("measured", seen)
        self.assertTrue(seen & {"nearby", "fallback"}, seen)

    def test_check_is_right_or_says_why_not(self):
        self.assertEqual(self.outcomes("check", "ok"), {True, "refused"})
