"""The examples, beside the same training without convtune."""

import importlib.util
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from support import DEVICE, FULL, ROOT, only_in_full, run
from torch.optim.optimizer import register_optimizer_step_pre_hook

import convtune
import convtune.jax
import convtune.torch

STEPS = 30
UNET = ROOT / "examples/torch_unet_ddp.py"


def load(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[path.stem])
    return sys.modules[path.stem]


def assert_follows(losses, stock):
    np.testing.assert_allclose(losses, stock, rtol=1e-3 if DEVICE == "cpu" else 5e-2)
    assert losses[-1] < losses[0] / 2


def test_flax_cnn_follows_the_stock_curve(monkeypatch, capsys):
    example = load(ROOT / "examples/flax_cnn.py")
    stock = example.train(STEPS)
    monkeypatch.setattr(sys, "argv", ["flax_cnn.py", f"--steps={STEPS}"])
    try:
        example.main()
    finally:
        convtune.jax.disable()
    result = json.loads(capsys.readouterr().out)
    assert_follows(result["losses"], stock)
    assert (result["stats"]["calls"], result["stats"]["delegated"]) == (5 * STEPS, 0)


def train_ranks(*options, **variables):
    launch = ["torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    arguments = [UNET, f"--steps={STEPS}", f"--device={DEVICE}", *options]
    variables |= {"OMP_NUM_THREADS": 1, "GLOO_SOCKET_IFNAME": "lo"}
    lines = run(sys.executable, "-m", *launch, *arguments, **variables).splitlines()
    return sorted(map(json.loads, lines), key=lambda result: result["rank"])


def stock_curves(example):
    """Each rank's losses without convtune. Threads stand in for ranks, which take long to start."""
    if FULL:
        ranks = train_ranks(CONVTUNE_DISABLE=1)
        assert [rank["stats"]["calls"] for rank in ranks] == [0, 0]
        return [rank["losses"] for rank in ranks]

    def make_model():
        torch.manual_seed(0)
        return example.UNet().to(DEVICE)

    def average_gradients():
        for first, second in zip(*(model.parameters() for model in models), strict=True):
            second.grad.copy_(first.grad.add_(second.grad).div_(2))

    def meet(*_):
        barrier.wait(timeout=600)

    def train(rank):
        return example.train(models[rank], STEPS, torch.device(DEVICE), rank)

    models, barrier = (make_model(), make_model()), threading.Barrier(2, average_gradients)
    calls = convtune.stats()["calls"]
    with register_optimizer_step_pre_hook(meet), ThreadPoolExecutor(2) as pool:
        curves = list(pool.map(train, range(2)))
    assert convtune.stats()["calls"] == calls
    return curves


def test_unet_records_tunes_elsewhere_and_trains_without_measuring(tmp_path, monkeypatch):
    example, record = load(UNET), tmp_path / "job.txt"
    monkeypatch.setenv("CONVTUNE_RECORD", str(record))
    with convtune.torch.enable(mode="estimate"):
        example.train(example.UNet().to(DEVICE), 1, torch.device(DEVICE), 0)
    monkeypatch.delenv("CONVTUNE_RECORD")
    run(sys.executable, "-m", "convtune", "tune", "--device", DEVICE, "--threads", 1, record)

    ranks = train_ranks()
    for ours, stock in zip(ranks, stock_curves(example), strict=True):
        assert_follows(ours["losses"], stock)
        counts = {"calls": 11 * STEPS, "delegated": 0, "fallbacks": 0, "measured": 0, "plans": 11}
        assert {name: ours["stats"][name] for name in counts} == counts
    assert len(ranks) == 2


@only_in_full
def test_the_compiled_unet_follows_the_stock_curve():
    for ours, stock in zip(train_ranks("--compile"), stock_curves(load(UNET)), strict=True):
        assert_follows(ours["losses"], stock)
        assert ours["stats"]["calls"] == 11 * STEPS


@only_in_full
def test_ranks_share_the_measuring():
    assert sum(rank["stats"]["measured"] for rank in train_ranks(CONVTUNE_MODE="measure")) == 11
