"""Hands this process over to the `convtune` command inside the package."""

import os
import signal
import sys
from pathlib import Path

import convtune


def main() -> None:
    # An editable install keeps the compiled files in a second folder.
    commands = (Path(folder, "bin", "convtune") for folder in convtune.__path__)
    command = next((each for each in commands if each.exists()), None)
    if command is None:
        sys.exit("convtune: this copy of the package was not built; install it with pip")
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(command, ["convtune", *sys.argv[1:]])


if __name__ == "__main__":
    main()
