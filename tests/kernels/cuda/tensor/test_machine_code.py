"""Checks what nvcc made of the tensor-core kernels, from ptxas's report and the disassembly.

Usage: test_machine_code.py ROOT MODULE_DIR NVCC
CONVTUNE_TEST_FULL=1 also assembles and checks the architectures that the build leaves out.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from patch_cost import Instruction, Store, lean_stores

FULL = os.environ.get("CONVTUNE_TEST_FULL") == "1"
MODULES = ("mma_half", "mma_tf32", "tensor_repack", "tensor_reduce")
# sm_89 runs the code of sm_86.
MMA_ARCHITECTURES = ("sm_80", "sm_86", "sm_90", "sm_120")
LEAST_SHARED_BYTES = 100 << 10  # of an SM, on sm_86 and sm_120
ARCHITECTURES = ("sm_80", "sm_90", "sm_90a")
SM_REGISTERS, RESERVED_SHARED_BYTES, STEP_BYTES = 65536, 1024, 64
FEWEST_WARPS, MOST_PATCH_INSTRUCTIONS = 8, 120
HALF_STORES = {Store(2048, 16, False), Store(2048, 16, True), Store(2048, 8, True)}
F32_STORES = {Store(4096, 16, False), Store(4096, 16, True)}
# A GPU divides integers by way of a reciprocal, inline or in a subroutine.
DIVISION = {"I2F", "I2FP", "MUFU", "CALL"}
LOCAL_MEMORY = {"LDL", "STL"}


@dataclass
class Kernel:
    name: str
    architecture: str
    registers: int
    local_bytes: int

    def require(self, holds: object, otherwise: str) -> None:
        if not holds:
            sys.exit(f"{self.name} for {self.architecture}: {otherwise}")


@dataclass
class Tile:
    rows: int
    columns: int
    warps: int
    stages: int
    blocks: int
    copies: list[int]  # the cp.async of one thread in a step of each main loop


def read_tiles(root: Path, element: str) -> dict[str, Tile]:
    text = (root / "kernels/cuda/tensor/mma_tiles.h").read_text()
    table = text.split(f"CT_MMA_{element.upper()}_TILES")[1].split("#define")[0]
    tiles = {}
    for *numbers, loops in re.findall(r"X\((\d+), (\d+), (\d+), (\d+), (\d+), (.*)\)", table):
        rows, columns, warps, stages, blocks = map(int, numbers)
        loops = loops.replace("ANY_FORM", "NN NT TN TT").replace("PLANAR_FORMS", "NN TN TT")
        wide, *narrow = loops.split("CT_BY_")
        # 16-bit elements are no cp.async.
        per_row = 8 if "EIGHTS" in loops else 16 if element == "tf32" else 0
        copies = [4 * (rows + columns) for _ in re.findall(r"[NT][NT]\b", wide)]
        for form in re.findall(r"[NT][NT]\b", "".join(narrow)):
            copies.append(per_row * rows + (per_row if form == "NN" else 4) * columns)
        each = [count // (32 * warps) for count in copies] * (1 if element == "tf32" else 2)
        tiles[f"{rows}x{columns}"] = Tile(rows, columns, warps, stages, blocks, sorted(each))
    return tiles


def read_report(text: str, architectures: tuple[str, ...] = ARCHITECTURES) -> Iterator[Kernel]:
    pattern = (
        r"Compiling entry function '(\w+)' for '(\w+)'.*?(\d+) bytes stack frame, "
        r"(\d+) bytes spill stores.*?Used (\d+) registers"
    )
    for name, architecture, stack, spills, registers in re.findall(pattern, text, re.DOTALL):
        if architecture in architectures:
            yield Kernel(name, architecture, int(registers), int(stack) + int(spills))


def disassemble(tools: str, fatbin: Path, architecture: str) -> dict[str, list[Instruction]]:
    listing = subprocess.check_output(
        [f"{tools}/cuobjdump", "-sass", "-arch", architecture, fatbin],
        env={**os.environ, "NVDISASM_PATH": tools},
        text=True,
    )
    line = re.compile(r"/\*([0-9a-f]{4,})\*/ +(@\S+ )?((\w+)[^;]*);")
    return {
        part.split()[0]: [
            Instruction(int(address, 16), condition, opcode, text)
            for address, condition, text, opcode in line.findall(part)
        ]
        for part in listing.split("Function : ")[1:]
    }


def assemble(tools: str, nvcc: str, fatbin: Path, architecture: str, cubin: Path) -> str:
    """Does with a module's PTX what a build for that architecture would. Gives ptxas's report."""
    listing = subprocess.check_output([f"{tools}/cuobjdump", "-ptx", fatbin], text=True)
    source = cubin.with_suffix(".ptx")
    source.write_text(listing[listing.index(".version") :].split("\nFatbin ")[0])
    command = [nvcc, "-cubin", f"-arch={architecture}", "-Xptxas=-v", "-o", str(cubin), str(source)]
    return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)


def machine_code(
    tools: str, nvcc: str, stem: Path, architecture: str
) -> list[tuple[Kernel, list[Instruction]]]:
    """A module's kernels. In full, even for an architecture that the build leaves out."""
    report, binary = stem.with_suffix(".ptxas.txt").read_text(), stem.with_suffix(".fatbin")
    with tempfile.TemporaryDirectory() as folder:
        if f"'{architecture}'" not in report:
            if not FULL:
                return []
            cubin = Path(folder) / "module.cubin"
            report, binary = assemble(tools, nvcc, binary, architecture, cubin), cubin
        listings = disassemble(tools, binary, architecture)
    if "serialized" in report or "ignored" in report:
        sys.exit(f"ptxas serialized wgmma or ignored setmaxnreg:\n{report}")
    return [(kernel, listings[kernel.name]) for kernel in read_report(report, (architecture,))]


def loops_around(code: list[Instruction], opcode: str) -> list[list[Instruction]]:
    """The innermost loop around each such instruction."""
    spans = []
    for branch in code:
        target = re.search(r"0x[0-9a-f]+(?=\s*$)", branch.text)
        if branch.opcode == "BRA" and target and int(target[0], 16) < branch.address:
            spans.append(range(int(target[0], 16), branch.address + 1))
    spans.sort(key=len)
    innermost = {
        next((span for span in spans if each.address in span), range(0))
        for each in code
        if each.opcode == opcode
    }
    return [[each for each in code if each.address in span] for span in innermost]


def leaves_loop(each: Instruction, loop: list[Instruction]) -> bool:
    """ptxas may end a loop by a CALL of what follows its closing branch. That is no subroutine."""
    return each.opcode == "CALL" and each.text.split()[-1] == hex(loop[-1].address + 16)


def count_opcodes(kernel: Kernel, loop: list[Instruction]) -> Counter[str]:
    counts = Counter(each.opcode for each in loop if not leaves_loop(each, loop))
    kernel.require(loop, "a tensor or TMA instruction lies in no loop")
    kernel.require(not DIVISION & counts.keys(), "a main loop divides")
    kernel.require(not LOCAL_MEMORY & counts.keys(), "a main loop uses local memory")
    return counts


def check_epilogue(kernel: Kernel, code: list[Instruction], wanted: set[Store]) -> str:
    # SiLU divides, so this shows that a division in a main loop would be seen.
    kernel.require(DIVISION & {each.opcode for each in code}, "its epilogue has no division")
    costs = lean_stores(code)
    kernel.require(costs.keys() == wanted, f"its lean stores are {list(costs)}")
    kernel.require(max(costs.values()) <= MOST_PATCH_INSTRUCTIONS, f"a patch takes {costs}")
    return f"{min(costs.values())} to {max(costs.values())} instructions a patch"


def check_mma(kernel: Kernel, code: list[Instruction], root: Path) -> str:
    _, _, element, shape = kernel.name.split("_")
    tile = read_tiles(root, element)[shape]
    by_registers = SM_REGISTERS // (-(-kernel.registers // 8) * 8 * 32 * tile.warps)
    kernel.require(by_registers >= tile.blocks, f"its registers allow {by_registers} blocks")
    shared_bytes = tile.stages * (tile.rows + tile.columns) * STEP_BYTES + RESERVED_SHARED_BYTES
    warps = tile.warps * min(by_registers, LEAST_SHARED_BYTES // shared_bytes)
    kernel.require(warps >= FEWEST_WARPS, f"the smallest SM holds {warps} warps")

    loops = [count_opcodes(kernel, loop) for loop in loops_around(code, "HMMA")]
    copies = sorted(counts["LDGSTS"] for counts in loops)
    kernel.require(copies == tile.copies, f"its main loops have {copies} LDGSTS, not {tile.copies}")
    products = 2 * (tile.rows // 16) * (tile.columns // 8) // tile.warps
    for counts in loops:
        kernel.require(counts["HMMA"] == products, f"a step has {counts['HMMA']} HMMA")
        kernel.require(counts["BAR"] == 1, f"a step has {counts['BAR']} barriers")
        # ldmatrix cannot transpose TF32.
        kernel.require(counts["LDSM"] or element == "tf32", "a step has no LDSM")
    stores = F32_STORES if element == "tf32" else HALF_STORES
    return f"{warps} warps, {check_epilogue(kernel, code, stores)}"


def check_wgmma(kernel: Kernel, code: list[Instruction]) -> str:
    # With fewer, setmaxnreg would wait for ever for the registers that the consumers ask for.
    kernel.require(kernel.registers == 168, f"it starts with {kernel.registers} registers")
    loops = loops_around(code, "HGMMA")
    kernel.require(len(loops) == 10, f"it has {len(loops)} main loops, not 4 + 4 + 2 for TF32")
    for loop in loops:
        counts = count_opcodes(kernel, loop)
        groups = 4 if any("TF32" in each.text for each in loop) else 1
        waits = [each.text.split()[-1] for each in loop if "WARPGROUP.DEPBAR" in each.text]
        kernel.require(counts["HGMMA"] % 4 == 0, f"a step has {counts['HGMMA']} HGMMA")
        kernel.require(waits == groups * ["0x1"], f"a step waits by {waits}")
    producers = loops_around(code, "UTMALDG")
    kernel.require(producers, "it has no UTMALDG")
    for loop in producers:
        count_opcodes(kernel, loop)
    return f"12 warps, {check_epilogue(kernel, code, HALF_STORES | F32_STORES)}"


def check_kernel(kernel: Kernel, code: list[Instruction], root: Path) -> None:
    kernel.require(not kernel.local_bytes, "it spills or has a stack frame")
    if not kernel.name.startswith("ct_tensor_"):
        found = (
            check_wgmma(kernel, code) if "wgmma" in kernel.name else check_mma(kernel, code, root)
        )
        print(f"{kernel.name} for {kernel.architecture}: {kernel.registers} registers, {found}")


def check_wrappers(root: Path) -> None:
    """The compiler may move any other instruction into a branch that only some lanes take."""
    if re.search(r'\basm\("[^"]', (root / "kernels/cuda/ptx.cuh").read_text()):
        sys.exit("an instruction in ptx.cuh is not volatile")


def main() -> None:
    root, modules, nvcc = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
    sys.setrecursionlimit(20000)  # patch_cost takes a frame for each instruction of a way
    check_wrappers(root)
    tools = subprocess.check_output([root / "scripts/install-cuda-binutils"], text=True).strip()
    wanted = [(name, each) for name in MODULES for each in MMA_ARCHITECTURES]
    wanted.append(("wgmma", "sm_90a"))
    known = subprocess.check_output([nvcc, "--list-gpu-code"], text=True).split()
    checked = 0
    for name, architecture in wanted:
        if (modules / f"{name}.fatbin").exists() and architecture.rstrip("a") in known:
            for kernel, code in machine_code(tools, nvcc, modules / name, architecture):
                check_kernel(kernel, code, root)
                checked += 1
    print(f"{checked} kernels were checked")
    if not checked:
        sys.exit(77)


if __name__ == "__main__":
    main()
