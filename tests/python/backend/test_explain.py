import copy
import threading

import pytest
import torch
from torch import nn
from torch._dynamo.eval_frame import _debug_get_cache_entry_list
from torch._dynamo.utils import counters

import onekernel
from backend.common import assert_same, compiled, mlp, opaque


def test_a_whole_module_is_one_kernel_each_way(device):
    model, x = mlp(device), torch.randn(3, 8, device=device)
    report = onekernel.explain(compiled(model), x)
    assert (report.kernels, report.fallbacks) == (1, [])
    [plan] = report.plans
    assert plan.print_stages().count("\nstage ") == plan.stages
    assert plan.print_graph().count(" = matmul ") == 2
    assert str(report).startswith(f"1 kernel, 0 fallbacks\n  kernel 1 on {plan.target}: ")

    report = onekernel.explain(model, input=x, backward=True)
    assert [plan.backward for plan in report.plans] == [False, True]
    assert all(parameter.grad is None for parameter in model.parameters())


def test_each_fallback_is_listed_with_its_reason_and_place():
    def function(x):
        for _ in range(2):
            x = opaque(x + 1)
        return x.double().sin()

    report = onekernel.explain(function, torch.ones(3))
    assert report.kernels == 2
    assert [(it.operator.split(".")[1], it.reason) for it in report.fallbacks] == [
        *[("opaque", "it is a custom operator")] * 2,
        ("_to_copy", "the kernel has no float64"),
        ("sin", "the kernel has no float64"),
    ]
    assert report.fallbacks[-1].location == f"{__file__}:{function.__code__.co_firstlineno + 3}"
    assert "in PyTorch, 2 times: onekernel_tests.opaque.default at " in str(report)


def test_what_dynamo_leaves_out_is_listed():
    def breaks(x):
        return (x + 1).nonzero() * 2

    def breaks_in_a_loop(x):
        for _ in range(2):
            x = x.cos()
            print(end="")
        return x

    report = onekernel.explain(breaks, torch.ones(3))
    assert report.kernels == 2
    assert [it.operator for it in report.fallbacks] == ["graph break", "aten.nonzero.default"]
    assert "Dynamic shape" in report.fallbacks[0].reason
    # Dynamo gives up on the whole function.
    report = onekernel.explain(breaks_in_a_loop, torch.ones(3))
    assert [it.operator for it in report.fallbacks].count("aten.cos.default") == 2


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(4)
        self.outside = nn.BatchNorm1d(4)
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        self.norm.weight.data.mul_(2)
        x = self.norm(x.add_(1)) + torch.rand_like(x)
        return torch.compiler.disable(self.outside.forward)(x)


@pytest.mark.parametrize("through_a_closure", [False, True])
def test_the_module_the_inputs_and_the_generator_are_left_as_they_were(device, through_a_closure):
    model, x = Stateful().to(device), torch.randn(5, 4, device=device)

    def state():
        torch_state = torch.cuda.get_rng_state() if device == "cuda" else torch.get_rng_state()
        return copy.deepcopy([model.state_dict(), x, torch_state])

    before = state()
    assert onekernel.explain((lambda x: model(x)) if through_a_closure else model, x).kernels > 0
    torch.testing.assert_close(state(), before, rtol=0, atol=0)
    assert through_a_closure or model.calls == 0


def test_no_weight_is_copied():
    class Peek(nn.Linear):
        @torch.compiler.disable
        def forward(self, x):
            seen.append((self.weight.data_ptr(), x.data_ptr()))

    seen, model, x = [], Peek(4, 4), torch.ones(4)
    onekernel.explain(model, x)
    assert seen == [(model.weight.data_ptr(), x.data_ptr())]


def test_other_compiled_functions_are_not_disturbed(record):
    def function(x):
        x = x + 1
        torch._dynamo.graph_break()
        return x * 2

    other, x = compiled(lambda x: x - 1), torch.ones(3)
    other(x)
    for size in (4, 5):
        onekernel.explain(function, torch.ones(size))
    assert not _debug_get_cache_entry_list(function)

    graphs = counters["stats"]["unique_graphs"]
    other(x)
    assert counters["stats"]["unique_graphs"] == graphs
    with pytest.warns(onekernel.FallbackWarning, match="graph break"):
        assert_same(compiled(function)(x), function(x))
    assert record.sizes_vary == [False] * 3


def test_a_model_without_memory_can_be_planned():
    with torch.device("meta"):
        report = onekernel.explain(nn.Linear(1 << 16, 1 << 16), torch.empty(1, 1 << 16))
    assert (report.kernels, report.fallbacks) == (1, [])


def test_bad_arguments_are_refused():
    x, locked = torch.ones(2), nn.Identity()
    locked.lock = threading.Lock()
    with pytest.raises(onekernel.InputError, match="a module or a function, not str"):
        onekernel.explain("gpt2", x)
    with pytest.raises(onekernel.InputError, match="no output of this call needs a gradient"):
        onekernel.explain(torch.sin, x, backward=True)
    with pytest.raises(onekernel.InputError, match=r"cannot make one.*lock.*pass a function"):
        onekernel.explain(locked, x)
