"""convtune's convolution beside lax's, under each of JAX's transformations."""

import functools
import random
import re

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
import pytest
from flax import nnx
from jax import lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from support import FULL, ROOT, run

import convtune
import convtune.jax
from convtune._settings import why_unavailable
from convtune.jax import _lowering

pytestmark = pytest.mark.usefixtures("unmeasured")
jax.config.update("jax_default_matmul_precision", "highest")

FLAX_ORDER = ("NHWC", "HWIO", "NHWC")


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def assert_close(results, expected, bound=5e-5):
    for got, wanted in zip(jax.tree.leaves(results), jax.tree.leaves(expected), strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        got, wanted = np.asarray(got, np.float64), np.asarray(wanted, np.float64)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=bound * np.abs(wanted).max(initial=0))


def compare(transform, *operands, bound=5e-5, **keywords):
    """Applies `transform` to both convolutions, and asserts that ours ran."""
    keywords = keywords or {
        "window_strides": (2, 1),
        "padding": "SAME",
        "dimension_numbers": FLAX_ORDER,
        "feature_group_count": 2,
    }
    ours, stock = (
        transform(functools.partial(home.conv_general_dilated, **keywords))(*operands)
        for home in (convtune.jax, lax)
    )
    assert_close(ours, stock, bound)
    assert convtune.stats()["calls"] > 0
    assert convtune.stats()["delegated"] == 0


def with_gradients(conv):
    def function(x, w):
        y, pull_back = jax.vjp(conv, x, w)
        return y, pull_back(normal(*y.shape, dtype=y.dtype))

    return jax.jit(function)


def random_case(seed):
    draw = random.Random(seed)
    rank = 1 + seed % 3

    def each(*choices):
        return tuple(draw.choice(choices) for _ in range(rank))

    groups, kind = draw.choice((1, 2, 3)), draw.choice(["feature"] * 3 + ["batch"])
    n, c = (2 * groups, 3) if kind == "batch" else (2, 3 * groups)
    shapes = (n, c, *each(7, 8, 9)), (2 * groups, 3, *each(1, 2, 3))
    orders = [tuple(draw.sample(range(rank + 2), rank + 2)) for _ in range(3)]
    operands = [normal(*shapes[i]).transpose(np.argsort(orders[i])) for i in (0, 1)]
    return operands, {
        "window_strides": each(1, 2, 3) if seed % 2 else each(1),
        "padding": tuple(zip(each(-1, 0, 1, 4), each(-1, 0, 2), strict=True)),
        "lhs_dilation": each(1, 2, 3) if seed % 4 > 1 else each(1),
        "rhs_dilation": each(1, 2),
        "dimension_numbers": lax.ConvDimensionNumbers(*orders),
        f"{kind}_group_count": groups,
    }


@pytest.mark.parametrize("seed", range(200 if FULL else 24))
def test_any_dimension_numbers_dilations_and_groups(seed):
    operands, keywords = random_case(seed)
    compare(with_gradients, *operands, **keywords)


X, W = normal(4, 7, 6, 4), normal(3, 2, 2, 6)


def loss_of(conv):
    return lambda x, w: jnp.sum(jnp.sin(conv(x, w) / 8))


def gradients_of(conv):
    return jax.grad(loss_of(conv), (0, 1))


def second_order(conv):
    return jax.jit(
        jax.grad(lambda *both: sum(jnp.sum(g**2) for g in gradients_of(conv)(*both)), (0, 1))
    )


TRANSFORMS = {
    "eager": lambda conv: conv,
    "eager grad": gradients_of,
    "without jit": lambda conv: jax.disable_jit()(conv),
    "jvp": lambda conv: lambda x, w: jax.jvp(conv, (x, w), (x + 1, w - 1)),
    "grad of grad": second_order,
    "checkpoint": lambda conv: jax.jit(gradients_of(jax.checkpoint(conv))),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transformations(name):
    compare(TRANSFORMS[name], X, W)


@pytest.mark.parametrize("axes", [(0, None), (None, 2), (3, 0)])
def test_vmap_of_every_pass(axes):
    operands = [
        each if axis is None else np.stack([each, each + 1, -each], axis)
        for each, axis in zip((X, W), axes, strict=True)
    ]
    compare(lambda conv: jax.jit(jax.vmap(gradients_of(conv), axes)), *operands)


@pytest.mark.parametrize(
    ("dtype", "bound"), [(np.float64, 1e-12), (np.float16, 2e-3), (jnp.bfloat16, 1e-2)]
)
def test_types(dtype, bound):
    with jax.enable_x64():
        compare(with_gradients, X.astype(dtype), W.astype(dtype), bound=bound)


def test_a_wider_result_type():
    operands = normal(2, 3, 9, dtype=jnp.bfloat16), normal(4, 3, 3, dtype=jnp.bfloat16)
    keywords = {"window_strides": (1,), "padding": "VALID", "preferred_element_type": np.float32}
    compare(jax.jit, *operands, **keywords)


def test_integers_are_delegated_and_errors_are_jaxs():
    x, w = np.arange(8, dtype=np.int32).reshape(1, 1, 8), np.ones((1, 1, 2), np.int32)
    with pytest.warns(convtune.ConvtuneWarning, match="int32"):
        y = convtune.jax.conv_general_dilated(x, w, (1,), "VALID")
    assert y.tolist() == [[[1, 3, 5, 7, 9, 11, 13]]]
    assert convtune.stats()["delegated"] == 1
    with pytest.raises(ValueError, match="feature dimension"):
        convtune.jax.conv_general_dilated(normal(1, 2, 8), normal(1, 3, 2), (1,), "VALID")
    assert (
        convtune.jax.conv_general_dilated(normal(0, 2, 8), normal(1, 2, 2), (1,), "SAME").size == 0
    )


@pytest.mark.parametrize(("platform", "cause"), [("tpu", "neither a CPU"), ("cuda", "use cuda:0")])
def test_a_platform_that_we_cannot_use_gets_xlas_convolution(platform, cause):
    if platform == "cuda" and why_unavailable(0) is None:
        pytest.skip("there is a GPU")

    def conv(x, w):
        return convtune.jax.conv_general_dilated(x, w, (2,), "SAME", feature_group_count=2)

    operands = normal(2, 4, 9), normal(6, 2, 3)
    with pytest.warns(convtune.ConvtuneWarning, match=cause):
        text = with_gradients(conv).trace(*operands).lower(lowering_platforms=(platform,)).as_text()
    assert text.count("stablehlo.convolution") == 3
    for equation in jax.make_jaxpr(with_gradients(conv).__wrapped__)(*operands).eqns:
        if equation.primitive.name == "convtune":
            both = [jnp.asarray(normal(*each.aval.shape)) for each in equation.invars]
            ours = equation.primitive.bind(*both, **equation.params)
            assert_close(_lowering.call_xla(*both, **equation.params), ours)
    assert convtune.stats()["calls"] == 3


def test_enable_reaches_a_model_that_was_already_compiled():
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(
        nnx.Conv(4, 8, (3, 3), rngs=rngs), nnx.ConvTranspose(8, 2, (3, 3), (2, 2), rngs=rngs)
    )
    forward = jax.jit(lambda x: model(x))
    expected = forward(X)
    listed = convtune.jax.list_problems(forward, jax.ShapeDtypeStruct(X.shape, X.dtype))
    assert convtune.stats()["plans"] == 0
    with convtune.jax.enable():
        assert_close(forward(X), expected)
    forward(X).block_until_ready()
    assert convtune.stats()["calls"] == 2
    ran = [f"{row.problem} count={row.calls}" for row in convtune.rows()]
    assert sorted(listed.splitlines()) == sorted(ran)


def test_a_program_is_tuned_with_xlas_memory(monkeypatch):
    monkeypatch.setenv("CONVTUNE_MODE", "measure")
    compare(with_gradients, X, W)
    assert {(row.source, row.reason) for row in convtune.rows()} == {("measured", None)}
    assert convtune.stats()["fallbacks"] == 0


def test_a_fallback_warns(monkeypatch):
    monkeypatch.setenv("CONVTUNE_ONLY", "nothing.*")
    with pytest.warns(convtune.ConvtuneWarning, match="nothing that matches") as caught:
        compare(with_gradients, X[:3], W)
    assert len(caught) == 1


@pytest.mark.parametrize("style", ["automatic", "explicit", "shard_map"])
def test_a_sharded_batch_is_not_gathered(style):
    kind = AxisType.Explicit if style == "explicit" else AxisType.Auto
    mesh = jax.make_mesh((2,), ("batch",), axis_types=(kind,), devices=jax.devices("cpu"))
    split, whole = PartitionSpec("batch"), PartitionSpec()
    keywords = {"window_strides": (1, 1), "padding": "SAME", "feature_group_count": 2}
    ours, stock = (
        functools.partial(home.conv_general_dilated, dimension_numbers=FLAX_ORDER, **keywords)
        for home in (convtune.jax, lax)
    )
    if style == "shard_map":
        ours = jax.shard_map(ours, mesh=mesh, in_specs=(split, whole), out_specs=split)
    operands = jax.device_put((X, W), (NamedSharding(mesh, split), NamedSharding(mesh, whole)))
    compiled = jax.jit(gradients_of(ours)).lower(*operands).compile()
    assert "all-gather" not in compiled.as_text()
    assert_close(compiled(*operands), gradients_of(stock)(X, W))
    assert [(row.problem.split()[1], row.calls) for row in convtune.rows()] == [("n=2", 2)] * 3


@pytest.mark.parametrize(
    ("batch", "spec"), [(3, ("all",)), (4, (None, None, "all")), (4, (None, None, None, "all"))]
)
def test_uneven_and_other_shardings_are_right(batch, spec):
    mesh = jax.make_mesh((2,), ("all",), axis_types=(AxisType.Auto,), devices=jax.devices("cpu"))

    def sharded(conv):
        def constrained(x, w):
            x = lax.with_sharding_constraint(x[:batch], NamedSharding(mesh, PartitionSpec(*spec)))
            return conv(jnp.cos(x), w)

        return jax.jit(gradients_of(constrained))

    compare(sharded, *jax.device_put((X, W), NamedSharding(mesh, PartitionSpec())))


def test_flaxs_layout_needs_no_transposed_activations():
    conv = functools.partial(convtune.jax.conv_general_dilated, dimension_numbers=FLAX_ORDER)
    step = jax.jit(gradients_of(lambda x, w: conv(x, w, (1, 1), "SAME")))
    text = step.lower(normal(11, 8, 8, 4), normal(3, 3, 4, 6)).compile().as_text()
    moved = re.findall(r"f32\[(\d+),[^ ]* (?:transpose|copy)\(", text)
    assert moved
    assert "11" not in moved


def test_our_declarations_match_jaxlibs_header():
    headers = f"{jaxlib.__path__[0]}/include"
    run(
        "c++",
        "-fsyntax-only",
        "-w",
        "-fpermissive",
        "-I",
        ROOT,
        "-I",
        headers,
        ROOT / "tests/python/xla_abi.cpp",
    )
