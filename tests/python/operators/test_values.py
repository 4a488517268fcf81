"""What OpInfo's samples say little about: special values, promotion, empty tensors and long axes."""

import itertools
import math

import pytest
import torch
from torch.nn import functional

from onekernel import InputError
from operators.harness import check, compare, run, trace

aten = torch.ops.aten

FLOATS = [torch.float32, torch.bfloat16, torch.float16]
DTYPES = [*FLOATS, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]
SPECIAL = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_unary_functions_of_nan_infinity_and_zero(dtype, device):
    names = "abs neg exp expm1 log log1p sqrt rsqrt sin tanh erf sigmoid floor ceil round trunc sign signbit"
    names += " reciprocal relu isnan isinf isfinite logical_not nan_to_num frac"

    def function(x):
        powers = [x**exponent for exponent in (0, 1, 2, 3, -1, -2, 1.5)]
        return [getattr(torch, name)(x) for name in names.split()], powers, x.bool(), functional.silu(x)

    check(function, torch.tensor(SPECIAL, dtype=dtype), device=device)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_binary_functions_of_nan_infinity_and_zero(dtype, device):
    names = "add sub mul div floor_divide remainder fmod pow maximum minimum fmax fmin atan2 copysign hypot"
    names += " eq ne lt le gt ge logical_and logical_xor clamp_min"
    x = torch.tensor(SPECIAL, dtype=dtype)
    check(lambda a, b: [getattr(torch, name)(a, b) for name in names.split()], x[:, None], x, device=device)


def test_reductions_of_nan_and_infinity(device):
    def function(x):
        plain = [
            getattr(x, name)(1) for name in ("sum", "mean", "amax", "amin", "argmax", "argmin", "cumsum")
        ]
        ordered = [x.sort(stable=True, descending=descending) for descending in (False, True)]
        pooled = functional.max_pool1d(x[None], 2, 1, 1, return_indices=True)
        return plain, ordered, pooled, x.max(1), x.softmax(1), x.log_softmax(1), x.any(1)

    rows = itertools.product([math.nan, math.inf, -math.inf, 0.0, 1.0], repeat=3)
    check(function, torch.tensor(list(rows)), device=device)


def test_a_term_with_the_factor_zero_hides_its_nans(device):
    nans, x = torch.full((3, 3), math.nan), torch.randn(3, 3)
    check(lambda nans, x: torch.addmm(nans, x, x, beta=0), nans, x, device=device)
    check(lambda nans, x: torch.addmm(x, nans, x, alpha=0), nans, x, device=device)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_types_are_promoted_as_in_eager(dtype, device):
    def function(x, *others):
        scalars = [y[1] for y in others]
        return [(x * y, x < y) for y in (*others, *scalars, True, 3, 300, 2.6)], torch.cat([x, *others[3:]])

    # 257 and 2049 are the least integers that bfloat16 and float16 round.
    values = torch.tensor([0, 1.7, 3, 44, 257, 2049])
    others = [values.roll(1).to(torch.int64).to(other) for other in DTYPES]
    check(function, (values if dtype in FLOATS else values.long()).to(dtype), *others, device=device)


def test_a_scalar_is_not_rounded_to_16_bits(device):
    x = torch.randn(256).bfloat16()
    [ours] = run(trace(lambda x: x * 1.003, x), x, device=device)
    assert torch.equal(ours, x * 1.003)
    assert not torch.equal(ours, x)


def test_small_integers_wrap_round(device):
    def function(x):
        divided = x // 300, x % -3, x.div(-3, rounding_mode="floor"), x / 300
        return divided, x * 300, x - 200, -x, ~x, x.abs(), x >> 9, x << 9, x**3, x > -1, x.sum(dtype=x.dtype)

    for dtype in (torch.int8, torch.uint8):
        check(function, torch.tensor([-128, -7, 0, 44, 100, 127]).to(dtype), device=device)


def test_integers_keep_all_their_bits(device):
    def function(x):
        big = 2**62 + 1
        return (
            x + big,
            x // 7,
            x % -7,
            x * x,
            x.sum(),
            x == big,
            torch.full((2,), big),
            torch.arange(big, big + 3),
        )

    check(function, torch.tensor([2**62 + 1, 2**62, -(2**53) - 1, -1, 0]), device=device)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1)], ids=str)
def test_tensors_with_no_element_or_one(shape, device):
    def function(x):
        reduced = [(x.sum(d), x.mean(d), x.prod(d), x.any(d), x.all(d), x.cumsum(d)) for d in (0, 1)]
        moved = x.flip(0), x.repeat(2, 2), torch.cat([x, x]), functional.pad(x, (1, 2)), x[:, 5:], x.sort()
        return reduced, moved, x @ x.T, x.T @ x, x.softmax(1), x.exp() + 1, x[torch.arange(x.shape[0])]

    check(function, torch.randn(shape), device=device)


@pytest.mark.parametrize("size", [65, 5000])
def test_long_scans(size, device):
    x = torch.randint(-9, 9, (size, 2))
    check(lambda x: (x.cumsum(0), (x | 1).cumprod(0), (x / 8).cumsum(0)), x, device=device)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int8], ids=str)
def test_long_sorts_are_stable(dtype, descending, device):
    x = torch.randint(-128, 128, (2, 1100)).to(dtype)
    if dtype.is_floating_point:
        x[0, ::7], x[0, 1::7], x[0, 2::7] = math.nan, math.inf, -math.inf
    check(lambda x: x.sort(stable=True, descending=descending), x, device=device)


@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int8], ids=str)
def test_the_first_few_of_a_long_axis(dtype, largest, device):
    x = torch.randint(-128, 128, (3, 17_001)).to(dtype)
    if dtype.is_floating_point:
        x[0, ::1500], x[1], x[1, 9::3000] = math.nan, math.nan, math.inf
    x[2, -1] = 127 if largest else -128
    results = run(trace(lambda x: x.topk(20, largest=largest), x), x, device=device)
    compare(results, lambda x: [y[:, :20] for y in x.sort(stable=True, descending=largest)], x)


INDEXED = {
    "index": lambda x, i: x[i],
    "second index": lambda x, i: x[i * 0, i],
    "take": lambda x, i: x[0].take(i),
    "index_fill": lambda x, i: x.index_fill(1, i, 2.0),
    "index_put": lambda x, i: x.index_put([i], x[0]),
    "second index of index_put": lambda x, i: x.index_put([i * 0 + 1, i], x[0, 0]),
}
STRICT = {
    "embedding": lambda x, i: functional.embedding(i, x),
    "index_select": lambda x, i: x.index_select(1, i),
    "gather": lambda x, i: x.gather(1, i[None]),
    "index_copy": lambda x, i: x.index_copy(0, i, x[:1]),
    "index_add": lambda x, i: x.index_add(0, i, x[:1]),
    "scatter": lambda x, i: x.scatter(1, i[None], 1.0),
    "nll_loss": lambda x, i: functional.nll_loss(x[:1], i),
}


@pytest.mark.parametrize("name", [*INDEXED, *STRICT])
def test_an_index_fails_the_call_exactly_where_eager_raises(name, device):
    function, x = (INDEXED | STRICT)[name], torch.randn(4, 4)
    least = -4 if name in INDEXED else 0
    for good in (least, 3):
        check(function, x, torch.tensor([good]), device=device)
    for bad in (torch.tensor([least - 1]), torch.tensor([4])):
        with pytest.raises((IndexError, RuntimeError)):
            function(x, bad)
        with pytest.raises(InputError, match="index"):
            run(trace(function, x, bad), x, bad, device=device)


def test_advanced_indices_are_placed_as_in_numpy(device):
    def function(x, i, j):
        every = slice(None)
        results = []
        for key in [(every, i), (every, i, j), (i, every, j), (every, every, i, j), (every, i, every, j)]:
            put, added = x.clone(), x.clone()
            put[key] = x[key] * 2
            aten.index_put_(added, [None if k is every else k for k in key], x[key], True)
            results += [x[key], put, added]
        return results

    check(
        function, torch.randn(3, 4, 5, 4), torch.tensor([[2], [-3]]), torch.tensor([3, 0, -2]), device=device
    )


def test_assignment_through_a_mask(device):
    def function(x, rows, columns):
        results = [x.clone() for _ in range(3)]
        results[0][x > 0] = 7
        results[1][rows] = x[0]
        results[2][:, columns] = x[0, 0]
        return results, x.index_put([rows], x[0], accumulate=True)

    check(function, torch.randn(3, 4), torch.tensor([True, False, True]), torch.arange(4) > 1, device=device)
