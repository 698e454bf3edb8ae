"""What stock PyTorch runs also runs after enable(), with default settings."""

import io
import warnings

import pytest
import torch
from support import DEVICE, only_in_full, run_python
from torch import nn
from torch.nn import functional

import convtune
import convtune.torch

OURS = {"only": f"{DEVICE}.*"}


def at_odd_address(tensor):
    memory = bytearray(tensor.nbytes + 3)
    return torch.frombuffer(memory, dtype=tensor.dtype, offset=3).view(tensor.shape).copy_(tensor)


@pytest.mark.parametrize("mode", ["auto", "measure"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
def test_operands_at_odd_addresses(dtype, mode):
    tensors = [torch.randint(-2, 3, shape).to(dtype) for shape in ((2, 4, 9), (6, 4, 3), (6,))]
    dy = torch.ones(2, 6, 7, dtype=dtype)

    def step(place):
        placed = [place(each).requires_grad_() for each in tensors]
        y = functional.conv1d(*placed)
        return y, *torch.autograd.grad(y, placed, place(dy))

    expected = step(torch.clone)
    with convtune.torch.enable(mode=mode, only="cpu.*"):
        torch.testing.assert_close(step(at_odd_address), expected, rtol=0, atol=0)
    assert convtune.stats()["calls"] == 3


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("home", [functional, convtune.torch], ids=lambda home: home.__name__)
def test_a_traced_model_holds_pytorchs_operator(home):
    x, w = torch.randn(1, 3, 8, 8, device=DEVICE), torch.randn(4, 3, 3, 3, device=DEVICE)
    with convtune.torch.enable(**OURS):
        graph, y = torch.jit._get_trace_graph(lambda x, w: home.conv2d(x, w), (x, w))
    assert "aten::_convolution" in str(graph) and convtune.stats()["calls"] == 1
    torch.testing.assert_close(y, functional.conv2d(x, w), rtol=1e-2, atol=1e-2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_legacy_onnx_exporter():
    model, x, files = nn.Conv2d(3, 4, 3), torch.randn(1, 3, 8, 8), (io.BytesIO(), io.BytesIO())
    torch.onnx.export(model, (x,), files[0], dynamo=False)
    with convtune.torch.enable():
        torch.onnx.export(model, (x,), files[1], dynamo=False)
    assert files[0].getvalue() == files[1].getvalue()


def test_sizes_past_our_limits():
    x, w = (torch.ones(1, 1, size, dtype=torch.float64, requires_grad=True) for size in (5, 3))
    with convtune.torch.enable(), pytest.warns(convtune.ConvtuneWarning, match="limits"):
        y = functional.conv1d(x, w, stride=2**31)
        y.sum().backward()
    assert (y.item(), x.grad.sum().item()) == (3, 3)


def test_an_empty_batch_with_a_bias():
    layer = nn.Conv2d(3, 4, 3)
    with convtune.torch.enable():
        layer(torch.ones(0, 3, 5, 5)).sum().backward()
    assert layer.bias.grad.tolist() == [0] * 4


def test_an_unwritable_cache_when_warnings_are_errors(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CONVTUNE_CACHE_DIR", str(tmp_path / "file" / "cache"))
    ones = torch.ones(1, 1, 4), torch.ones(1, 1, 4)
    with warnings.catch_warnings(record=True) as shown, convtune.torch.enable(mode="measure"):
        warnings.simplefilter("error")
        assert functional.conv1d(*ones).item() == 4
        convtune.reset()
        warnings.simplefilter("error", convtune.ConvtuneWarning)
        with pytest.raises(convtune.ConvtuneWarning):
            functional.conv1d(*ones)
    assert ["cannot write the cache" in str(each.message) for each in shown] == [True]


def test_dynamo_leaves_our_kernels_alone():
    compiled_graphs = []

    def backend(graph, _):
        compiled_graphs.append(graph)
        return graph

    @torch.compiler.disable(recursive=False)
    def uncompiled(x, w):
        return torch.conv1d(x, w)

    torch.compiler.reset()
    with convtune.torch.enable():
        y = torch.compile(lambda *both: uncompiled(*both), backend=backend)(*torch.ones(2, 1, 1, 4))
    assert (y.item(), compiled_graphs, convtune.stats()["calls"]) == (4, [], 1)


def test_under_a_dispatch_mode_and_another_default_device():
    from torch.utils.flop_counter import FlopCounterMode

    x, w = torch.ones(1, 16, 8, 8), torch.ones(16, 16, 3, 3)
    counter = FlopCounterMode(display=False)
    with convtune.torch.enable(mode="measure"), counter, torch.device("meta"):
        assert functional.conv2d(x, w).eq(144).all()
    assert counter.get_total_flops() == 2 * 16 * 36 * 144


@only_in_full
@pytest.mark.parametrize(
    ("name", "shape"),
    [("microsoft/resnet-50", (2, 3, 64, 64)), ("facebook/wav2vec2-base-960h", (2, 8000))],
)
def test_a_checkpoint_fine_tunes_straight_from_the_hub(name, shape):
    pytest.importorskip("transformers")
    run_python(f"""
        import torch, transformers, convtune.torch
        def fine_tune():
            torch.manual_seed(0)
            model, x = transformers.AutoModel.from_pretrained("{name}"), torch.randn{shape}
            optimizer = torch.optim.SGD(model.parameters(), 1e-4)
            for _ in range(3):
                loss = model(x).last_hidden_state.square().mean()
                loss.backward()
                optimizer.step(), optimizer.zero_grad()
                yield loss.item()
        expected = list(fine_tune())
        convtune.torch.enable()
        torch.testing.assert_close(list(fine_tune()), expected, rtol=1e-3, atol=0)
        assert convtune.stats()["calls"] and not convtune.stats()["delegated"]
    """)
