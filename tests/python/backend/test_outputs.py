"""What a compiled function writes: its outputs, and the inputs that it mutates."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

import onekernel
from backend.common import assert_like_eager, assert_same, compiled, mlp, opaque


def test_a_later_call_leaves_an_earlier_output_alone(device):
    model, x = mlp(device), torch.randn(2, 8, device=device)
    fast = compiled(model)
    first = fast(x)
    second = fast(x + 1)
    assert_same((first, second), (model(x), model(x + 1)))


def twins(x):
    return x + 1, x + 1, x.clone(), x.t().clone()


def views_of_a_result(x):
    y = x.exp()
    return y, y.t(), y[1:, ::2], y[0].expand(3, -1), *y.split(2)


def views_without_their_base(x):
    y = x.exp()
    return y[1], y[1:3], x.cos().t(), x.sin()[:, 2], x.tanh().view(-1)


def views_of_an_input(x):
    return x, x.t(), x[1:], x.detach(), x * 2


def results_that_decompose_to_views(x):
    return torch.view_copy(x, [24]), torch.cat([x]), x.repeat(1, 1), x.roll(0)


def other_layouts(x):
    images = x.view(1, 2, 2, 6).permute(0, 3, 1, 2)
    heads = x.view(1, 2, 2, 6).transpose(1, 2)
    return (
        x.t() * 2,
        functional.avg_pool2d(images, 1),
        functional.interpolate(images, scale_factor=2),
        functional.scaled_dot_product_attention(heads, heads, heads),
        functional.layer_norm(x.t(), [4]),
        x.t().softmax(0),
        x.t().triu(),
    )


@pytest.mark.parametrize(
    "function",
    [
        twins,
        views_of_a_result,
        views_without_their_base,
        views_of_an_input,
        results_that_decompose_to_views,
        other_layouts,
    ],
)
@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_outputs_lie_in_memory_as_in_eager(device, record, function, dynamic):
    assert_like_eager(function, torch.randn(4, 6, device=device), dynamic=dynamic)
    assert len(record.launches) == 2


def read_around_a_write(x, y):
    before = x * y
    x.add_(y)
    return before, x * y


def write_through_views(x, y):
    x[1].mul_(2)
    x[:, ::2] -= y[:, 1::2]
    y.t()[0] = 7
    return x[1:], y


def swap(x, y):
    kept = x.clone()
    x.copy_(y)
    y.copy_(kept)


def shift(x, y):
    x.copy_(x.roll(1, 0) + x.sum())
    y.copy_(y.flip(1))


def store_a_result(x, y):
    result = y + 1
    x.copy_(result)
    return result


def change_the_shape(x, y):
    x.add_(1).t_()
    return x.sum() + y


@pytest.mark.parametrize(
    "function", [read_around_a_write, write_through_views, swap, shift, store_a_result, change_the_shape]
)
def test_an_input_is_mutated_once_a_call(device, record, function):
    x, y = torch.randn(2, 4, 6, device=device)
    assert_like_eager(function, x.clone(), y.clone(), dynamic=False)
    assert len(record.launches) == 2


def test_a_mutation_leaves_the_gaps_in_a_strided_input_alone(device):
    memory = torch.randn(6, 9, device=device)
    want = memory.clone()
    want[1::2, 2:7].t().mul_(3)
    compiled(lambda x: x.mul_(3))(memory[1::2, 2:7].t())
    assert_same(memory, want)


def test_buffers_are_mutated_once_a_call(device):
    model = nn.BatchNorm1d(8).to(device)
    eager, fast = copy.deepcopy(model), compiled(model)
    for _ in range(2):
        x = torch.randn(6, 8, device=device)
        assert_same(fast(x), eager(x))
        assert_same(model.state_dict(), eager.state_dict())


def test_autograd_hears_of_a_mutation(device):
    x, weight = torch.randn(3, device=device), torch.randn(3, device=device, requires_grad=True)
    loss = (x * weight).sum()
    compiled(lambda x: x.mul_(2))(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def append(cache, position, row):
    cache.index_copy_(0, position, row)
    return cache, cache[2:]


def test_a_mutated_input_that_is_returned_is_not_copied(device, record):
    inputs = (
        torch.randn(9, 4, device=device),
        torch.tensor([5], device=device),
        torch.randn(1, 4, device=device),
    )
    assert_like_eager(append, *inputs)
    assert sorted(record.launches[0]) == sorted(it.data_ptr() for it in inputs)


def test_a_cache_is_not_copied_for_a_fallback_that_reads_it(device, record):
    def function(cache, position, row):
        return opaque(append(cache, position, row)[0]).sum()

    inputs = (
        torch.randn(9, 4, device=device),
        torch.tensor([5], device=device),
        torch.randn(1, 4, device=device),
    )
    with pytest.warns(onekernel.FallbackWarning):
        assert_like_eager(function, *inputs)
    assert sorted(record.launches[0]) == sorted(it.data_ptr() for it in inputs)


def add_then_read(x, y):
    x.add_(1)
    return x * y


@pytest.mark.usefixtures("allow_fallbacks")
@pytest.mark.parametrize(
    "views",
    [lambda m: (m, m), lambda m: (m[:3], m[1:]), lambda m: (m[:, 0], m[:, 1]), lambda m: (m[:2], m[2:])],
    ids=["same", "overlapping", "interleaved", "halves"],
)
def test_inputs_may_share_memory_with_one_that_is_mutated(device, views):
    memory = torch.randn(4, 6, device=device)
    theirs = memory.clone()
    assert_same(compiled(add_then_read)(*views(memory)), add_then_read(*views(theirs)))
    assert_same(memory, theirs)


def test_an_overlap_that_was_not_there_when_compiling_is_refused(device):
    fast, memory = compiled(add_then_read), torch.zeros(8, device=device)
    fast(torch.zeros(4, device=device), torch.zeros(4, device=device))
    for x, y in [(memory[:4], memory[3:7]), (memory[3:7], memory[:4])]:
        with pytest.raises(onekernel.InputError, match="may share memory with another input"):
            fast(x, y)
    assert not memory.any()
    fast(memory[4:], memory[:4])
    assert memory.tolist() == [0] * 4 + [1] * 4
