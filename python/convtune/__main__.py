"""Hands this process over to the `convtune` command inside the package."""

import os
import signal
import sys

from ._install import prefix_or_exit


def main() -> None:
    command = prefix_or_exit() / "bin/convtune"
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(command, ["convtune", *sys.argv[1:]])


if __name__ == "__main__":
    main()
