"""The C extension. A device is a GPU's index, or -1 for the CPU; Settings makes requests."""

from collections.abc import Callable
from typing import Any

def make_request(
    line: str,
    only: str,
    workspace: int,
    tuning_budget: float,
    threads: int,
    mode: int,
    deterministic: bool,
    rival: tuple[int, bool, bool],
    /,
) -> bytes:
    """native/request.h says what stands for each default."""

def run(
    device: int,
    request: bytes,
    a: int,
    b: int,
    out: int,
    bias: int,
    stream: int,
    allocate: Callable[[int], tuple[int, object] | None],
    alpha: float = 1,
    beta: float = 0,
    slope: float = 0.01,
    fused: dict[str, int] = ...,
    /,
) -> None:
    """Runs the request's plan on these addresses without the GIL, and makes one if there is none.

    `allocate` gives an address and the object that owns it, or None if it is out of memory.
    `fused` has the address of each further member of convtune_run_args that the problem takes.
    """

def yields_to_rival(device: int, request: bytes, stream: int, /) -> bool | None:
    """Whether the framework's kernel should take this call; None if `plan` must come first."""

def plan(call: tuple[Any, ...], rival: Callable[[], bool], peak_bytes: int, /) -> bool:
    """Makes or improves a plan on the arguments of `run`, and answers as `yields_to_rival` does.

    `rival` runs the framework's kernel once, and says whether it succeeded.
    """

def note_rival_failure(device: int, request: bytes, /) -> None:
    """The framework's kernel failed in the call that it was given, which `run` now takes."""

def choice(device: int, request: bytes, /) -> tuple[str, str | None]:
    """The request's line, and its plan's algorithm if it has a plan."""

def load_torch_abi(library: str, /) -> bool:
    """Finds PyTorch's stable C ABI through a loaded library. False if it lacks what we use."""

def signature(
    a: object,
    b: object,
    third: object,
    rest: tuple[object, ...],
    readers: tuple[Callable[[], object], ...],
    /,
) -> bytes | None:
    """The tensors' layouts, the integers and lists of them in `rest`, and what the readers return.

    None without PyTorch's C ABI, and for arguments of any other kind.
    """

def run_stock(
    is_backward: bool, backend: int, passes: int, arguments: tuple[Any, ...], /
) -> tuple[Any, ...] | None:
    """Runs PyTorch's own CPU kernel as the compiled kernels do. `passes` has a bit for each.

    None if it fails, for arguments that it cannot read, and without PyTorch's C ABI.
    """

def override_kernels(
    forward: tuple[Callable[..., Any], dict[object, Any]],
    backward: tuple[Callable[..., Any], dict[object, Any]],
    readers: tuple[Callable[[], object], ...],
    is_profiling: Callable[[], bool],
    allocate: Callable[[int], tuple[int, object] | None],
    to_int32: int,
    /,
) -> bool:
    """Puts native/torch_kernels.c in the place of the CPU's convolutions, if PyTorch's ABI allows.

    Each operator has its kernel in Python, and its descriptions by signature. `to_int32` is the
    address of PyTorch's function that converts an int. The first call's arguments hold for good.
    """

def restore_kernels() -> None: ...
def advise_huge_pages(address: int, size: int, /) -> None:
    """Asks the system to back this host memory with huge pages. It may decline."""

def plan_workspace(request: bytes, /) -> int:
    """Plans the request on the CPU, and returns the bytes of workspace that it needs."""

def open_device(device: int, /) -> None:
    """Raises DeviceUnavailableError, with the cause, if the device cannot be used."""

def reset() -> None: ...
def canonical_line(line: str, /) -> str: ...
def parse_size(text: str, /) -> int: ...
def parse_duration(text: str, /) -> float: ...
def totals() -> tuple[int, int, int, int, float]:
    """Calls, fallbacks, plans measured, plans held and seconds of tuning."""

def list_sites() -> list[tuple[str, int, int, str, str, str, float, int]]:
    """Each plan's line, device, calls, algorithm, source, reason, seconds and workspace."""

def version() -> str: ...
def xla_handlers() -> tuple[Any, Any]:
    """Capsules of the handlers for the CPU and for CUDA."""

def xla_wins(line: str, only: str, workspace: int, is_incumbent: bool, /) -> bool:
    """Whether the settings allow XLA, and it is the incumbent or we have no tuned CPU kernel."""

def read_dlpack(
    capsule: object, /
) -> tuple[int, tuple[int, int, int], tuple[int, ...], tuple[int, ...] | None]:
    """The address, the type's code, bits and lanes, the shape and the strides."""

def export_dlpack(
    owner: object,
    device: tuple[int, int],
    dtype: tuple[int, int],
    shape_and_strides: tuple[int, ...],
    is_versioned: bool,
    /,
) -> object:
    """A capsule that shares the memory of an owner from `allocate`. The rest is as in DLPack."""

def allocate(device: int, size: int, /) -> tuple[int, object] | None:
    """An address and its owner, or None if memory is short. A GPU's is for work on stream 0."""

def wait_for(owner: object, /) -> None:
    """Returns when stream 0 of that memory's device is idle."""

def host_workspace(size: int, /) -> tuple[int, object] | None:
    """As `allocate`, from a pool."""
