"""Forward and backward are a kernel each."""

import copy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from backend.common import assert_same, compiled, error_of, mlp, opaque
from support.oracle import FLOAT32_ERROR
from workloads import SmallTransformer


def gradients(loss, model, **options):
    return torch.autograd.grad(loss, list(model.parameters()), **options)


def counting_up(vocabulary, tokens):
    """A task that can be learnt: each of 4 sequences counts in steps of 1, 2 or 3."""
    starts, steps = torch.randint(vocabulary, (4, 1)), torch.randint(1, 4, (4, 1))
    return (starts + steps * torch.arange(tokens + 1)) % vocabulary


@pytest.mark.parametrize(("width", "layers"), [(16, 1), pytest.param(64, 2, marks=pytest.mark.slow)])
def test_a_transformer_follows_eagers_loss_curve(device, record, width, layers):
    model = SmallTransformer(vocabulary=16, width=width, layers=layers, tokens=8).to(device)
    batches = [counting_up(16, 8).to(device) for _ in range(200)]

    def curve(model, function):
        optimizer, losses = torch.optim.AdamW(model.parameters(), lr=0.05 / width), []
        for batch in batches:
            optimizer.zero_grad()
            loss = function(batch)
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        return torch.stack(losses)

    eager = copy.deepcopy(model)
    got, want = curve(model, compiled(model, fullgraph=True)), curve(eager, eager)

    assert (len(record.graphs), len(record.launches)) == (2, 400)
    assert want[-20:].mean() < want[:20].mean() / 2
    assert error_of(got, want) <= FLOAT32_ERROR


def test_weights_are_not_copied_for_the_backward_pass(device, record):
    model, x = mlp(device), torch.randn(3, 8, device=device, requires_grad=True)
    assert_same(gradients(compiled(model)(x).sum(), model), gradients(model(x).sum(), model))
    assert {x.data_ptr(), model[0].weight.data_ptr(), model[2].weight.data_ptr()} <= set(record.launches[1])


def test_backward_may_run_again_and_after_another_forward(device):
    model, inputs = mlp(device), [torch.randn(size, 8, device=device) for size in (2, 7, 3)]
    fast = compiled(model, dynamic=True)
    losses = [fast(x).square().sum() for x in inputs]
    gradients(losses.pop(), model)
    for loss, x in 2 * list(zip(losses, inputs, strict=False)):
        assert_same(gradients(loss, model, retain_graph=True), gradients(model(x).square().sum(), model))


def test_saved_tensors_may_come_back_with_other_strides(device):
    model, x = mlp(device), torch.randn(3, 8, device=device)
    fast, want = compiled(model), gradients(model(x).sum(), model)
    for unpack in (lambda saved: saved, lambda saved: saved.t().contiguous().t()):
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, unpack):
            assert_same(gradients(fast(x).sum(), model), want)


@pytest.mark.usefixtures("allow_fallbacks")
def test_gradients_pass_through_fallbacks_views_and_mutations(device):
    linear, x = nn.Linear(4, 4).to(device), torch.randn(4, 4, device=device)

    def function(state):
        state.add_(opaque(linear(x)).sin())
        return state[1:], linear.weight.t(), state.exp()

    results = []
    for run in (compiled(function), function):
        state = linear(x)
        outputs = [*run(state), state]
        results.append((outputs, gradients(sum(it.square().sum() for it in outputs), linear)))
    assert_same(*results)


@pytest.mark.usefixtures("allow_fallbacks")
def test_a_checkpoint_draws_the_same_dropout_mask_again(device):
    x = torch.ones(100, device=device, requires_grad=True)
    y = compiled(lambda x: checkpoint(nn.functional.dropout, x, use_reentrant=False))(x)
    y.sum().backward()
    assert_same(x.grad, y)


def test_backward_uses_the_dropout_mask_of_its_forward(device, record):
    x = torch.ones(100, device=device, requires_grad=True)
    y = compiled(nn.Dropout(0.5))(x)
    y.sum().backward()
    assert 0 < y.count_nonzero() < 100
    assert_same(x.grad, y)
    assert len(record.launches) == 2
