"""backend="convtune" with Inductor's C++ and its caches."""

import pytest
import torch
from chains import Residual, random_chain, randomized
from compile_support import assert_fused, check, fused
from support import only_in_full, run_python
from torch import nn
from torch._dynamo.utils import counters

pytestmark = pytest.mark.filterwarnings("error::convtune.ConvtuneWarning")


def test_a_block(unmeasured):
    torch.manual_seed(0)
    block = Residual(
        nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 3, padding=1)
    )
    counters.clear()
    ours, stock = check(randomized(block), torch.randn(3, 4, 7, 6))
    assert all(ours[name].stride() == stock[name].stride() for name in stock)
    assert_fused("fwd stats=channel", "fwd a_norm=channel a_act=relu residual=1")
    assert not counters["inductor"]["fxgraph_cache_bypass"]


@only_in_full
@pytest.mark.parametrize(("seed", "dynamic"), [(1000, False), (1001, False), (1002, True)])
def test_random_chains(seed, dynamic, unmeasured):
    # A gradient of seed 1002 cancels to nearly 0, and stock's error in it depends on the layout.
    check(*random_chain(seed), dynamic=dynamic, both_layouts=True)
    assert len(fused()) >= 6


@only_in_full
def test_a_wrapper_in_cpp(unmeasured):
    torch.manual_seed(0)
    layers = nn.Conv2d(4, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 1)
    options = {"convtune.fuse": True, "cpp_wrapper": True}
    check(randomized(nn.Sequential(*layers)), torch.randn(3, 4, 7, 6), options=options)
    assert_fused("fwd stats=channel", "dgrad gate_norm=channel gate_act=relu")


@only_in_full
def test_it_needs_no_import_and_shares_no_cached_graph():
    script = """
        import torch
        from torch._dynamo.utils import counters
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Conv1d(2, 2, 1), torch.nn.ReLU())
        x = torch.randn(2, 2, 5)
        for backend, fuse in ("convtune", True), ("inductor", None), ("convtune", False):
            torch.compiler.reset()
            options = None if fuse is None else {"convtune.fuse": fuse}
            with torch.no_grad():
                y = torch.compile(model, backend=backend, options=options)(x)
                torch.testing.assert_close(y, model(x))
            import convtune
            print(["act=relu" in row.problem for row in convtune.rows()])
            convtune.reset()
        print(counters["inductor"]["fxgraph_cache_hit"])
    """
    first, second = (run_python(script).splitlines() for _ in range(2))
    assert first[:3] == second[:3] == ["[True]", "[]", "[False]"]
    assert second[3] == "3"
