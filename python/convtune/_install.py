"""Where the package's compiled files are, and what their build left out."""

import sys
from pathlib import Path

import convtune

from ._warnings import warn_once


def _find(name: str) -> Path | None:
    # An editable install keeps the compiled files in a second folder.
    paths = (Path(folder, name) for folder in convtune.__path__)
    return next((path for path in paths if path.exists()), None)


def prefix_or_exit() -> Path:
    """The folder that holds bin, include and lib."""
    command = _find("bin/convtune")
    if command is None:
        sys.exit("convtune: this copy of the package was not built; install it with pip")
    return command.parents[1]


def warn_if_cuda_was_left_out() -> None:
    """For a CUDA build of PyTorch. pip hides what the build printed, so this says it again."""
    if note := _find("cuda-left-out.txt"):
        warn_once(
            f"this install has no CUDA kernels, as {note.read_text().strip()} when it was built. "
            "PyTorch here is built for CUDA, and will run all GPU layers itself. Install "
            "convtune's wheel, or put a working nvcc 12 or later on PATH and install from source "
            "with --force-reinstall --no-cache-dir. For the CPU alone, and without this warning, "
            "add --config-settings cmake.define.CONVTUNE_CUDA=OFF."
        )
