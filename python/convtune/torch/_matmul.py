"""aten's mm, addmm and bmm, as convtune problems."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._problems import Sizes, gemm_line
from .._report import on_reset
from .._settings import Settings
from . import _launch, _signatures, _stock
from ._launch import Launch, Refusal

# A product of fewer multiply-adds stays with PyTorch, since finding and running a plan would take
# longer than it can save. On the CPU that is tens of microseconds. The GPU's is a guess.
_LEAST_WORK = 1 << 20
_LEAST_WORK_IN_PLAIN_LOOPS = 1 << 16
_LEAST_GPU_WORK = 1 << 28

# A first plan takes as long as twenty of those products, and many shapes never come back, as when
# a sequence grows. So PyTorch keeps a shape until its calls add up to this many times the least.
_PATIENCE = 256

# Outside this range PyTorch's conversion of alpha or beta may raise, or give zero.
_LEAST_SCALE, _MOST_SCALE = 1e-30, 1e30


class Product(NamedTuple):
    """alpha * a @ b + beta * addend. An addend that is no bias is first copied to the result."""

    launch: Launch
    has_bias: bool


_products: dict[object, Product | Refusal] = _signatures.new_table()
_work_so_far: dict[object, int] = _signatures.new_table()


def _strides_to_copy_to(matrices: Tensor) -> Sizes | None:
    """Rows or columns of neighbours are read where they lie, whatever is between them."""
    steps = [matrices.stride(axis) for axis in (-2, -1) if matrices.size(axis) > 1]
    return None if not steps or min(steps) == 1 else _launch.packed_strides(matrices.shape)


def _broadcasts(addend: Tensor, shape: Sizes) -> bool:
    pairs = zip(reversed(addend.shape), reversed(shape), strict=False)
    return addend.dim() <= len(shape) and all(has in (1, wanted) for has, wanted in pairs)


def describe(
    rank: int, a: Tensor, b: Tensor, addend: Tensor | None, is_added_once: bool = True
) -> Product | Refusal:
    """Refuses an empty call, and an invalid one, so that PyTorch words the error."""
    if (a.dim(), b.dim()) != (rank, rank) or not _launch.are_alike(a, b, addend):
        return Refusal()
    if b.shape[:-1] != (*a.shape[:-2], a.shape[-1]) or a.numel() == 0 or b.numel() == 0:
        return Refusal()
    shape = (*a.shape[:-1], b.shape[-1])
    if addend is not None and not _broadcasts(addend, shape):
        return Refusal()
    has_bias = is_added_once and addend is not None and addend.shape in (shape[-1:], (1, shape[-1]))
    a_strides, b_strides = _strides_to_copy_to(a), _strides_to_copy_to(b)
    keys = _launch.type_keys(a, a.is_cuda and _stock.allows_tf32("matmul"))
    keys += f" bias={has_bias:d}"
    line = gemm_line(a.shape, a_strides or a.stride(), b.shape, b_strides or b.stride(), keys)
    launch = Launch(
        line,
        _launch.device_index(a),
        _launch.request_for(line, a, "matmul"),
        a_strides,
        b_strides,
        shape,
        _launch.packed_strides(shape),
    )
    return Product(launch, has_bias)


def _find(rank: int, a: Tensor, b: Tensor, addend: Tensor | None, beta: float) -> Product | Refusal:
    signature = _signatures.signature("matmul", a, b, addend, (rank, beta == 1))
    return _products.get(signature) or _signatures.remember(
        _products, signature, a, lambda: describe(rank, a, b, addend, beta == 1)
    )


def _run(
    product: Product,
    a: Tensor,
    b: Tensor,
    addend: Tensor | None,
    out: Tensor | None = None,
    beta: float = 1,
    alpha: float = 1,
) -> Any:
    """By the faster kernel, and by ours if PyTorch's fails."""
    launch, bias = product.launch, addend if product.has_bias else None
    if _launch.yields_to_stock(launch, a, b, bias, _stock.product):
        try:
            return _launch.run_stock((launch,), _stock.product, a, b, addend, out, beta, alpha)
        except (RuntimeError, MemoryError) as error:
            _launch.note_stock_failure([launch], error)
    if addend is None or product.has_bias or beta == 0:
        return _launch.run_ours(launch, a, b, bias, out, alpha)
    out = _launch.new_result(launch, a) if out is None else out
    return _launch.run_ours(launch, a, b, None, out.copy_(addend), alpha, beta)


def linear(x: Tensor, w: Tensor, bias: Tensor | None) -> Any:
    """x @ w.T + bias, for matrices of any size."""
    product = _find(2, x, w.t(), bias, 1)
    if isinstance(product, Refusal):
        return _launch.delegate(product, torch.nn.functional.linear, x, w, bias)
    return _run(product, x, w.t(), bias)


def _is_ordinary(scale: object) -> bool:
    return isinstance(scale, int | float) and _LEAST_SCALE < abs(scale) < _MOST_SCALE


def _overlap(first: Tensor, second: Tensor) -> bool:
    low, high = sorted((first, second), key=Tensor.data_ptr)
    return high.data_ptr() - low.data_ptr() < _launch.span(low) * low.element_size()


def _can_write(out: Tensor, launch: Launch, operands: tuple[Tensor, ...]) -> bool:
    """PyTorch has its own rules for resizing `out`, and for one that is also an operand."""
    return (
        out.shape == launch.out_shape
        and out.is_contiguous()
        and _launch.are_alike(out, operands[0])
        and out.data_ptr() % _launch.alignment_for(out) == 0
        and not any(_overlap(out, each) for each in operands)
    )


def _describe_call(
    rank: int,
    operands: tuple[Tensor, ...],
    out: Tensor | None = None,
    beta: Any = 1,
    alpha: Any = 1,
) -> Product | Refusal:
    # With an alpha of 0, PyTorch does not read the matrices, so their NaNs do not show.
    if not _is_ordinary(alpha) or not (_is_ordinary(beta) or beta == 0):
        return Refusal()
    addend = operands[0] if len(operands) == 3 else None
    product = _find(rank, operands[-2], operands[-1], addend, beta)
    if out is None or isinstance(product, Refusal) or _can_write(out, product.launch, operands):
        return product
    return Refusal()


def _work(a: Tensor, b: Tensor) -> int:
    return a.numel() * b.size(-1) if b.dim() else 0


def _least_work(a: Tensor) -> int:
    if a.is_cuda:
        return _LEAST_GPU_WORK
    return _LEAST_WORK_IN_PLAIN_LOOPS if a.dtype in _stock.TYPES_IN_PLAIN_LOOPS else _LEAST_WORK


_may_wait = functools.cache(Settings.leaves_all_choices)
on_reset.append(_may_wait.cache_clear)


def _is_worth_a_plan(a: Tensor, b: Tensor, work: int) -> bool:
    """Counts the call, if its shape has yet to prove itself."""
    least = _least_work(a)
    if work < least:
        return False
    shapes = a.shape, b.shape
    total = work + _work_so_far.get(shapes, 0)
    if total >= _PATIENCE * least or _stock.is_deterministic() or not _may_wait(_launch.settings):
        return True
    _signatures.store(_work_so_far, shapes, total)
    return False


def _rank(operator: str) -> int:
    return 3 if operator.startswith("bmm") else 2


def launch_of(operator: str, operands: tuple[Tensor, ...], keywords: Any) -> Launch | None:
    """The problem that the kernel below would run."""
    a, b = operands[-2:]
    scales = {name: keywords[name] for name in ("beta", "alpha") if name in keywords}
    if _work(a, b) < _least_work(a):
        return None
    product = _describe_call(_rank(operator), operands, **scales)
    return None if isinstance(product, Refusal) else product.launch


def kernel(operator: str, key: str) -> Callable[..., Any]:
    """What takes the place of PyTorch's kernel for one of _stock.PRODUCTS."""
    stock, rank = _stock.kernel(operator, key), _rank(operator)

    def multiply(*operands: Tensor, **keywords: Any) -> Any:
        a, b = operands[-2], operands[-1]
        work = _work(a, b)
        if work < _LEAST_WORK_IN_PLAIN_LOOPS or not _is_worth_a_plan(a, b, work):
            return stock(*operands, **keywords)
        product = _describe_call(rank, operands, **keywords)
        if isinstance(product, Refusal):
            return _launch.delegate(product, lambda: stock(*operands, **keywords))
        # Inference tensors come here without having passed autograd, which turns itself off.
        with torch._C._AutoDispatchBelowAutograd():
            return _run(product, a, b, operands[0] if len(operands) == 3 else None, **keywords)

    return _stock.hide_from_dynamo(multiply)
