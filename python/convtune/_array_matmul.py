"""NumPy's matmul, as strided batched GEMMs. Broadcasting is a stride of 0, and copies nothing."""

import functools
import itertools
from typing import Any, NamedTuple

from ._array_calls import Call, call_on
from ._dlpack import View, element_bytes, packed_strides
from ._errors import InvalidArgumentError
from ._problems import Sizes, gemm_line

_line = functools.lru_cache(maxsize=4096)(gemm_line)


class _Axis(NamedTuple):
    """A loop, and its stride in each array."""

    size: int = 1
    a: int = 0
    b: int = 0
    out: int = 0


def _from_the_end(view: View, index: int) -> tuple[int, int]:
    """The size and stride of a dimension that the array may lack."""
    size = view.shape[-index] if index <= len(view.shape) else 1
    return size, 0 if size == 1 else view.strides[-index]


def _loops(a: View, b: View, shape: Sizes) -> list[_Axis]:
    """The loops over a result of this shape, down to its rows, with as many joined as can be."""
    strides = packed_strides(shape)
    loops = [_Axis(shape[-2], _from_the_end(a, 2)[1], 0, strides[-2])]
    for index in range(3, len(shape) + 1):
        steps = _from_the_end(a, index)[1], _from_the_end(b, index)[1], strides[-index]
        outer, inner = _Axis(shape[-index], *steps), loops[0]
        if inner.size == 1 and outer.b == 0:  # single rows that share b make a matrix
            loops[0] = outer
        elif outer.size == 1 or steps == tuple(inner.size * step for step in inner[1:]):
            loops[0] = inner._replace(size=inner.size * outer.size)
        else:
            loops.insert(0, outer)
    return loops


def _batch_shape(a: View, b: View, mismatch: str) -> Sizes:
    pairs = [
        (_from_the_end(a, index)[0], _from_the_end(b, index)[0])
        for index in range(max(len(a.shape), len(b.shape)), 2, -1)
    ]
    if any(1 not in pair and pair[0] != pair[1] for pair in pairs):
        raise InvalidArgumentError(f"{mismatch}: the leading dimensions do not broadcast")
    return tuple(of_b if of_a == 1 else of_a for of_a, of_b in pairs)


def _multiply(call: Call, b: View, loops: list[_Axis], out: int) -> None:
    """The longest outer loop is the GEMM's batch, and any others are run here."""
    a, (k, n), (*outer, rows) = call.views[0], b.shape[-2:], loops
    batch = outer.pop(outer.index(max(outer))) if outer else _Axis()
    a_bytes, b_bytes, out_bytes = map(element_bytes, (a.dtype, b.dtype, call.dtype))
    starts = [(a.address, b.address, out)]
    for axis in outer:
        steps = axis.a * a_bytes, axis.b * b_bytes, axis.out * out_bytes
        starts = [
            (at_a + i * steps[0], at_b + i * steps[1], at_out + i * steps[2])
            for at_a, at_b, at_out in starts
            for i in range(axis.size)
        ]
    keys = call.type_keys("ab", list(itertools.chain(*starts)))
    line = _line(
        (batch.size, rows.size, k),
        (batch.a, rows.a, a.strides[-1]),
        (batch.size, k, n),
        (batch.b, *b.strides[-2:]),
        f"{keys} c_strides={batch.out}x{rows.out}x1",
    )
    for start in starts:
        call.run(line, *start)


def matmul(a: Any, b: Any) -> Any:
    """a @ b by NumPy's rules: leading dimensions broadcast, and a vector is a row or a column.

    The arrays are NumPy's, CuPy's or any others that speak DLPack, with any strides. The result is
    a new, contiguous array of a's kind.
    """
    with call_on(a=a, b=b) as call:
        left, right = call.views
        mismatch = f"a of shape {left.shape} and b of shape {right.shape} cannot be multiplied"
        if not left.shape or not right.shape:
            raise InvalidArgumentError(f"{mismatch}: each needs a dimension")
        own_shape = (*left.shape[-2:-1], *right.shape[1:][-1:])
        if len(right.shape) == 1:
            right = right._replace(shape=(*right.shape, 1), strides=(*right.strides, 1))
        k, n = right.shape[-2:]
        if left.shape[-1] != k:
            raise InvalidArgumentError(f"{mismatch}: a's rows have {left.shape[-1]} terms, not {k}")
        batch_shape = _batch_shape(left, right, mismatch)
        out = call.new_result((*batch_shape, *own_shape))
        shape = (*batch_shape, _from_the_end(left, 2)[0], n)
        if 0 not in shape:
            _multiply(call, right, _loops(left, right, shape), out)
        return call.finish()
