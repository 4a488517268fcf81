"""What a node of an ATen graph gives, aliases and writes. Nothing here adds a guard on a size."""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import has_free_symbols
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten

_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)


def value_of(node: Node) -> Any:
    """The fake tensor, number or tuple that the node was traced with."""
    return node.meta.get("val")


def tensors_of(node: Node) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value_of(node)) if isinstance(leaf, Tensor)]


def is_number(node: Node) -> bool:
    return isinstance(value_of(node), (int, float, *_SYMBOLS))


def has_symbolic_layout(tensor: Tensor) -> bool:
    return bool(has_free_symbols([*tensor.shape, *tensor.stride()]))


def is_source(node: Node) -> bool:
    return node.op in ("placeholder", "get_attr")


def is_view(node: Node) -> bool:
    """Whether the result shares the memory of the first argument, and nothing is written."""
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return isinstance(node.target, torch._ops.OpOverload) and (
        node.target.is_view or node.target is aten._unsafe_view.default
    )


def written_by(node: Node) -> list[Node]:
    if not isinstance(node.target, torch._ops.OpOverload):
        return []
    formals = node.target._schema.arguments
    actuals = dict(zip((formal.name for formal in formals), node.args, strict=False)) | node.kwargs
    written = [actuals.get(it.name) for it in formals if it.alias_info and it.alias_info.is_write]
    return [leaf for leaf in tree_leaves(written) if isinstance(leaf, Node)]


def is_ordered(node: Node) -> bool:
    """Whether it draws random numbers, or has another effect that its result does not show."""
    random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return node.op == "call_function" and not written_by(node) and (random or node.is_impure())


def viewed(node: Node) -> Iterator[Node]:
    """The node, what it is a view of, and so on."""
    yield node
    while is_view(node):
        node = node.args[0]
        yield node


def base_of(node: Node) -> Node:
    """The owner of the node's memory."""
    *_, base = viewed(node)
    return base_of(base.args[0]) if base.target is aten.copy_.default else base


def strides_like(traced: Tensor, dims: list[int]) -> list[int]:
    """The strides of a new tensor that is laid out as `traced` is, when its symbols make it this large."""
    if not has_symbolic_layout(traced) and _has_own_elements(traced):
        return [int(stride) for stride in traced.stride()]
    strides, step = [0] * len(dims), 1
    for axis in _fastest_first(traced):
        strides[axis] = step
        step *= max(dims[axis], 1)
    return strides


def same_order(a: Tensor, b: Tensor) -> bool:
    """Whether two tensors of one shape have their axes in the same order in memory."""
    first, second = ([axis for axis in _fastest_first(t) if _example(t.shape[axis]) > 1] for t in (a, b))
    return first == second


def _fastest_first(tensor: Tensor) -> list[int]:
    # An axis of size 1 has the same stride as the next slower one.
    return sorted(
        range(tensor.dim()),
        key=lambda axis: (_example(tensor.stride(axis)), _example(tensor.shape[axis]) > 1, -axis),
    )


def _has_own_elements(tensor: Tensor) -> bool:
    last = 0
    for axis in _fastest_first(tensor):
        size, stride = int(tensor.shape[axis]), int(tensor.stride(axis))
        if size > 1 and stride <= last:
            return False
        last += max(size - 1, 0) * stride
    return True


def _example(size: Any) -> int:
    """A size as it was traced. One that depends on data counts as 2."""
    if isinstance(size, int):
        return size
    if size.node.hint is not None:
        return int(size.node.hint)
    return int(size.node.expr.xreplace(dict.fromkeys(size.node.expr.free_symbols, 2)))
