"""What cannot be lowered runs in PyTorch, in the right order, and never in silence."""

import random

import pytest
import torch

import onekernel
from backend.common import assert_like_eager, assert_same, compiled, opaque
from onekernel.backend import _kernel
from onekernel.capture import Unsupported

quietly = pytest.mark.usefixtures("allow_fallbacks")


def two_branches(x):
    left = opaque(x.sin()).cos()
    right = opaque(x.exp()).tanh()
    return left + right


def test_a_fallback_gives_one_warning_and_as_few_kernels_as_possible(device, record):
    with pytest.warns(onekernel.FallbackWarning) as caught:
        assert_like_eager(two_branches, torch.randn(5, device=device), calls=3)
    [message] = [str(it.message) for it in caught if it.category is onekernel.FallbackWarning]
    assert "onekernel_tests.opaque.default" in message
    assert "it is a custom operator" in message
    assert "test_fallbacks.py:" in message
    assert len(record.launches) == 3 * 2


def branches_on_data(x):
    return x * 2 if (x + 1).sum() > 0 else x


@pytest.mark.parametrize(
    ("function", "cause"),
    [(two_branches, "opaque.* custom operator"), (branches_on_data, "graph break.* branch")],
)
def test_strict_makes_a_fallback_an_error_of_one_line(record, function, cause):
    x = torch.ones(5)
    with pytest.raises(onekernel.InputError, match=f"^strict is set.*{cause}[^\n]*$"):
        compiled(function, options={"strict": True})(x)
    assert not record.launches
    with pytest.warns(onekernel.FallbackWarning, match=cause):
        assert_same(compiled(function)(x), function(x))


@quietly
def test_a_fallback_reads_an_input_before_and_after_its_mutation(device):
    def function(x, y):
        before = opaque(opaque(x.t()).sin())
        x.mul_(2)
        y.add_(opaque(x))
        return before, opaque(y)

    assert_like_eager(function, torch.randn(3, 4, device=device), torch.randn(3, 4, device=device))


@torch.library.custom_op("onekernel_tests::count", mutates_args=["x"])
def count(x: torch.Tensor) -> None:
    x += 1


@quietly
def test_a_fallback_may_mutate(device):
    def function(x, wide):
        y = x * 2
        count(x)
        count(y)
        wide.add_(x)
        return x * y

    assert_like_eager(function, torch.randn(4, device=device), torch.randn(4, device=device).double())


@quietly
def test_random_fallbacks_draw_in_eagers_order(device):
    def function(x):
        first = torch.poisson(opaque(x.abs()).sqrt())
        return first, torch.randperm(9, device=x.device) + 1

    x, results = torch.randn(20, device=device), []
    for run in (compiled(function), function):
        torch.manual_seed(1)
        results.append(run(x))
    assert_same(*results)


def test_dropout_stays_in_the_kernel_and_follows_the_seed(device, record):
    fast = compiled(lambda x: [torch.nn.functional.dropout(x, 0.5) for _ in range(2)])
    x, masks = torch.ones(200, device=device), []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        masks += fast(x)
    assert len({tuple(mask.tolist()) for mask in masks}) == 4
    assert_same(masks[:2], masks[4:])
    assert len(record.launches) == 3


@quietly
def test_sizes_that_depend_on_data_reach_the_next_kernel(device):
    def function(x):
        kept = (x * 2)[x > 0]
        return kept.exp() * (x > 1).sum().item()

    fast = compiled(function, fullgraph=True)
    for x in (torch.randn(9), torch.randn(9), -torch.ones(9)):
        assert_same(fast(x.to(device)), function(x.to(device)))


@quietly
def test_a_condition_runs_in_pytorch_between_kernels(device):
    def function(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * 2,)) + 1

    fast = compiled(function)
    for x in (torch.ones(3, device=device), -torch.ones(3, device=device)):
        assert_same(fast(x), (x * 2).sin() + 1 if x[0] > 0 else (x * 2).cos() + 1)


@pytest.mark.parametrize("shape", [(), (3,)])
def test_float64_is_a_fallback(shape):
    with pytest.warns(onekernel.FallbackWarning, match="no float64"):
        assert_like_eager(lambda x: x.sin(), torch.randn(shape, dtype=torch.float64))


def test_another_kind_of_device_is_a_fallback():
    with pytest.warns(onekernel.FallbackWarning, match="meta devices are not supported"):
        assert compiled(lambda x: x.sum(0))(torch.empty(3, 4, device="meta")).shape == (4,)


def test_sizes_that_cannot_be_translated_are_a_fallback(monkeypatch):
    def refuse(*_):
        raise Unsupported("too many elements")

    monkeypatch.setattr(_kernel, "translate", refuse)
    with pytest.warns(onekernel.FallbackWarning, match="too many elements"):
        assert_like_eager(lambda x: x.add_(1).t() * 2, torch.randn(2, 3))
    with pytest.raises(onekernel.InputError, match=r"strict.*too many elements"):
        compiled(lambda x: x * 2, options={"strict": True})(torch.ones(1))


STEPS = [
    lambda a, b: a + b,
    lambda a, b: (a @ b).tanh(),
    lambda a, b: a.t(),
    lambda a, b: a.view(torch.int32).view(torch.float32),
    lambda a, b: a[:].detach(),
    lambda a, b: opaque(a).sin(),
    lambda a, b: opaque(a),
    lambda a, b: a.mul_(0.5),
    lambda a, b: a.copy_(b.cos()),
    lambda a, b: (a[1].add_(b[:, 2].clone()), b)[1],
]


@quietly
@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(it, marks=pytest.mark.slow) for it in range(4, 150))]
)
def test_random_programs_of_views_mutations_and_fallbacks(device, seed):
    choose = random.Random(seed)
    program = [
        (choose.choice(STEPS), choose.randrange(size), choose.randrange(size)) for size in range(2, 12)
    ]
    returned = choose.sample(range(12), 3)

    def function(*inputs):
        values = list(inputs)
        for step, a, b in program:
            values.append(step(values[a], values[b]))
        return [values[i] for i in returned]

    assert_like_eager(function, *(torch.randn(3, 3, device=device) for _ in range(2)), fullgraph=True)
