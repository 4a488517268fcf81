"""Decides where each node of an ATen graph runs."""

import dataclasses
import enum
import operator
from collections.abc import Collection

import torch
from torch.fx import Graph, Node

from onekernel.backend._fallback import Fallback, fallback_of
from onekernel.backend._nodes import (
    base_of,
    is_number,
    is_ordered,
    is_source,
    is_view,
    tensors_of,
    value_of,
    written_by,
)
from onekernel.capture import merge_seeds, why_not

CPU = torch.device("cpu")


class Outside(enum.Enum):
    pytorch = enum.auto()
    # Views and arithmetic on sizes cost nothing, so each user of one has it for itself.
    with_users = enum.auto()


@dataclasses.dataclass
class Places:
    # For a node in a kernel, that kernel's device.
    of: dict[Node, Outside | torch.device]
    fallbacks: list[Fallback]


def place_nodes(graph: Graph, device_types: Collection[str]) -> Places:
    # One draw from PyTorch's generator before the first kernel, which makes the random numbers from it.
    seeds = merge_seeds(graph)
    places: dict[Node, Outside | torch.device] = {}
    reasons: dict[Node, str] = {}
    # On the CPU, and made from nothing but constants and single numbers.
    portable: set[Node] = set()
    for node in graph.nodes:
        if node.op == "output":
            continue
        if _is_portable(node, portable):
            portable.add(node)
        if is_source(node) or node in seeds:
            places[node] = Outside.pytorch
        elif node.target is operator.getitem:
            places[node] = places[node.args[0]]
        elif reason := _why_outside(node, portable, device_types):
            places[node] = Outside.pytorch
            reasons[node] = reason
        elif is_view(node) or is_number(node):
            places[node] = Outside.with_users
        elif tensors_of(node) or _operands(node):
            places[node] = _device_of(node)
        else:
            places[node] = Outside.pytorch  # an assertion about sizes

    scalars: set[Node] = set()
    for node in reversed(places):
        if places[node] == CPU and node in portable:
            _follow_users(node, places, scalars)
    fallbacks = [fallback_of(node, why) for node, why in reasons.items() if not _is_free(node, places)]
    return Places(places, fallbacks)


def _operands(node: Node) -> list[torch.Tensor]:
    return [tensor for operand in node.all_input_nodes for tensor in tensors_of(operand)]


def _device_of(node: Node) -> torch.device:
    return next((tensor.device for tensor in tensors_of(node) + _operands(node)), CPU)


def _is_portable(node: Node, portable: set[Node]) -> bool:
    results = tensors_of(node)
    if any(tensor.device != CPU for tensor in results) or written_by(node) or is_ordered(node):
        return False
    if node.op == "placeholder":
        return all(tensor.dim() == 0 for tensor in results)
    return all(operand in portable or is_number(operand) for operand in node.all_input_nodes)


def _why_outside(node: Node, portable: set[Node], device_types: Collection[str]) -> str | None:
    if reason := why_not(node):
        return reason
    device = _device_of(node)
    if device.type not in device_types and not is_number(node):
        return f"{device.type} devices are not supported (supported: {', '.join(device_types)})"
    for operand in node.all_input_nodes:
        for tensor in tensors_of(operand):
            is_scalar = tensor.device == CPU and tensor.dim() == 0
            if tensor.device != device and not (is_scalar or operand in portable or is_number(node)):
                return f"it moves data from {tensor.device} to {device}"
    return None


def _users(node: Node, places: dict[Node, Outside | torch.device]) -> list[Node]:
    """Those that use it directly or through views."""
    return [
        end
        for user in node.users
        for end in (_users(user, places) if places.get(user) is Outside.with_users else [user])
    ]


def _follow_users(node: Node, places: dict[Node, Outside | torch.device], scalars: set[Node]) -> None:
    """What is made on the CPU for a GPU's kernel, or for arithmetic on floats, needs no kernel of its own."""
    if node.target is operator.getitem or not isinstance(value_of(node), torch.Tensor):
        return
    users = _users(node, places)
    theirs = {places.get(user) for user in users}
    if _is_scalar(node) and any(user in scalars or _is_float_arithmetic(user) for user in users):
        places[node] = Outside.pytorch
        scalars.add(node)
    elif len(theirs) == 1 and isinstance(device := theirs.pop(), torch.device):
        places[node] = device


def _is_scalar(node: Node) -> bool:
    return all(tensor.device == CPU and tensor.dim() == 0 for tensor in tensors_of(node) + _operands(node))


def _is_float_arithmetic(node: Node) -> bool:
    """Dynamo makes float64 tensors of NumPy's numbers, and of floats that change between calls."""
    is_wide = any(tensor.dtype == torch.float64 for tensor in tensors_of(node) + _operands(node))
    return node.op == "call_function" and is_wide and _is_scalar(node) and not is_ordered(node)


def _is_free(node: Node, places: dict[Node, Outside | torch.device]) -> bool:
    """Whether PyTorch only handles sizes, views or Python's numbers here, and no kernel is split for it."""
    if not tensors_of(node) and not _operands(node):
        return True
    users = _users(node, places)
    if is_view(node):
        leaves = all(user.op == "output" for user in users)
        return leaves or not isinstance(places[base_of(node)], torch.device)
    return (
        _is_float_arithmetic(node)
        and not any(isinstance(places[base_of(it)], torch.device) for it in node.all_input_nodes)
        and all(user.op != "output" and _takes_scalar(user, places) for user in users)
    )


def _takes_scalar(user: Node, places: dict[Node, Outside | torch.device]) -> bool:
    return isinstance(places[user], torch.device) or _is_free(user, places)
