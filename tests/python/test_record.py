"""CONVTUNE_RECORD counts what the frameworks run, whichever kernel takes the calls."""

import collections
import re

import jax
import jax.numpy as jnp
import pytest
import torch
import torchvision

import convtune.jax
import convtune.torch


@pytest.fixture
def record(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVTUNE_RECORD", str(tmp_path / "job.txt"))
    return tmp_path / "job.txt"


def counts(text):
    found = collections.Counter()
    for line, count in re.findall(r"^(.*?) +count=(\d+) *$", text, re.MULTILINE):
        found[line] += int(count)
    assert len(found) == len(text.splitlines()), text
    return found


@pytest.mark.parametrize("only", ["!torch", "torch"])
def test_steps_of_resnet18(record, only):
    with torch.device("meta"):
        model = torchvision.models.resnet18()
    model, x = model.to_empty(device="cpu"), torch.zeros(2, 3, 16, 16)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.zero_()
    with convtune.torch.enable(mode="estimate", only=only):
        for _ in range(2):
            model(x).sum().backward()
        step = counts(convtune.torch.list_problems(model, x))
    assert {row.algorithm == "torch" for row in convtune.rows()} == {only == "torch"}
    assert step.total() == 3 * 20 - 1 and counts(record.read_text()) == step + step


def test_jax_counts_each_turn_of_a_loop_even_of_problems_that_xla_would_keep(record):
    def loss(w, x):
        def layer(x, _):
            return jax.lax.conv(x, w, (1, 1), "SAME"), None

        return jax.lax.scan(layer, x, length=3)[0].sum()

    arguments = jnp.ones((2, 2, 3, 3)), jnp.ones((1, 2, 4, 4))
    with convtune.jax.enable():
        step = jax.jit(jax.value_and_grad(loss))
        for _ in range(2):
            jax.block_until_ready(step(*arguments))
    assert list(counts(record.read_text()).values()) == [6, 6, 6]
