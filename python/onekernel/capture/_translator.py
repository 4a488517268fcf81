"""Decides which nodes can be lowered, and lowers them."""

import operator
import re
from collections.abc import Iterable
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from onekernel._errors import InputError, one_line
from onekernel.capture._custom import CUSTOM, GraphWithCalls
from onekernel.capture._handle import ELEMENTS, STORED, Handle
from onekernel.capture._numbers import ARITHMETIC, NUMBERS
from onekernel.capture._registry import LOWERINGS, Site, argument

# What Dynamo puts around the names in a module's path.
_PATH_SYNTAX = re.compile(r"^[LG]\['\w+'\]\.?|_modules\['|'\]")


class Unsupported(InputError):
    """A node or an input has no translation. The message is the reason."""


def why_not(node: fx.Node) -> str | None:
    """Why a call_function node cannot be lowered. None means that it can, at every size."""
    target = node.target
    if target is operator.getitem:
        source = node.args[0]
        if not isinstance(source.meta.get("val"), (tuple, list)):
            return "it indexes something other than an operator's results"
        return why_not(source) if source.op == "call_function" else None
    if target in ARITHMETIC:
        on_numbers = all(isinstance(source.meta.get("val"), NUMBERS) for source in node.all_input_nodes)
        return None if on_numbers else "it is a Python function of tensors, and not an ATen operator"
    lowering = LOWERINGS.get(target) or CUSTOM.get(target)
    if lowering is None:
        return _why_no_lowering(target)
    if "val" not in node.meta and target._schema.returns:
        return "it was traced without the type of its result"
    unread = [argument(node, name) for name in lowering.unread]
    values = [source.meta.get("val") for source in node.all_input_nodes if source not in unread]
    # The results after the first are indices, statistics or state.
    for value in tree_leaves(values) + tree_leaves(node.meta.get("val"))[:1]:
        if isinstance(value, torch.Tensor) and (reason := _why_not_tensor(value, ELEMENTS)):
            return reason
    return lowering.check(node) if lowering.check else None


def _why_no_lowering(target: Any) -> str:
    if isinstance(target, torch._ops.HigherOrderOperator):
        return "it holds a graph or a kernel of its own"
    if not isinstance(target, torch._ops.OpOverload):
        return "it is not an ATen operator"
    if torch.Tag.dynamic_output_shape in target.tags:
        return "the size of its result depends on the data"
    if torch.Tag.data_dependent_output in target.tags:
        return "it reads a tensor's value into Python"
    if torch.Tag.nondeterministic_seeded in target.tags:
        return "it draws from PyTorch's random number generator"
    if target.namespace not in ("aten", "prims"):
        return "it is a custom operator"
    if target._schema.is_mutable:
        return "it changes a tensor in place"
    return "onekernel has no lowering for it"


def _why_not_tensor(tensor: torch.Tensor, dtypes: dict[torch.dtype, Any]) -> str | None:
    if tensor.dtype not in dtypes:
        return f"the kernel has no {str(tensor.dtype).removeprefix('torch.')}"
    if tensor.layout != torch.strided or tensor.is_nested:
        return "the kernel has no sparse or nested tensors"
    if tensor.is_neg():
        return "the kernel has no lazily negated tensors"
    return None


class Translator:
    """Builds one tensor graph, at the sizes of the inputs that it is given."""

    def __init__(self) -> None:
        self.graph = GraphWithCalls()

    def input(self, tensor: torch.Tensor) -> Handle:
        """Adds the graph's next argument. Only the tensor's dtype, sizes and strides are read."""
        if reason := _why_not_tensor(tensor, STORED):
            raise Unsupported(reason)
        strides = tensor.stride()
        value = self.graph.input(STORED[tensor.dtype], tuple(tensor.shape), strides)
        return Handle(self.graph, value, tensor.dtype, strides)

    def run(self, nodes: Iterable[fx.Node], env: dict[fx.Node, Any]) -> list[Any]:
        """Lowers call_function nodes in order, and returns their results.

        `env` holds the handles and numbers that they take from outside, and gains each result. Sizes come
        from those alone, so one fx graph serves every size.
        """
        results = []
        for node in nodes:
            scope = _accepted(node)
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), env.__getitem__)
            if lowering := LOWERINGS.get(node.target) or CUSTOM.get(node.target):
                self.graph.set_scope(scope)
                result = _rounded(lowering(Site(self.graph, node), args, kwargs), node.meta.get("val"))
            else:
                result = node.target(*args, **kwargs)
            env[node] = result
            results.append(result)
        return results


def _accepted(node: fx.Node) -> str:
    """The node's scope, if it can be lowered. Neither depends on sizes, so the node remembers them."""
    call = (node.target, node.args, node.kwargs)
    known = getattr(node, "_onekernel_accepted", None)
    if known is None or any(map(operator.is_not, known[0], call)):
        if reason := why_not(node):
            raise Unsupported(f"{one_line(getattr(node.target, '__name__', node.target))}: {reason}")
        modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
        path = _PATH_SYNTAX.sub("", next(reversed(modules.values()))[0]) if modules else ""
        known = node._onekernel_accepted = (call, one_line(path) or node.name)
    return str(known[1])


def _rounded(result: Any, traced: Any) -> Any:
    if isinstance(result, Handle):
        return result.to(traced.dtype) if isinstance(traced, torch.Tensor) else result
    if isinstance(result, (tuple, list)):
        return tuple(_rounded(*pair) for pair in zip(result, traced, strict=True))
    return result
