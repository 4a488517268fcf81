"""Matrix products. Their operands keep their 16 bits, which tensor cores need."""

from typing import Any

import torch

from onekernel.capture._handle import Handle, Number, widened
from onekernel.capture._registry import Site, aten, lowers, overloads


def product(a: Handle, b: Handle, dtype: torch.dtype) -> Handle:
    """Of matrices or batches of them. `b` may be a vector."""
    if b.rank == 1:
        return product(a, b.unsqueeze(1), dtype).reshape(a.shape[:-1])
    if a.is_float:
        return a.matmul(b, dtype)
    return (a.to(dtype).unsqueeze(-2) * b.to(dtype).transpose().unsqueeze(-3)).sum([-1])


@lowers(*overloads("mm bmm mv mm.dtype bmm.dtype _int_mm"))
def multiply(site: Site, a: Handle, b: Handle, *_out_dtype: Any) -> Handle:
    return product(a, b, site.dtype)


@lowers(*overloads("addmm baddbmm addmv"))
def multiply_and_add(
    site: Site, bias: Handle, a: Handle, b: Handle, beta: Number = 1, alpha: Number = 1
) -> Handle:
    result = product(a, b, widened(site.dtype))
    # A term whose factor is 0 is not read, so its NaNs do not spread.
    if alpha != 1:
        result = result * alpha if alpha else result.full(0)
    if beta == 0:
        return result
    bias = bias.to(result.dtype)
    return result + (bias if beta == 1 else bias * beta)


@lowers(aten.addbmm.default)
def sum_of_products(
    site: Site, bias: Handle, a: Handle, b: Handle, beta: Number = 1, alpha: Number = 1
) -> Handle:
    a, b = a.transpose(0, 1).merge_axes(1, 2), b.merge_axes(0, 2)
    return multiply_and_add(site, bias, a, b, beta=beta, alpha=alpha)
