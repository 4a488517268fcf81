"""Sizes, and arithmetic on them. These nodes are evaluated as the graph is built."""

import math
import operator
from typing import Any

import torch
from torch import fx

from onekernel._errors import InputError, one_line
from onekernel.capture._handle import Handle
from onekernel.capture._registry import aten, lowers, overloads

NUMBERS = (bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat)


def _functions(module: Any, names: str) -> set[Any]:
    return {getattr(module, name) for name in names.split() if hasattr(module, name)}


# What tracing records for symbolic numbers. Each also takes plain ones.
ARITHMETIC = frozenset(
    _functions(operator, "abs add and_ eq floordiv ge gt le lshift lt mod mul ne neg not_ or_ pos pow")
    | _functions(operator, "rshift sub truediv xor")
    | _functions(math, "ceil floor trunc")
    | _functions(torch, "sym_float sym_int sym_ite sym_max sym_min sym_not sym_sqrt sym_sum")
    | _functions(torch, "_sym_acos _sym_asin _sym_atan _sym_cos _sym_cosh _sym_log2 _sym_sin _sym_sinh")
    | _functions(torch, "_sym_sqrt _sym_tan _sym_tanh")
    | {round}
)


@lowers(aten.sym_size.int)
def size(x: Handle, dim: int) -> int:
    return x.shape[dim]


@lowers(aten.sym_numel.default)
def numel(x: Handle) -> int:
    return x.size


def _not_of_an_input(node: fx.Node) -> str | None:
    return None if node.args[0].op == "placeholder" else "a tensor inside the kernel has no strides"


@lowers(aten.sym_stride.int, unless=_not_of_an_input)
def stride(x: Handle, dim: int) -> int:
    assert x.strides is not None
    return x.strides[dim]


@lowers(aten._assert_scalar.default)
def assert_scalar(holds: bool, message: str) -> None:
    if not holds:
        raise InputError(one_line(message))


@lowers(*overloads("_assert_tensor_metadata"), unread=("a",))
def assert_metadata(*_: Any) -> None:
    """Tracing has checked it."""
