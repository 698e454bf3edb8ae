"""A training step of ResNet-18 in plain JAX, channels-last and with batch norms."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

Parameters = dict[str, Any]
_WIDTHS = 64, 64, 128, 128, 256, 256, 512, 512
_CLASSES = 1000


def _parameters(draws: np.random.Generator) -> Parameters:
    def layer(size: int, channels: int, outputs: int) -> tuple[Any, ...]:
        weight = draws.normal(0, (2 / size**2 / channels) ** 0.5, (size, size, channels, outputs))
        return weight, np.ones(outputs), np.zeros(outputs)

    blocks = [
        [layer(3, channels, outputs), layer(3, outputs, outputs)]
        + ([layer(1, channels, outputs)] if channels != outputs else [])
        for channels, outputs in zip((_WIDTHS[0], *_WIDTHS), _WIDTHS, strict=False)
    ]
    head = draws.normal(0, 0.01, (_WIDTHS[-1], _CLASSES))
    return {"stem": layer(7, 3, _WIDTHS[0]), "blocks": blocks, "head": head}


def _layer(parameters: tuple[Any, ...], x: jax.Array, stride: int) -> Any:
    weight, gamma, beta = parameters
    layouts = "NHWC", "HWIO", "NHWC"
    y = lax.conv_general_dilated(x, weight, (stride, stride), "SAME", dimension_numbers=layouts)
    return (y - y.mean((0, 1, 2))) * lax.rsqrt(y.var((0, 1, 2)) + 1e-5) * gamma + beta


def _loss(parameters: Parameters, images: jax.Array, labels: jax.Array) -> jax.Array:
    x = jax.nn.relu(_layer(parameters["stem"], images, 2))
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
    for first, second, *shortcut in parameters["blocks"]:
        y = _layer(second, jax.nn.relu(_layer(first, x, 2 if shortcut else 1)), 1)
        x = jax.nn.relu(y + (_layer(shortcut[0], x, 2) if shortcut else x))
    scores = jax.nn.log_softmax(x.mean((1, 2)) @ parameters["head"])
    return -jnp.take_along_axis(scores, labels[:, None], 1).mean()


def compile_step(batch: int) -> Callable[[], float]:
    """The step keeps the convolutions that it was compiled with. It returns its loss."""
    draws = np.random.default_rng(0)
    parameters = jax.tree.map(jnp.float32, _parameters(draws))
    images = jnp.float32(draws.normal(size=(batch, 224, 224, 3)))
    data = images, jnp.int32(draws.integers(_CLASSES, size=batch))

    def update(parameters: Parameters, *data: jax.Array) -> tuple[Parameters, jax.Array]:
        loss, gradients = jax.value_and_grad(_loss)(parameters, *data)
        return jax.tree.map(lambda value, slope: value - 1e-3 * slope, parameters, gradients), loss

    compiled = jax.jit(update).lower(parameters, *data).compile()

    def step() -> float:
        nonlocal parameters
        parameters, loss = jax.block_until_ready(compiled(parameters, *data))
        return float(loss)

    return step
