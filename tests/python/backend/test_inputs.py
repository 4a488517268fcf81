"""What a compiled function reads: layouts, weights that change, sizes that change."""

import copy
import gc
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch.multiprocessing.reductions import StorageWeakRef

import onekernel
from backend.common import assert_like_eager, assert_same, compiled, mlp
from onekernel.backend import _kernel

pytestmark = pytest.mark.usefixtures("no_grad")

LAYOUTS = {
    "transposed": lambda x: x[:64].view(8, 8).t(),
    "sliced": lambda x: x[:256].view(16, 16)[1::2, 3:11],
    "expanded": lambda x: x[:8].expand(8, 8),
    "unaligned": lambda x: x[1:65].view(8, 8),
    "overlapping": lambda x: x.as_strided((8, 8), (1, 2), 5),
    "empty": lambda x: x[:0].view(0, 8),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_input_is_read_where_it_lies(device, record, layout):
    model, x = mlp(device), LAYOUTS[layout](torch.randn(300, device=device))
    assert_same(compiled(model)(x), model(x))
    [addresses] = record.launches
    assert {x.data_ptr(), *(it.data_ptr() for it in model.parameters())} <= set(addresses)


def test_one_kernel_takes_inputs_at_any_offset(device, record):
    model, memory = mlp(device), torch.randn(40, device=device)
    fast = compiled(model)
    for offset in (0, 1, 2, 7):
        x = memory[offset : offset + 32].view(4, 8)
        assert_same(fast(x), model(x))
    assert len(record.graphs) == 1


class Shifted(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, 8)
        self.linear = nn.Linear(8, 8)
        self.register_buffer("shift", torch.randn(8))

    def forward(self, ids):
        return self.linear(self.table(ids)) + self.shift


def test_the_next_call_sees_any_change_to_the_weights(device):
    model, ids = Shifted().to(device), torch.tensor([3, 1], device=device)
    linear, fast = model.linear, compiled(model)
    changes = [
        lambda: model.load_state_dict(Shifted().state_dict()),
        lambda: linear.weight.mul_(2),
        lambda: linear.weight.data.add_(1),
        lambda: setattr(linear.weight, "data", torch.randn_like(linear.weight)),
        lambda: setattr(linear.weight, "data", linear.weight.data.t()),
        lambda: setattr(linear, "bias", nn.Parameter(torch.randn_like(linear.bias))),
        lambda: setattr(model, "shift", torch.randn_like(model.shift)),
    ]
    before = fast(ids)
    for change in changes:
        change()
        assert not torch.allclose(model(ids), before)
        before = fast(ids)
        assert_same(before, model(ids))


@pytest.mark.parametrize("change", [torch.Tensor.bfloat16, lambda weight: weight[:2].clone()])
def test_a_weight_that_changed_behind_dynamos_back_is_never_misread(device, change):
    model, ids = Shifted().to(device), torch.tensor([0, 1], device=device)
    fast = compiled(model)
    fast(ids)
    model.table.weight.data = change(model.table.weight.data)
    with pytest.raises(onekernel.InputError, match=r"compiled as float32\[5, 8\].*torch.compiler.reset"):
        fast(ids)


def test_instances_of_a_module_have_their_own_weights(device):
    ids = torch.tensor([3, 1], device=device)
    for model in (Shifted().to(device), Shifted().to(device)):
        assert_same(compiled(model)(ids), model(ids))


def test_batches_of_any_size_share_one_compile(device, record):
    model = mlp(device)
    fast = compiled(model)
    before = counters["stats"]["unique_graphs"]
    for batch in (1, 2, 7, 3, 2, 7, 1):
        x = torch.randn(batch, 8, device=device)
        assert_same(fast(x), model(x))
    # Dynamo first takes every size as fixed, and never lets one that varies be 1.
    assert counters["stats"]["unique_graphs"] - before == 2
    assert record.sizes_vary == [False, True, True, True]
    assert len(record.launches) == 7


def test_only_so_many_plans_are_kept(record, monkeypatch):
    monkeypatch.setattr(_kernel, "KEPT_PLANS", 2)
    fast = compiled(lambda x: x.sum(0), dynamic=True)
    for size in (2, 3, 4, 4, 3, 2):
        assert fast(torch.ones(size)) == size
    assert len(record.graphs) == 4


def test_sizes_and_strides_may_vary_in_every_way(device):
    def function(x, count):
        y = (x[:count] * x.shape[1]).transpose(0, 1).cos()
        return y, y.sum(1).view(-1, 1), x.shape[0] + count

    fast = compiled(function, dynamic=True)
    for rows, columns, step, count in [(5, 3, 2, 2), (9, 4, 2, 3), (9, 4, 3, 3), (9, 4, 3, 6)]:
        x = torch.randn(rows, columns * step, device=device)[:, ::step]
        assert_same(fast(x, count), function(x, count))


def test_a_float_that_changes_needs_no_new_plan(device, record):
    fast, x = compiled(lambda x, rate: x * rate + rate / 2), torch.randn(5, device=device)
    for rate in (0.5, 0.25, -3.0, 1e-3):
        assert_same(fast(x, rate), x * rate + rate / 2)
    assert (len(record.graphs), len(record.launches)) == (2, 4)


def test_numpys_arithmetic_on_a_size_splits_no_kernel(device, record):
    assert_like_eager(lambda x: (x @ x.T / np.sqrt(x.shape[1])).softmax(-1), torch.randn(4, 8, device=device))
    assert len(record.launches) == 2


def test_single_numbers_and_constants_on_the_cpu_join_the_kernel(device, record):
    def function(x, scale):
        table = torch.tensor([1.0, 2.0, 4.0]).to(x.device)
        return x * (scale + 1) * torch.tensor(2.0) + torch.arange(3).to(x.device) + table

    assert_like_eager(function, torch.randn(3, device=device), torch.tensor(0.5))
    assert len(record.launches) == 2


def test_a_lazily_negated_input_keeps_its_sign(device):
    x = torch.randn(4, dtype=torch.complex64, device=device).conj().imag
    with pytest.warns(onekernel.FallbackWarning, match="negated"):
        assert_same(compiled(lambda x: x + 1)(x), x + 1)


def test_an_index_out_of_range_is_an_error_and_harms_no_later_call(device):
    model, ids = Shifted().to(device), torch.tensor([3, 1], device=device)
    fast = compiled(model)

    def call_and_wait():
        # A GPU reports the fault at the launch after it.
        fast(ids + 2).cpu()
        fast(ids)

    with pytest.raises(onekernel.InputError, match="index"):
        call_and_wait()
    assert_same(fast(ids), model(ids))


def test_frozen_weights_are_packed_copies(device, record):
    first = nn.Sequential(nn.Linear(7, 9), nn.Tanh(), nn.Linear(9, 3)).to(device)
    first[2].weight.data = first[2].weight.data.t().contiguous().t()
    models = [first, copy.deepcopy(first).apply(lambda it: getattr(it, "reset_parameters", int)())]
    originals = copy.deepcopy(models)
    fast = [compiled(model, options={"freeze": True}) for model in models]

    for batch in (1, 2):
        x = torch.randn(batch, 7, device=device)
        for function, original in zip(fast, originals, strict=True):
            assert_same(function(x), original(x))
        first[0].weight.zero_()

    assert not {it.data_ptr() for it in first.parameters()} & set(record.launches[0])
    # Both graphs read the same four copies.
    assert len(set(record.launches[0][:-1]) & set(record.launches[2][:-1])) >= 4
    copies = onekernel.backend.backend._frozen._copies
    assert [list(copies[first[i].weight]) for i in (0, 2)] == [[(8, 1)], [(12, 1)]]

    torch.compiler.reset()
    assert_same(fast[0](x), first(x))


def test_a_frozen_copy_goes_with_its_parameter():
    model = nn.Linear(4, 4)
    fast = compiled(model, options={"freeze": True})
    fast(torch.ones(4))
    copy_of_bias = weakref.ref(onekernel.backend.backend._frozen._copies[model.bias][(1,)])
    model.bias = nn.Parameter(torch.zeros(4))
    gc.collect()
    assert copy_of_bias() is None
    assert_same(fast(torch.ones(4)), model(torch.ones(4)))


@pytest.mark.parametrize("run", [onekernel.explain, lambda model, x: compiled(model)(x).sum().backward()])
def test_nothing_keeps_a_deleted_models_memory(device, run):
    model, x = mlp(device), torch.randn(2, 8, device=device)
    memories = [StorageWeakRef(it.untyped_storage()) for it in (x, *model.parameters())]
    with torch.enable_grad():
        run(model, x)
    del model, x
    gc.collect()
    assert all(memory.expired() for memory in memories)
