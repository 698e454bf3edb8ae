"""Trains a Flax CNN on scikit-learn's digits. Two lines bring in convtune.

python flax_cnn.py
CONVTUNE_DISABLE=1 python flax_cnn.py    # the same, with XLA's convolutions
"""

import argparse
import functools
import json
import sys
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from sklearn.datasets import load_digits

import convtune.jax

BATCH = 64


class Cnn(nn.Module):
    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        features = nn.gelu(nn.Conv(16, (3, 3))(images))
        features = nn.gelu(nn.Conv(32, (3, 3), strides=2)(features))
        return nn.Dense(10)(features.reshape(len(features), -1))


def loss_of(params: Any, images: jax.Array, labels: jax.Array) -> jax.Array:
    logits = Cnn().apply(params, images)
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


@functools.partial(jax.jit, static_argnums=0)
def step(optimizer: Any, params: Any, state: Any, batch: Any) -> tuple[Any, Any, jax.Array]:
    loss, gradients = jax.value_and_grad(loss_of)(params, *batch)
    updates, state = optimizer.update(gradients, state)
    return optax.apply_updates(params, updates), state, loss


def train(steps: int) -> list[float]:
    digits = load_digits()
    images = (digits.images[..., None] / 16).astype(np.float32)
    optimizer = optax.sgd(0.1, momentum=0.9)
    params = jax.jit(Cnn().init)(jax.random.key(0), images[:BATCH])
    state = optimizer.init(params)
    losses = []
    for picks in np.random.default_rng(0).integers(len(images), size=(steps, BATCH)):
        params, state, loss = step(optimizer, params, state, (images[picks], digits.target[picks]))
        losses.append(float(loss))
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints the loss of each step as JSON.")
    parser.add_argument("--steps", type=int, default=100)
    steps = parser.parse_args().steps

    convtune.jax.enable()

    print(json.dumps({"losses": train(steps), "stats": convtune.stats()}))
    print(convtune.report(), file=sys.stderr)


if __name__ == "__main__":
    main()
