"""Seeded random programs, beside eager PyTorch."""

import random

import pytest
import torch
from torch.nn import functional

from operators.harness import run, trace

STEPS = 12


def fit(y, like):
    """Any tensor, repeated or cut to another's shape."""
    return y.flatten().repeat(-(-like.numel() // y.numel()))[: like.numel()].view(like.shape)


def overwrite(x, y, rng):
    x = x.clone()
    part = x.transpose(0, -1)[rng.randrange(x.shape[-1]) :: rng.randint(1, 2)]
    part.add_(fit(y, part).to(x.dtype))
    return x


def places(x, axis, rng):
    return torch.tensor([rng.randrange(x.shape[axis]) for _ in range(3)])


# Each takes two earlier results, an axis of the first, and the generator. Values stay small whole numbers, so
# every dtype computes them exactly and a program of any depth must match bit for bit.
STEP_KINDS = [
    lambda x, y, axis, rng: x + fit(y, x),
    lambda x, y, axis, rng: x * fit(y, x.narrow(axis, 0, 1)),
    lambda x, y, axis, rng: torch.where(fit(y, x) > 1, x, -x),
    lambda x, y, axis, rng: torch.maximum(x, fit(y, x)).div(2, rounding_mode="floor"),
    lambda x, y, axis, rng: x.to(rng.choice([torch.float32, torch.float16, torch.int64, torch.int32])),
    lambda x, y, axis, rng: x.transpose(axis, 0),
    lambda x, y, axis, rng: x.flip(axis).roll(1, 0),
    lambda x, y, axis, rng: x.reshape(-1, x.shape[axis]),
    lambda x, y, axis, rng: x.movedim(axis, 0)[x.shape[axis] // 3 :: 2],
    lambda x, y, axis, rng: x.unfold(axis, min(2, x.shape[axis]), 1).amax(-1),
    lambda x, y, axis, rng: torch.cat([x, fit(y, x.narrow(axis, 0, 1))], axis),
    lambda x, y, axis, rng: functional.pad(x, (rng.randint(0, 2), 1), value=2),
    lambda x, y, axis, rng: x.sum(axis, keepdim=True) - x,
    lambda x, y, axis, rng: x.argmax(axis, keepdim=True),
    lambda x, y, axis, rng: x.cumsum(axis),
    lambda x, y, axis, rng: x.sort(axis).values,
    lambda x, y, axis, rng: x.float() @ fit(y, x.new_empty(x.shape[-1], 5)).float(),
    lambda x, y, axis, rng: x.index_select(axis, places(x, axis, rng)),
    lambda x, y, axis, rng: x.gather(axis, fit(y, x).long() % x.shape[axis]),
    lambda x, y, axis, rng: x.scatter_add(axis, fit(y, x).long() % x.shape[axis], x),
    lambda x, y, axis, rng: overwrite(x, y, rng),
]


def program(seed):
    def function(*inputs):
        rng, values = random.Random(seed), list(inputs)
        for _ in range(STEPS):
            x, y = rng.choice(values[-3:]), rng.choice(values)
            result = rng.choice(STEP_KINDS)(x, y, rng.randrange(x.dim()), rng)
            values.append(result.fmod(5) if rng.random() < 0.5 else result.clamp(-4, 4))
        return values[-4:]

    return function


@pytest.mark.parametrize(
    "seed", [*range(20), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(20, 400))]
)
def test_a_random_program_matches_eager(seed, device):
    rng = random.Random(-seed)
    torch.manual_seed(seed)
    shapes = [[rng.choice([1, 2, 3, 5, 8, 17]) for _ in range(rng.randint(1, 3))] for _ in range(3)]
    inputs = [torch.randint(-4, 5, shape).float().transpose(0, -1) for shape in shapes]
    function = program(seed)
    results = run(trace(function, *inputs), *inputs, device=device)
    torch.testing.assert_close(results, function(*inputs), rtol=0, atol=0)
