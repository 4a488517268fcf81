"""Functions that write to their inputs, where AOTAutograd alone would be wrong."""

import pytest
import torch

import onekernel
from backend.common import assert_same, compiled


def warm_up(weight, state):
    state += 1
    return weight * (state / 10).clamp(max=1)


def running_scale(weight, state):
    y = weight / (state[:3] + 1).sqrt()
    state.mul_(0.5).add_(7)
    return y


def carried(weight, state):
    y = weight * state.clone()
    state.copy_(y.detach())
    return y


@pytest.mark.parametrize("function", [warm_up, running_scale, carried])
def test_gradients_use_a_buffer_as_it_was_at_each_call(device, function):
    def twice(run):
        weight = torch.full((3,), 2.0, device=device, requires_grad=True)
        state = torch.arange(1.0, 4, device=device)
        (run(weight, state).sum() + run(weight, state).sum()).backward()
        return weight.grad, state

    assert_same(twice(compiled(function, fullgraph=True)), twice(function))


@pytest.mark.usefixtures("allow_fallbacks")
def test_views_of_one_tensor_are_written_at_each_calls_offsets(device):
    def store(keys, values, x):
        keys.add_(x)
        values.sub_(x)

    def filled(run):
        cache = torch.zeros(3, 2, 2, 2, 2, 2, device=device)
        for layer in range(3):
            run(cache[layer, :, 0], cache[layer, :, 1], torch.tensor(layer + 1.0, device=device))
        return cache

    assert_same(filled(compiled(store)), filled(store))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_16_bit_scatter_keeps_counting(device, dtype):
    index, ones = (
        torch.zeros(4096, dtype=torch.int64, device=device),
        torch.ones(4096, device=device).to(dtype),
    )
    totals = compiled(lambda x: x.scatter_add_(0, index, ones))(torch.zeros_like(ones[:2]))
    assert totals.tolist() == [4096, 0]


def test_explain_sees_gradients_and_leaves_them(device):
    @torch.no_grad()
    def descend(module):
        module.weight.sub_(module.weight.grad.mul_(0.1))

    module = torch.nn.Linear(3, 3).to(device)
    module.weight.grad = torch.ones_like(module.weight)
    report = onekernel.explain(descend, module)
    assert (report.kernels, report.fallbacks) == (1, [])
    assert (module.weight.grad == 1).all()
