"""Installs the build, and builds other people's projects against what was installed."""

import os
import shlex
import subprocess
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
CMAKE = os.environ["CMAKE"]


class Install(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.folder = Path(folder.name)
        cls.environment = os.environ | {"CONVTUNE_CACHE_DIR": str(cls.folder / "cache")}
        cls.call(CMAKE, "--install", os.environ["TESTED_BUILD"], "--prefix", cls.folder / "first")
        # Nothing may depend on where it was put.
        cls.prefix = (cls.folder / "first").rename(cls.folder / "prefix")
        cls.libraries = next(cls.prefix.rglob("libconvtune.so")).parent

    @classmethod
    def call(cls, *command, **variables):
        environment = cls.environment | {name: str(value) for name, value in variables.items()}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if done.returncode:
            raise AssertionError(f"{command}\n{done.stdout}\n{done.stderr}")
        return done.stdout

    def test_the_command_runs_on_the_installed_versioned_library(self):
        command = self.prefix / "bin/convtune"
        self.assertRegex(self.call("ldd", command), rf"libconvtune\.so\.0 => {self.prefix}")
        self.assertIn('"measured"', self.call(command, "tune", "--json", "gemm m=4 n=4 k=4"))

    def test_every_command_that_was_built_is_installed(self):
        for name in ("convtune", "convtune-bench"):
            if (Path(os.environ["TESTED_BUILD"]) / "bin" / name).exists():
                self.assertIn("WORKLOAD", self.call(self.prefix / "bin" / name, "--help"))

    def test_projects_in_c_and_in_cxx_find_the_cmake_package(self):
        for language in ("C", "CXX"):
            build = self.folder / language
            settings = (f"-DLANGUAGE={language}", f"-DCMAKE_PREFIX_PATH={self.prefix}")
            self.call(CMAKE, "-S", HERE / "outside", "-B", build, *settings)
            self.call(CMAKE, "--build", build)
            for program in ("with_convtune", "with_convtune_static"):
                self.assertEqual(self.call(build / program), "right\n")

    def test_pkg_config_gives_the_flags_for_both_libraries(self):
        program = self.folder / "example"
        example = HERE.parents[1] / "examples/first_convolution.c"
        for static in ([], ["--static"]):
            query = ("pkg-config", "--cflags", "--libs", *static, "convtune")
            flags = self.call(*query, PKG_CONFIG_PATH=self.libraries / "pkgconfig")
            if static:
                flags = flags.replace("-lconvtune", "-l:libconvtune.a")
            self.call(os.environ["COMPILER"], example, "-o", program, *shlex.split(flags))
            search_path = "" if static else self.libraries
            self.assertIn("6 9 9 6\n", self.call(program, LD_LIBRARY_PATH=search_path))
