"""Checks what nvcc made of the sliding kernels, from ptxas's report and the disassembly.

Usage: test_sliding_code.py ROOT MODULE_DIR NVCC, with ../tensor on PYTHONPATH
CONVTUNE_TEST_FULL=1 also assembles the desktop architectures that the build leaves out.
"""

import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from patch_cost import Instruction
from test_machine_code import (
    FULL,
    SM_REGISTERS,
    Kernel,
    assemble,
    count_opcodes,
    disassemble,
    loops_around,
    read_report,
)

MODULES = ("depthwise", "bundled", "toeplitz", "sliding_reduce")
# They run the same PTX as sm_80 and sm_90, so only their registers and spills are checked.
DESKTOP_ARCHITECTURES = ("sm_86", "sm_120")
RUN_LENGTHS = (1, 2, 3, 5, 7)
# A thread's instructions in cuda.toeplitz's main loop. Without tensor cores, 49 are products alone.
MOST_FOR_7X7 = {
    ("slide", "bits16"): 12,
    ("slide", "bits32"): 16,
    ("wgrad", "bits16"): 12,
    ("wgrad", "bits32"): 48,
}


def read_shape(header: str, family: str, key: int) -> list[int]:
    shapes = header.split(f"#define CT_{family.upper()}_SHAPES(X)")[1].split("\n\n")[0]
    found = re.findall(rf"X\(({key}, [\d, ]+)\)", shapes)
    return [int(number) for number in found[0].split(",")]


def check_occupancy(kernel: Kernel, threads: int, blocks: int) -> None:
    held = SM_REGISTERS // (-(-kernel.registers // 8) * 8 * threads)
    kernel.require(held >= blocks, f"an SM holds {held} blocks, not {blocks}")


def main_loops(
    kernel: Kernel, code: list[Instruction], opcode: str, beside: str, without: str = ""
) -> Counter[str]:
    """Adds up the opcodes of the innermost loops that have the first two, and not the third."""
    found = [(loop, {each.opcode for each in loop}) for loop in loops_around(code, opcode)]
    loops = [loop for loop, opcodes in found if beside in opcodes and without not in opcodes]
    kernel.require(loops, f"no loop has both {opcode} and {beside}")
    return sum((count_opcodes(kernel, loop) for loop in loops), Counter())


def check_planar_staging(kernel: Kernel, code: list[Instruction], form: str) -> None:
    """Each box has a loop for each of three types, which moves a pixel's 32 channels."""
    loops = [loop for loop in loops_around(code, "LDG") if count_of(loop, "STS") == 32]
    kernel.require(len(loops) == (3 if form == "slide" else 6), f"{len(loops)} loops stage planes")
    for loop in loops:
        kernel.require(count_opcodes(kernel, loop)["LDG"] == 32, "a pixel is not 32 loads")


def count_of(loop: list[Instruction], opcode: str) -> int:
    return sum(each.opcode == opcode for each in loop)


def check_depthwise(kernel: Kernel, code: list[Instruction], form: str, shape: list[int]) -> None:
    strip, threads, blocks, wgrad_blocks = shape
    check_occupancy(kernel, threads, blocks if form == "slide" else wgrad_blocks)
    # A fusion's loops write to shared memory. If a main loop did, its products would be missed.
    counts = main_loops(kernel, code, "LDS", "FFMA", without="STS")
    per_word = 2 if "f16" in kernel.name else 1
    products = strip * sum(RUN_LENGTHS) * per_word
    if form == "wgrad":
        products += per_word  # the loop that sums a tile again, a pixel at a time
    elif per_word == 1:
        products += strip * RUN_LENGTHS[-1]  # the longest run, when it is added apart
    # The two ways to add a run may share a product.
    found = counts["FFMA"] + 2 * counts["FMUL"]
    kernel.require(found == products, f"its {form} loops have {found} products")
    kernel.require(not {"BAR", "LDG"} & counts.keys(), "a main loop waits or moves data")


def check_loops(
    kernel: Kernel, code: list[Instruction], element: str, wanted: list[dict[str, int]]
) -> list[int]:
    """Finds a main loop with each of these counts, for each type. Gives the longest of each."""
    loops = [count_opcodes(kernel, loop) for loop in loops_around(code, "HMMA")]
    types = 2 if element == "bits16" else 1
    kernel.require(len(loops) == types * len(wanted), f"it has {len(loops)} main loops")
    lengths = []
    for counts in wanted:
        found = [loop for loop in loops if all(loop[key] == counts[key] for key in counts)]
        kernel.require(len(found) == types, f"{len(found)} main loops have {counts}")
        kernel.require(not any(loop["BAR"] for loop in found), "a main loop has a barrier")
        lengths.append(max(sum(loop.values()) for loop in found))
    return lengths


def check_bundled(kernel: Kernel, code: list[Instruction], form: str, shape: list[int]) -> None:
    fragments, steps = shape[:2]
    element = kernel.name.split("_")[3]
    check_occupancy(kernel, *(shape[2:4] if form == "slide" else shape[4:]))
    main_loops(kernel, code, "LDGSTS", "LDGSTS")
    if form == "slide":
        counts = {"HMMA": 8 * fragments, "LDSM": 4}
    elif element == "bits16":
        counts = {"HMMA": 2 * fragments * steps, "LDSM": fragments + steps}
    else:
        counts = {"HMMA": 2 * fragments * steps, "LDS": 4 * (fragments + steps)}
    check_loops(kernel, code, element, [counts])


def check_toeplitz(kernel: Kernel, code: list[Instruction], form: str, element: str) -> None:
    """A 7x7 filter is 8 steps over 64 cells of 16 pixels, or one long round over every cell."""
    check_occupancy(kernel, threads=256, blocks=2)
    is_half = element == "bits16"
    if form == "slide":
        depths = 1 if is_half else 2
        wanted = [{"HMMA": 8 * depths, "LDSM": 4 * depths, "LDS": 3 * depths}]
        per_output = check_loops(kernel, code, element, wanted)[0] * 8 * 32 / (64 * 16)
    else:
        load, each, cells = ("LDSM", 1, 16) if is_half else ("LDS", 4, 8)
        wanted = [{"HMMA": 2 * rows, load: each * (rows + 1)} for rows in (8, 2)]
        per_output = check_loops(kernel, code, element, wanted)[0] * 32 / (cells * 16)
    print(f"{kernel.name} for {kernel.architecture}: {per_output:.1f} for each output of 7x7")
    most = MOST_FOR_7X7[form, element]
    kernel.require(per_output <= most, f"an output takes {per_output} instructions, not {most}")


def check_module(tools: str, stem: Path, header: str) -> int:
    kernels = list(read_report(stem.with_suffix(".ptxas.txt").read_text()))
    listings = {
        architecture: disassemble(tools, stem.with_suffix(".fatbin"), architecture)
        for architecture in {kernel.architecture for kernel in kernels}
    }
    for kernel in kernels:
        kernel.require(not kernel.local_bytes, "it spills or has a stack frame")
        if kernel.name.startswith(("ct_bundled_pack", "ct_sliding_reduce")):
            continue
        _, family, form, element, *key = kernel.name.split("_")
        code = listings[kernel.architecture][kernel.name]
        if family == "toeplitz":
            check_toeplitz(kernel, code, form, element)
        elif family == "bundled":
            check_bundled(kernel, code, form, read_shape(header, family, int(key[0])))
        elif element == "planar":
            check_planar_staging(kernel, code, form)
            check_depthwise(kernel, code, form, read_shape(header, element, int(key[0])))
        else:
            main_loops(kernel, code, "LDGSTS", "LDGSTS")
            check_depthwise(kernel, code, form, read_shape(header, family, int(key[0])))
    return len(kernels)


def check_spills(tools: str, nvcc: str, stem: Path, architecture: str) -> int:
    """Their launch bounds hold ptxas to the planned occupancy, so too many registers spill."""
    report = stem.with_suffix(".ptxas.txt").read_text()
    if f"'{architecture}'" not in report:
        if not FULL:
            return 0
        with tempfile.TemporaryDirectory() as folder:
            cubin = Path(folder) / "module.cubin"
            report = assemble(tools, nvcc, stem.with_suffix(".fatbin"), architecture, cubin)
    kernels = list(read_report(report, (architecture,)))
    if not kernels:
        sys.exit(f"ptxas reported no kernel of {stem.name} for {architecture}")
    for kernel in kernels:
        kernel.require(not kernel.local_bytes, "it spills or has a stack frame")
    return len(kernels)


def main() -> None:
    root, modules, nvcc = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
    header = (root / "kernels/cuda/sliding/params.h").read_text()
    stems = [modules / name for name in MODULES if (modules / f"{name}.fatbin").exists()]
    tools = subprocess.check_output([root / "scripts/install-cuda-binutils"], text=True).strip()
    checked = sum(check_module(tools, stem, header) for stem in stems)
    known = subprocess.check_output([nvcc, "--list-gpu-code"], text=True).split()
    for architecture in set(DESKTOP_ARCHITECTURES) & set(known):
        checked += sum(check_spills(tools, nvcc, stem, architecture) for stem in stems)
    print(f"{checked} kernels were checked")
    if not checked:
        sys.exit(77)


if __name__ == "__main__":
    main()
