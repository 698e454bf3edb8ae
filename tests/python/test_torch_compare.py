"""convtune.torch.compare, and how reports look in a notebook."""

import collections
import copy
import dataclasses
import html.parser
import math
import pickle
import random

import numpy as np
import pytest
import torch
from support import DEVICE
from torch import nn

import convtune
import convtune.torch
from convtune.torch import _compare, _launch, _override, compare

pytestmark = pytest.mark.usefixtures("unmeasured")

NAME = "<script>alert('$x$ & y')</script>\n"


@dataclasses.dataclass
class Output:
    logits: torch.Tensor
    extras: dict


class Net(nn.Module):
    """Has each kind of state, draws from each generator, and writes to its input."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.utils.parametrizations.spectral_norm(nn.Conv2d(3, 8, 3, padding=1))
        self.norm, self.drop = nn.BatchNorm2d(8), nn.Dropout(0.5)
        self.twice = nn.Conv2d(8, 8, 3, padding=1)
        self.odd = nn.ModuleDict({NAME: nn.ConvTranspose2d(8, 4, 2, 2)})
        self.unused, self.head = nn.Conv2d(1, 1, 1), nn.Linear(16, 5)
        self.steps, self.total = 0, torch.zeros(())
        self.to(DEVICE)

    def forward(self, x, *, scale=1.0):
        self.steps += 1
        self.total += 1
        x = self.drop(self.norm(self.stem(x.mul_(scale))).tanh())
        x = self.twice(self.twice(x)) * (1 + random.random() + np.random.rand())
        return Output(self.head(self.odd[NAME](x)), {"mask": x > 100, "note": None})


def images():
    return torch.randn(2, 3, 8, 8, device=DEVICE)


def parsed(text):
    """The tags and the pieces of text."""
    tags, words, parser = set(), [], html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), words.append
    parser.feed(text)
    return tags, words


def test_layers_and_step():
    found = compare(Net(), images(), scale=2.0, rounds=1)
    assert [layer[:2] for layer in found.layers] == [("stem", 1), ("twice", 2), (f"odd.{NAME}", 1)]
    algorithms = {row.algorithm for row in convtune.rows()}
    for layer in found.layers:
        assert layer.stock_seconds > 0 < layer.seconds and layer.difference < 5e-3
        assert {each.split()[-1] for each in layer.algorithm.split(", ")} <= algorithms
    assert found.output_difference < 5e-3 and found.gradient_difference < 5e-3
    assert found.speedup == found.stock_seconds / found.seconds == found.speedup_range[0]


def test_a_wrong_kernel_shows_in_its_layer_and_in_the_step(monkeypatch):
    run_ours = _launch.run_ours

    def spoiled(launch, *operands):
        is_spoiled = "k=8 filter=2x2" in launch.line and "pass=dgrad" in launch.line
        return run_ours(launch, *operands) * (1.5 if is_spoiled else 1)

    monkeypatch.setattr(_launch, "run_ours", spoiled)
    monkeypatch.setattr(_override, "_put_behind_compiled_kernels", bool)  # which would bypass it
    found = compare(Net(), images(), rounds=1)
    assert [round(layer.difference, 1) for layer in found.layers] == [0, 0, 0.5]
    assert found.output_difference > 0.1 and found.gradient_difference > 0.01


def test_differences_see_nan_and_infinity():
    def of(ours, stock):
        return _compare.difference([torch.tensor(ours)], [torch.tensor(stock)])

    assert of([3.0, 5, math.nan, math.inf], [3.0, 4, math.nan, math.inf]) == 0.2
    assert of([0.0], [0.0]) == 0
    assert of([math.nan], [1.0]) == of([1.0], [math.inf]) == of([1.0], [0.0]) == math.inf
    assert of([1.0, 1.0], [1.0]) == math.inf


@pytest.mark.parametrize("fails", [False, True])
def test_all_is_left_as_it_was(fails):
    model, x = Net(), images()
    model(x.clone()).logits.sum().backward()
    pending = model(x.clone()).logits.sum()
    if fails:
        model.head.register_forward_hook(lambda *_: None if model.steps < 4 else 1 / 0)

    def state():
        gradients = [each.grad for each in model.parameters()]
        tensors = [*model.state_dict().values(), *gradients, model.total, x, torch.get_rng_state()]
        return (
            [None if each is None else each.tolist() for each in tensors],
            [(id(each), each._version) for each in (*model.parameters(), *model.buffers())],
            (model.steps, model.training, random.getstate(), np.random.get_state()[1:3][1]),
            (convtune.torch.is_enabled(), _launch.settings, torch.is_grad_enabled()),
        )

    with convtune.torch.enable(workspace="1M"):
        before = state()
        if fails:
            pytest.raises(ZeroDivisionError, compare, model, x, rounds=1)
        else:
            assert "workspace=1M" in compare(model, x, rounds=1).conditions
        assert state() == before
    pending.backward()


def test_the_sides_take_turns_after_warming_up():
    model, sides = nn.Conv1d(2, 2, 1).to(DEVICE), []
    model.register_forward_hook(lambda *_: sides.append("so"[convtune.torch.is_enabled()]))
    compare(model, torch.ones(1, 2, 3, device=DEVICE), rounds=3)
    # For the values, to catch the layers, to warm up, and three rounds.
    assert "".join(sides) == "os" + "s" + "os" + "so" + "os" + "so"
    assert not convtune.torch.is_enabled()


def test_eval_mode_runs_forward_unless_asked():
    model = Net().eval()
    with torch.inference_mode():
        found = compare(model, images(), rounds=1)
    assert found.gradient_difference is None and len(found.layers) == 3
    assert not any("wgrad" in row.problem for row in convtune.rows())
    with torch.no_grad():
        assert compare(model, images(), backward=True, rounds=1).gradient_difference < 5e-3


def test_backward_calls_belong_to_their_layers_and_follow_the_loss(monkeypatch):
    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.query, self.key, self.aside = (nn.Linear(4, size) for size in (6, 6, 7))

        def forward(self, *, tokens):
            scores = self.query(tokens) @ self.key(tokens).mT
            return collections.OrderedDict(loss=scores.sum(), aside=self.aside(tokens))

    caught, capture = [], _compare.capture_calls
    monkeypatch.setattr(_compare, "capture_calls", lambda *a: caught.extend(capture(*a)) or caught)
    tokens = torch.ones(2, 3, 4, device=DEVICE, requires_grad=True)
    compare(Attention().to(DEVICE), tokens=tokens, matmul=True, rounds=1)
    counts = collections.Counter(call.layer for call in caught)
    assert counts == {"query": 3, "key": 3, "Attention": 3, "aside": 1} and tokens.grad is None


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_compiled_model_keeps_its_names():
    model = torch.compile(nn.Sequential(nn.Conv1d(2, 2, 1)).to(DEVICE), backend="eager")
    found = compare(model, torch.ones(1, 2, 3, device=DEVICE), rounds=1)
    assert found.title.startswith("Sequential") and [each.name for each in found.layers] == ["0"]


def test_it_tunes_unless_a_mode_is_set(monkeypatch):
    monkeypatch.delenv("CONVTUNE_MODE")
    compare(nn.Conv1d(2, 2, 1).to(DEVICE).eval(), torch.ones(1, 2, 3, device=DEVICE), rounds=1)
    assert [row.source for row in convtune.rows()] == ["measured"]


def test_mistakes_are_named(monkeypatch):
    with pytest.raises(TypeError, match="not builtin_function"):
        compare(torch.relu, images())
    with pytest.raises(ValueError, match="rounds"):
        compare(Net(), images(), rounds=0)
    with pytest.raises(ValueError, match="lazy"):
        compare(nn.LazyConv2d(2, 1), images())
    assert "matmul=True" in str(compare(nn.Linear(8, 2).to(DEVICE), images(), rounds=1))
    monkeypatch.setenv("CONVTUNE_DISABLE", "1")
    with pytest.raises(convtune.UnsupportedError, match="CONVTUNE_DISABLE"):
        compare(Net(), images())


def test_names_stay_text_in_each_form(tmp_path):
    found = compare(Net(), images(), rounds=1)
    found.save(tmp_path / "page.html")
    page, shown = (tmp_path / "page.html").read_text(), f"odd.{NAME[:-1]}\\n"
    assert any(line.startswith(shown) for line in str(found).splitlines())
    for text in (page, found._repr_html_()):
        tags, words = parsed(text)
        assert "table" in tags and "script" not in tags and {shown, "whole step"} <= set(words)
    assert "style" not in tags, "it would restyle the whole notebook"
    assert ".figures{" in page and "http:" not in page


def test_report_and_enable_in_a_notebook():
    with convtune.torch.enable():
        enabled = convtune.torch.enable("64M", math="strict", matmul=True)
        Net()(images())
    assert repr(enabled) == (
        "convtune runs PyTorch's convolutions and products "
        "(mode=estimate, math=strict, workspace=64M)"
    )
    report = convtune.report()
    assert isinstance(report, str) and repr(report) == report == pickle.loads(pickle.dumps(report))
    words = parsed(copy.copy(report)._repr_html_())[1]
    assert convtune.rows() and all(row.algorithm in words for row in convtune.rows())
