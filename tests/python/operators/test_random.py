"""Random numbers differ from eager's, so these check their distributions. Bounds are five deviations."""

import math

import pytest
import torch
from torch.nn import functional

from onekernel.capture import merge_seeds, why_not
from operators.harness import calls, run, trace

COUNT = 40_000
BOUND = 5 / math.sqrt(COUNT)


def draw(function, device, dtype=torch.float32, seed=0):
    x = torch.ones(200, COUNT // 200, dtype=dtype)
    module = trace(function, x)
    torch.manual_seed(seed)
    return run(module, x, device=device)


DISTRIBUTIONS = {
    "rand": (lambda x: torch.rand(x.shape), torch.distributions.Uniform(0, 1)),
    "rand_like": (torch.rand_like, torch.distributions.Uniform(0, 1)),
    "uniform": (lambda x: x.clone().uniform_(-3, 5), torch.distributions.Uniform(-3, 5)),
    "randn": (lambda x: torch.randn(x.shape), torch.distributions.Normal(0, 1)),
    "randn_like": (torch.randn_like, torch.distributions.Normal(0, 1)),
    "normal": (lambda x: x.clone().normal_(2, 3), torch.distributions.Normal(2, 3)),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_numbers_follow_their_distribution_and_not_their_neighbours(name, device):
    function, distribution = DISTRIBUTIONS[name]
    quantiles = distribution.cdf(draw(function, device)[0].flatten())
    assert (quantiles.sort().values - torch.linspace(0, 1, COUNT)).abs().max() < BOUND / 2
    for lag in (1, 2, 200):
        assert torch.corrcoef(torch.stack([quantiles, quantiles.roll(lag)]))[0, 1].abs() < BOUND


def test_a_16_bit_number_never_rounds_up_to_one(device):
    [x] = draw(torch.rand_like, device, torch.bfloat16)
    assert (x.min(), x.max()) == (0, 255 / 256)


def test_bernoulli_has_its_probability(device):
    def function(x):
        return torch.bernoulli(x * 0.2), x.clone().bernoulli_(0.2), x.clone().bernoulli_(x * 0.2)

    for x in draw(function, device):
        assert x.unique().tolist() == [0, 1]
        assert abs(x.mean() - 0.2) < BOUND * 0.4


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_dropout_scales_what_it_keeps_and_its_gradient_has_the_same_mask(dtype, device):
    def function(x):
        x = x.detach().requires_grad_()
        y = functional.dropout(x, 0.2)
        return y, torch.autograd.grad(y.sum(), x)

    y, grad = draw(function, device, dtype)
    assert y.unique().tolist() == [0, 1.25]
    assert abs((y == 0).float().mean() - 0.2) < BOUND * 0.4
    assert torch.equal(y, grad)


def test_draws_differ_from_each_other_and_follow_the_seed(device):
    def function(x):
        return torch.rand_like(x), torch.rand_like(x)

    first, again, other = (draw(function, device, seed=seed) for seed in (1, 1, 2))
    assert all(map(torch.equal, first, again))
    assert torch.corrcoef(torch.stack([*first, *other]).flatten(1)).triu(1).abs().max() < BOUND


def test_one_draw_at_the_start_seeds_the_whole_graph():
    module = trace(lambda x: functional.dropout(functional.dropout(x.exp())) + torch.randn(3), torch.ones(3))
    seeds = merge_seeds(module.graph)
    assert [node for node in calls(module) if why_not(node)] == seeds == calls(module)[:1]
