"""Overloads that OpInfo does not reach, or reaches with few of its samples."""

import functools
import operator

import pytest
import torch

from operators.harness import calls, compare, run, trace
from operators.samples import gradient_of

aten = torch.ops.aten
prims = torch.ops.prims


def bits(x, i):
    operators = [
        getattr(aten, f"bitwise_{name}") for name in ("and", "or", "xor", "left_shift", "right_shift")
    ]
    return [(f(i, 2), f(6, i)) for f in operators], i << 2, i >> 1, i << i, -i >> i


def scalars(x, i):
    divided = aten.div.Scalar_mode(x, 0.3, rounding_mode="floor"), aten.remainder.Scalar_Tensor(-3, x)
    found = aten.bucketize.Scalar(2, i.sort().values), aten.searchsorted.Scalar(i, 2, sorter=i.argsort())
    filled = x.index_fill(0, i[:2], 5), x.index_fill(1, i[:2], x[0, 0])
    return (
        divided,
        found,
        filled,
        x.clamp_max(0.5),
        aten.copysign.Scalar(x, -1),
        2**x,
        aten.fill.Tensor(x, i[0]),
    )


def reductions(x, i):
    return i.all(), (x > -1).all(1), (x > 1).any((0, 1)), (x > 1).any(()), x.prod()


def scatters(x, i):
    at = i.view(2, 2)
    reduced = aten.scatter.reduce(x, 0, at, x, reduce="add"), aten.scatter(x, 1, at, 3, reduce="multiply")
    return reduced, x.scatter(1, at, 7), x.exp().as_strided_scatter(x[:2, :3], [2, 3], [1, 4], 2)


def conversions(x, i):
    small = (x * 9).to(torch.int8)
    counted = prims.iota(4, start=3, step=-2, dtype=torch.int32, device="cpu", requires_grad=False)
    converted = small.view(torch.uint8), prims.convert_element_type(x, torch.float16)
    return counted, converted, torch._int_mm(small, small), aten._reshape_alias(x, [2, 8], [8, 1])


def uninitialised(x, i):
    made = torch.empty_strided([4, 4], [1, 4]), torch.empty_permuted([4, 4], [1, 0])
    return [y.copy_(x) for y in made], gradient_of(torch.sgn)(x)


def sizes(x, i):
    aten._assert_scalar(x.shape[0] > 2, "too few rows")
    return x * x.numel() + aten.sym_stride(x, 0) + aten.sym_size(i, 0)


def wide_products(x, i):
    a, wide = x.bfloat16(), torch.float32
    return aten.mm.dtype(a, a, wide), aten.bmm.dtype(a[None], a[None], wide)


def upcast_products(x, i):
    """Eager has the others only on CUDA."""
    square = x.bfloat16().to(x.dtype) @ x.bfloat16().to(x.dtype)
    return square, square[None]


OVERLOADS = {
    function.__name__: function
    for function in (bits, scalars, reductions, scatters, conversions, uninitialised, sizes, wide_products)
}


@functools.cache
def check_overloads(name, device):
    """Returns the operators that were lowered."""
    torch.manual_seed(0)
    function, inputs = OVERLOADS[name], (torch.randn(4, 4), torch.tensor([3, 1, 0, 2]))
    module = trace(function, *inputs, symbolic=function is sizes)
    # Tracing usually spells the number of elements as a product.
    for node in module.graph.find_nodes(op="call_function", target=operator.mul):
        node.target, node.args = aten.sym_numel.default, (node.args[0].args[0],)
    oracle = upcast_products if function is wide_products else function
    compare(run(module, *inputs, device=device), oracle, *inputs)
    return {node.target for node in calls(module)}


@pytest.mark.parametrize("name", OVERLOADS)
def test_overloads_match_eager(name, device):
    check_overloads(name, device)
