"""Whatever runs without convtune runs with it, and gives no warning."""

import importlib
import sys

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, jet, pallas
from jax_support import assert_close, normal, passes_run, with_gradients
from support import run_python

import convtune
import convtune.jax
from convtune.jax import _internals

pytestmark = [
    pytest.mark.usefixtures("taking_all"),
    pytest.mark.filterwarnings("error::convtune.ConvtuneWarning"),
]

X, W = normal(2, 3, 8, 8), normal(4, 3, 3, 3)


@pytest.fixture
def taking_all(unmeasured):
    with convtune.jax.enable(only="!xla"):
        yield


def conv(x, w=W):
    return lax.conv(x, w, (1, 1), "SAME")


def by_stock(function, *arguments):
    convtune.jax.disable()
    calls = convtune.stats()["calls"]
    result = jax.block_until_ready(function(*arguments))
    assert convtune.stats()["calls"] == calls
    return result


def test_traced_programs_hold_jaxs_own_primitive():
    def text():
        return str(jax.make_jaxpr(with_gradients(conv))(X, W))

    assert text() == by_stock(text)


def test_complex_numbers():
    x, w = np.array([1 + 1j, 2, 3j], np.complex64), np.array([1, 1j], np.complex64)
    assert jax.jit(jnp.convolve)(x, w).tolist() == [1 + 1j, 1 + 1j, 5j, -3]
    assert passes_run() == ["fwd"] * 3
    assert (
        convtune.jax.list_problems(jnp.convolve, x, w) == f"{convtune.rows()[0].problem} count=3\n"
    )


def test_a_remat_policy_saves_convolutions():
    policy = jax.checkpoint_policies.dots_saveable
    loss = jax.checkpoint(lambda x: jnp.sin(conv(x)).sum(), policy=policy)
    jax.jit(jax.grad(loss))(X).block_until_ready()
    assert passes_run() == ["dgrad", "fwd"]


def test_checkify_sees_nan():
    error, _ = checkify.checkify(conv, errors=checkify.float_checks)(X * np.inf, W * 0)
    assert "conv_general_dilated" in error.get()
    assert passes_run() == ["fwd"]


def test_jet():
    y, (first,) = jet.jet(conv, (X,), ((2 * X,),))
    assert_close(first, 2 * y)
    assert passes_run()


def test_an_interpreted_pallas_kernel():
    def kernel(x, w, y):
        y[...] = conv(x[...], w[...])

    y = pallas.pallas_call(kernel, jax.eval_shape(conv, X), interpret=True)(X, W)
    assert_close(y.block_until_ready(), by_stock(conv, X))


def line_of(x, w, **keywords):
    return lax.conv_general_dilated(x, w, **{"window_strides": (1,), "padding": "VALID"} | keywords)


LINE, TAPS = normal(1, 2, 8), normal(3, 2, 2)
LEFT_TO_XLA = {
    "integers": lambda: line_of(LINE.astype(np.int32), TAPS.astype(np.int32)),
    "8 bits": lambda: line_of(*(each.astype(jnp.float8_e4m3fn) for each in (LINE, TAPS))),
    "no batch": lambda: line_of(LINE[:0], TAPS),
    "no channels": lambda: line_of(LINE[:, :0], TAPS[:, :0]),
    "no input": lambda: line_of(LINE[..., :0], TAPS, padding=((2, 2),)),
    "no output": lambda: line_of(TAPS[:1], LINE),
    "no space": lambda: line_of(LINE[..., 0], TAPS[..., 0], window_strides=()),
    "four dimensions": lambda: line_of(normal(*[2] * 6), normal(*[2] * 6), window_strides=(1,) * 4),
    "a stride past the limit": lambda: line_of(LINE, TAPS, window_strides=(2**31,)),
    "resampling": lambda: line_of(
        LINE, TAPS, window_strides=(3,), padding=((0, 0),), lhs_dilation=(2,)
    ),
}


@pytest.mark.parametrize("name", LEFT_TO_XLA)
def test_what_convtune_lacks_is_left_to_xla(name):
    with jax.default_device(jax.devices("cpu")[0]):  # on a GPU, XLA lacks some of these too
        result = LEFT_TO_XLA[name]()
        assert (convtune.stats()["calls"], convtune.stats()["delegated"]) == (0, 1)
        assert_close(result, by_stock(LEFT_TO_XLA[name]), bound=0)


@pytest.mark.parametrize("padding", [(-7, 9), (9, -7), (20, 20)])
def test_windows_that_miss_the_input(padding):
    step = with_gradients(lambda x, w: line_of(x, w, window_strides=(3,), padding=(padding,)))
    assert_close(jax.block_until_ready(step(LINE, TAPS)), by_stock(step, LINE, TAPS))


def test_errors_are_jaxs():
    with pytest.raises(ValueError, match="feature dimension"):
        line_of(LINE, normal(1, 3, 2))


@pytest.mark.parametrize("platforms", [("tpu",), ("rocm",), ("cpu", "cuda")])
def test_other_platforms_get_xlas_convolution(platforms):
    text = jax.jit(conv).trace(X).lower(lowering_platforms=platforms).as_text()
    assert "stablehlo.convolution" in text and "custom_call" not in text


def test_an_export_may_have_symbolic_shapes():
    shape = jax.export.symbolic_shape("n, 3, h, 8")
    exported = jax.export.export(jax.jit(conv))(jax.ShapeDtypeStruct(shape, X.dtype))
    assert_close(exported.call(X), conv(X))


LATER_PROCESS = """
    import os, pathlib, jax, jax.export, numpy as np
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    x = np.ones((1, 1, 3), np.float32)
    step = jax.jit(lambda x: jax.lax.conv(x, x, (1,), "SAME").sum())
    stored = pathlib.Path(os.environ["STORED"])
    if not stored.exists():
        import convtune.jax
        convtune.jax.enable(only="!xla")
        stored.write_bytes(jax.export.export(step)(x).serialize(vjp_order=1))
        assert step(x) == 7 and convtune.stats()["calls"] == 1
    else:
        assert any(pathlib.Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).iterdir())
        loaded = jax.export.deserialize(bytearray(stored.read_bytes()))
        assert step(x) == loaded.call(x) == 7
        assert jax.grad(loaded.call)(x).tolist() == [[[4, 6, 4]]]
"""


def test_exports_and_jaxs_cache_serve_a_process_without_convtune(tmp_path):
    for _ in range(2):
        run_python(
            LATER_PROCESS, STORED=tmp_path / "step", JAX_COMPILATION_CACHE_DIR=tmp_path / "jax"
        )


def test_a_compiled_program_outlives_its_plans_and_enable():
    compiled = jax.jit(conv).lower(X).compile()
    expected = by_stock(conv, X)
    convtune.reset()
    assert_close(compiled(X), expected)
    assert passes_run() == ["fwd"]


def assert_stands_aside(package, name):
    with pytest.warns(convtune.ConvtuneWarning, match=f"lacks .*{name}"):
        package.enable()
    assert not package.is_enabled()


def test_enable_stands_aside_if_jax_lacks_a_name(monkeypatch):
    convtune.jax.disable()
    monkeypatch.setattr("convtune.jax._routing._is_installed", False)
    for module, names in _internals._NEEDED.items():
        for name in names:
            outer, _, member = name.partition(".")
            owner = importlib.import_module(module)
            with monkeypatch.context() as patch:
                if member:
                    owner = getattr(owner, outer)
                    patch.delitem(getattr(owner, "__dataclass_fields__", {}), member, raising=False)
                patch.delattr(owner, member or outer, raising=False)
                assert_stands_aside(convtune.jax, name)
    monkeypatch.delattr("jax.interpreters.mlir._platform_specific_lowerings")
    assert_close(convtune.jax.conv_general_dilated(X, W, (1, 1), "SAME"), conv(X))
    assert not passes_run()


@pytest.mark.parametrize("module", _internals._NEEDED)
def test_the_package_imports_if_jax_lacks_a_module(monkeypatch, module):
    for name in [name for name in sys.modules if name.startswith("convtune.jax")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr(convtune, "jax", convtune.jax)  # which the import replaces
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delattr(module, raising=False)
    assert_stands_aside(importlib.import_module("convtune.jax"), module)
