"""A PyTorch that has lost a private name that we use still runs, with a warning."""

import re
from pathlib import Path

import pytest
from support import run_python

import convtune
from convtune.torch import _stock

PACKAGE = Path(convtune.__file__).parent
# Only list_problems() and compare() need these.
LISTING = ["_subclasses.fake_tensor.FakeTensorMode", "utils._python_dispatch.TorchDispatchMode"]


def test_each_private_name_of_pytorchs_is_checked_or_has_a_fallback():
    used = set()
    for file in (PACKAGE / "torch").glob("*.py"):
        if file.stem not in ("_compare", "_layer_calls", "_step"):  # enable() imports none of them
            used.update(re.findall(r"(?<![\w.])torch\.(_C\.\w+)", file.read_text()))
    assert used - set(_stock._PRIVATE_NAMES) == {"_C.__file__", "_C._dynamo"}


def test_pytorch_without_each_name():
    needed = [name for name in _stock._PRIVATE_NAMES if not name.startswith("ops.")]
    optional = [
        "_C._dynamo.guards._torchinductor_thputils_unpack_int",
        "_C._profiler._RecordFunctionFast",
        "autograd.profiler._is_profiler_enabled",
        *LISTING,
    ]
    printed = run_python(f"""
        import os, traceback, warnings, torch, convtune
        def try_without(name):
            owner, _, last = f"torch.{{name}}".rpartition(".")
            delattr(eval(owner), last)
            import convtune.torch
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                convtune.torch.enable(mode="estimate", matmul=True)
            x = torch.ones(1, 1, 4)
            assert torch.conv1d(x, x).item() == torch.conv1d(x, x).item() == 4
            calls = convtune.stats()["calls"]
            if not convtune.torch.is_enabled():
                assert convtune.torch.conv1d(x, x).item() == convtune.torch.linear(x, x[0]) == 4
            named = [name in str(each.message) for each in caught]
            print(convtune.torch.is_enabled(), named, calls, flush=True)
        for name in {needed + optional}:
            if os.fork() == 0:
                try:
                    try_without(name)
                except Exception:
                    print(name, repr(traceback.format_exc()), flush=True)
                os._exit(0)
            os.wait()
    """)
    expected = ["False [True] 0"] * len(needed) + ["True [] 2"] * len(optional)
    assert printed.splitlines() == expected


def test_pytorch_without_an_operator(monkeypatch):
    monkeypatch.setattr(_stock, "_PRIVATE_NAMES", ("ops.aten._gone",))
    monkeypatch.setattr(_stock, "why_unsupported", _stock.why_unsupported.__wrapped__)
    with pytest.warns(convtune.ConvtuneWarning, match="has no torch.ops.aten._gone"):
        convtune.torch.enable()
    assert not convtune.torch.is_enabled()
