"""The `convtune-config` command: how a C program finds the library inside the package."""

import argparse
import shlex

from ._install import prefix_or_exit


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="convtune-config",
        description="Prints what a C program needs to use the library inside the Python package.",
        epilog="Example: cc app.c $(convtune-config --cflags --libs)",
    )
    parser.add_argument("--cflags", action="store_true", help="the compiler's flags")
    parser.add_argument("--libs", action="store_true", help="the linker's flags, with a run path")
    parser.add_argument(
        "--prefix", action="store_true", help="the folder of include and lib, for CMAKE_PREFIX_PATH"
    )
    options = parser.parse_args()
    if options.prefix == (options.cflags or options.libs):
        parser.error("give --cflags, --libs or both, or else --prefix")

    prefix = prefix_or_exit()
    flags = []
    if options.cflags:
        flags += [f"-I{prefix}/include"]
    if options.libs:
        flags += [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lconvtune"]
    print(prefix if options.prefix else shlex.join(flags))
