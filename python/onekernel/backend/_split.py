"""Gathers the nodes of a graph into kernels: on one device, as few as their dependencies allow.

Work goes in rounds: PyTorch's nodes, then a kernel for each device. Every node takes the earliest turn that
it can, so there is another round only where a chain of dependencies passes through PyTorch once more.
"""

import collections
import dataclasses

import torch
from torch.fx import Graph, Node

from onekernel.backend._nodes import base_of, is_ordered, written_by
from onekernel.backend._places import Outside, Places


@dataclasses.dataclass
class Segment:
    device: torch.device | None  # of its kernel, or None for PyTorch
    nodes: list[Node]


def anchors_of(node: Node, places: Places) -> list[Node]:
    """The nodes with a place of their own that this one is, or is worked out from."""
    if places.of[node] is not Outside.with_users:
        return [node]
    return list(dict.fromkeys(it for operand in node.all_input_nodes for it in anchors_of(operand, places)))


def split(graph: Graph, places: Places) -> list[Segment]:
    """Segments in the order in which they run. The views and numbers that they use are in none."""
    devices = sorted({it for it in places.of.values() if isinstance(it, torch.device)}, key=str)
    ranks = {place: rank for rank, place in enumerate([Outside.pytorch, *devices])}
    turns: dict[Node, int] = {}
    # For each tensor that owns memory, the earliest turn that may write it, and that may use it at all.
    writable: dict[Node, int] = collections.defaultdict(int)
    usable: dict[Node, int] = collections.defaultdict(int)
    last_ordered = 0

    for node in graph.nodes:
        if node.op == "output" or places.of[node] is Outside.with_users:
            continue
        anchors = [it for operand in node.all_input_nodes for it in anchors_of(operand, places)]
        written = [base_of(it) for it in written_by(node)]
        in_kernel = places.of[node] is not Outside.pytorch
        ordered = not in_kernel and is_ordered(node)
        earliest = max(
            [
                last_ordered if ordered else 0,
                *(max(turns[it], usable[base_of(it)]) for it in anchors),
                *(writable[it] for it in written),
            ]
        )
        turn = turns[node] = earliest + (ranks[places.of[node]] - earliest) % len(ranks)

        # A kernel reads its inputs as they were before it, and cannot write one that it also has a view of.
        for anchor in anchors:
            base = base_of(anchor)
            writable[base] = max(writable[base], turn + (in_kernel and anchor is not base))
        for base in written:
            usable[base] = turn + in_kernel
        if ordered:
            last_ordered = turn

    segments: dict[int, Segment] = {}
    for node, turn in turns.items():
        place = places.of[node]
        segments.setdefault(turn, Segment(None if place is Outside.pytorch else place, [])).nodes.append(node)
    return [segments[turn] for turn in sorted(segments)]
