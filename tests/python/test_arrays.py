"""convtune.conv, its gradients and convtune.matmul, on NumPy's arrays and through DLPack."""

import gc
import itertools
import weakref

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch
from support import run_python

import convtune

pytestmark = pytest.mark.usefixtures("unmeasured")


def whole(*shape, dtype=np.float32):
    """Small whole numbers, whose sums are exact in every type."""
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)


def reference(x, w, bias=None, stride=1, pads=(), dilation=1, groups=1):
    """y, a dy, and the two gradients, by PyTorch in f64."""
    x, w = (torch.tensor(np.array(each, np.float64), requires_grad=True) for each in (x, w))
    bias = None if bias is None else torch.tensor(np.array(bias, np.float64))
    padded = torch.nn.functional.pad(x, [side for pad in reversed(pads) for side in pad])
    y = getattr(torch, f"conv{x.dim() - 2}d")(padded, w, bias, stride, 0, dilation, groups)
    dy = whole(*y.shape)
    y.backward(torch.tensor(dy).double())
    return y.detach().numpy(), dy, x.grad.numpy(), w.grad.numpy()


def assert_same(found, expected, dtype=np.float32):
    assert (type(found), found.dtype, found.shape) == (np.ndarray, dtype, expected.shape)
    assert found.flags.c_contiguous and found.flags.writeable
    np.testing.assert_array_equal(found.astype(np.float64), expected)


class Foreign:
    """An array of an unknown library."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OldForeign(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.parametrize(
    ("x", "w", "padding", "pads", "keywords"),
    [
        ((2, 3, 11), (4, 3, 3), 0, (), {}),
        ((2, 4, 9, 8), (6, 2, 3, 2), (1, 0), [(1, 1), (0, 0)], {"stride": (2, 1), "groups": 2}),
        ((1, 2, 9, 8), (3, 2, 3, 3), [(0, 2), (-1, 1)], [(0, 2), (-1, 1)], {"dilation": 2}),
        ((1, 2, 8, 7), (3, 2, 3, 4), "same", [(0, 1), (1, 2)], {"stride": np.int64(2)}),
        ((1, 2, 4, 5, 6), (3, 2, 2, 3, 1), "valid", (), {"stride": np.array([1, 2, 3])}),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16])
def test_each_pass(x, w, padding, pads, keywords, dtype):
    x, w, bias = whole(*x, dtype=dtype), whole(*w, dtype=dtype), whole(w[0], dtype=dtype)
    plain = {name: np.array(value).tolist() for name, value in keywords.items()}
    y, dy, dx, dw = reference(x, w, bias, pads=pads, **plain)
    keywords, dy = keywords | {"padding": padding}, dy.astype(dtype)
    assert_same(convtune.conv(x, w, bias, **keywords), y, dtype)
    assert_same(convtune.conv_dgrad(dy, w, x.shape, **keywords), dx, dtype)
    assert_same(convtune.conv_wgrad(x, dy, w.shape, **keywords), dw, dtype)


def in_a_record(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("value", "f4")])
    records["value"] = array
    return records["value"]


VIEWS = {
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "transposed": np.asfortranarray,
    "sliced": lambda array: np.repeat(array, 3, -1)[..., 1::3],
    "read-only": lambda array: np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape),
    "broadcast": lambda array: np.broadcast_to(array[:1], array.shape),
    "big-endian": lambda array: array.astype(">f4"),
    "misaligned": in_a_record,
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_any_strides(view):
    x, w, bias = view(whole(2, 8, 7, 6)), view(whole(16, 8, 3, 3)), view(whole(16))
    y, dy, _, _ = reference(x, w, bias)
    assert_same(convtune.conv(x, w, bias), y)
    dy = view(dy)
    plain_x, plain_w, plain_dy = (np.array(each, np.float32, order="C") for each in (x, w, dy))
    assert_same(
        convtune.conv_dgrad(dy, w, x.shape), convtune.conv_dgrad(plain_dy, plain_w, x.shape)
    )
    assert_same(
        convtune.conv_wgrad(x, dy, w.shape), convtune.conv_wgrad(plain_x, plain_dy, w.shape)
    )
    b = view(whole(8, 6, 5))
    assert_same(convtune.matmul(x, b), x @ b)


def test_matmul_follows_numpy():
    lefts = [(4,), (1, 4), (3, 4), (0, 4), (2, 1, 4), (2, 3, 4), (5, 1, 3, 4), (6, 5, 2, 3, 4)]
    rights = [(4,), (4, 1), (4, 2), (2, 4, 3), (1, 2, 4, 3), (5, 1, 4, 3), (6, 1, 2, 4, 0)]
    for left, right in itertools.product(lefts, rights):
        a, b = whole(*left), whole(*right)
        found, expected = convtune.matmul(a, b), a @ b
        assert (type(found), found.shape) == (type(expected), expected.shape)
        np.testing.assert_array_equal(found, expected, f"{left} @ {right}")
    assert_same(convtune.matmul(whole(3, 0), whole(0, 2)), np.zeros((3, 2)))


def test_a_shared_matrix_makes_one_product():
    convtune.matmul(whole(5, 2, 3, 4), whole(4, 6))
    assert [(row.problem, row.calls) for row in convtune.rows()] == [
        ("gemm m=30 n=6 k=4 dtype=f32", 1)
    ]


def test_empty_batches():
    x, w = whole(0, 2, 5), whole(3, 2, 2)
    assert convtune.conv(x, w).shape == (0, 3, 4)
    assert_same(convtune.conv_wgrad(x, whole(0, 3, 4), w.shape), np.zeros(w.shape))


@pytest.mark.parametrize("wrap", [np.asarray, Foreign])
@pytest.mark.parametrize(
    ("first", "second", "result"), [("f2", "f4", "f4"), ("f4", "f8", "f8"), ("f8", "f2", "f8")]
)
def test_mixed_types_take_the_wider(wrap, first, second, result):
    x, w = whole(1, 2, 6, dtype=first), whole(3, 2, 3, dtype=second)
    # Only the wider type holds this.
    (x if first == result else w).flat[0] += 2.0 ** (-30 if result == "f8" else -15)
    assert_same(np.asarray(convtune.conv(wrap(x), wrap(w))), reference(x, w)[0], result)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_results_are_of_the_callers_kind(dtype):
    x, w = whole(2, 3, 6, 5), whole(4, 3, 2, 2)
    expected = reference(x, w)[0]
    tensor = torch.tensor(x, dtype=getattr(torch, dtype)).to(memory_format=torch.channels_last)
    y = convtune.conv(tensor, torch.tensor(-w, dtype=tensor.dtype)._neg_view())
    assert (type(y), y.dtype) == (torch.Tensor, tensor.dtype)
    np.testing.assert_array_equal(y.float(), expected)
    array = jnp.asarray(x, dtype)
    y = convtune.conv(array, w.astype(dtype))
    assert (type(y), y.dtype) == (type(array), array.dtype)
    np.testing.assert_array_equal(np.array(y, np.float32), expected)


@pytest.mark.parametrize("kind", [Foreign, OldForeign])
def test_an_unknown_library_gets_a_result_that_speaks_dlpack(kind):
    a, b = whole(3, 4)[::-1], whole(4, 5)
    expected, operand = a @ b, weakref.ref(b)
    result = convtune.matmul(kind(a), kind(b))
    result.__dlpack__(), result.__dlpack__(max_version=(1, 0))  # dropped without a consumer
    arrays = np.from_dlpack(result), torch.from_dlpack(result.__dlpack__())
    del result, b
    gc.collect(0)
    convtune.matmul(kind(a), kind(-whole(4, 5)))  # would take over memory that was freed
    assert operand() is None
    for array in arrays:
        np.testing.assert_array_equal(array, expected)


X, W = whole(1, 4, 6, 6), whole(6, 4, 3, 3)
MISTAKES = {
    "x has the type uint8": lambda: convtune.conv(X.astype("u1"), W),
    "b has the type complex64": lambda: convtune.matmul(X, Foreign(X.astype("c8"))),
    "x has the shape (4, 6, 6) and w (6, 4, 3, 3)": lambda: convtune.conv(X[0], W),
    "has 6 channels, but w": lambda: convtune.conv(X.transpose(0, 2, 3, 1), W),
    "groups=4 does not divide": lambda: convtune.conv(X, W[:, :1], groups=4),
    "bias has the shape (4,), but must have (6,)": lambda: convtune.conv(X, W, whole(4)),
    "stride must be at least 1": lambda: convtune.conv(X, W, stride=(1, 0)),
    "stride must have 1 or 2 values": lambda: convtune.conv(X, W, stride=(1, 1, 1)),
    "padding takes whole numbers, not 0.5": lambda: convtune.conv(X, W, padding=0.5),
    "not 'full'": lambda: convtune.conv(X, W, padding="full"),
    "the filter spans (7, 7)": lambda: convtune.conv(X, W, dilation=3),
    "but must have (1, 6, 4, 4)": lambda: convtune.conv_dgrad(X, W, X.shape),
    "w_shape must be a tuple": lambda: convtune.conv_wgrad(X, X, 3),
    "a's rows have 6 terms, not 3": lambda: convtune.matmul(X, W),
    "do not broadcast": lambda: convtune.matmul(X, whole(3, 6, 2)),
    "each needs a dimension": lambda: convtune.matmul(X, whole()),
    "a cannot be read": lambda: convtune.matmul(torch.ones(6, requires_grad=True), X),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named(words):
    with pytest.raises(convtune.InvalidArgumentError) as caught:
        MISTAKES[words]()
    assert words in str(caught.value)


def test_what_is_no_array_is_named():
    with pytest.raises(TypeError, match="bias must be an array that speaks DLPack, not list"):
        convtune.conv(X, W, [0.0] * 6)


def test_tuning_reads_read_only_memory_and_loads_no_framework():
    run_python(
        """
        import mmap, sys, numpy, convtune
        zeros = mmap.mmap(-1, 4096, prot=mmap.PROT_READ)
        x = numpy.frombuffer(zeros, "f4", 200, offset=4).reshape(1, 2, 10, 10)[..., ::-1]
        y = convtune.conv(x, numpy.ones((3, 2, 3, 3), "f4"), numpy.ones(3, "f4"))
        assert (y == 1).all() and convtune.rows()[0].source == "measured", convtune.report()
        assert not {"torch", "jax"} & set(sys.modules)
        """,
        CONVTUNE_MODE="measure",
    )
