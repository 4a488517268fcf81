"""Builds the function that calls a graph's kernels, with PyTorch's nodes between them."""

import collections
import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from onekernel.backend._nodes import (
    aten,
    base_of,
    is_view,
    same_order,
    tensors_of,
    value_of,
    viewed,
    written_by,
)
from onekernel.backend._places import Outside, Places
from onekernel.backend._split import Segment, anchors_of

# Views that show each element of their operand once.
_REARRANGEMENTS = {
    aten._unsafe_view,
    aten.alias,
    aten.permute,
    aten.squeeze,
    aten.t,
    aten.transpose,
    aten.unsqueeze,
    aten.view,
}


@dataclasses.dataclass
class Work:
    """What one kernel does."""

    device: torch.device
    tensors: list[Node]  # that it takes, the graph's inputs first
    numbers: list[Node]
    nodes: list[Node]  # in order, with the views and numbers that they use
    outputs: list[Node]


# Takes the values of a Work's tensors and numbers, and returns its outputs.
KernelCall = Callable[[Sequence[torch.Tensor], tuple[Any, ...]], list[torch.Tensor]]


def assemble(
    root: GraphModule,
    graph: Graph,
    places: Places,
    segments: list[Segment],
    make_kernel: Callable[[Work], KernelCall],
) -> Callable[[Sequence[Any]], Any]:
    """The function takes all of the graph's inputs as one sequence. `root` has the graph's constants."""
    result = Graph()
    inputs = result.placeholder("inputs")
    positions = {node: position for position, node in enumerate(graph.find_nodes(op="placeholder"))}
    made: dict[Node, Node] = {}

    def make(node: Node) -> Node:
        if node not in made and node in positions:
            made[node] = result.call_function(operator.getitem, (inputs, positions[node]))
        elif node not in made:
            made[node] = result.node_copy(node, make)
        return made[node]

    uses = _Uses(graph, places, segments)
    for index, segment in enumerate(segments):
        if segment.device is None:
            for node in segment.nodes:
                if node not in positions:
                    make(node)
            continue
        outputs, stored = uses.leaving(index)
        if outputs or stored:
            work = uses.work_of(segment, outputs)
            taken = [positions[it] for it in work.tensors if it in positions]
            others = tuple(make(it) for it in work.tensors if it not in positions)
            tensors = inputs
            if others or taken != list(range(len(positions))):
                tensors = result.call_function(_picker(taken), (inputs, others))
            call = result.call_function(make_kernel(work), (tensors, tuple(map(make, work.numbers))))
            for position, node in enumerate(outputs):
                made[node] = result.call_function(operator.getitem, (call, position))
        made |= {value: make(target) for value, target in stored.items()}
    result.node_copy(graph.output_node(), make)
    function: Callable[[Sequence[Any]], Any] = GraphModule(root, result).forward
    return function


def _picker(positions: list[int]) -> Callable[..., Sequence[torch.Tensor]]:
    """Gives the inputs at these positions, and then others. A variable for each weight would make a frame so
    large that CPython often maps memory for it on every call."""
    first = min(positions, default=0)
    in_a_row = positions == list(range(first, first + len(positions)))
    take = (
        operator.itemgetter(slice(first, first + len(positions)))
        if in_a_row
        else operator.itemgetter(*positions)
    )

    def pick(inputs: Sequence[Any], others: tuple[torch.Tensor, ...]) -> Sequence[torch.Tensor]:
        return tuple(take(inputs)) + others

    return pick


class _Uses:
    """Which values cross the edge of a kernel."""

    def __init__(self, graph: Graph, places: Places, segments: list[Segment]) -> None:
        self._places = places
        self._segments = segments
        self._order = {node: position for position, node in enumerate(graph.nodes)}
        self._segment_of = {node: index for index, it in enumerate(segments) for node in it.nodes}
        self._writes = collections.Counter(base_of(it) for node in graph.nodes for it in written_by(node))
        self._returned = {base_of(it) for it in graph.output_node().all_input_nodes}
        # For each value, the forms in which other segments take it: PyTorch's nodes take views as they are.
        self._forms: dict[Node, set[Node]] = collections.defaultdict(set)
        for node in [*self._segment_of, graph.output_node()]:
            in_kernel = isinstance(places.of.get(node), torch.device)
            for operand in node.all_input_nodes:
                for anchor in anchors_of(operand, places):
                    if self._segment_of[anchor] != self._segment_of.get(node):
                        self._forms[anchor].add(anchor if in_kernel or is_view(node) else operand)

    def leaving(self, index: int) -> tuple[list[Node], dict[Node, Node]]:
        """A kernel's outputs, and the values that later segments find in the inputs that it wrote."""
        nodes = self._segments[index].nodes
        stored = {}
        for node in nodes:
            if node.target is aten.copy_.default:
                target, value = node.args[:2]
                stored[node] = target
                if self._segment_of.get(value) == index and self._stays_in(value, target):
                    stored[value] = target
        outputs = [self._form(node, index) for node in nodes if node in self._forms and node not in stored]
        return outputs, stored

    def work_of(self, segment: Segment, outputs: list[Node]) -> Work:
        inside, taken = set(segment.nodes), set()
        pending = [*outputs, *(it for node in segment.nodes for it in node.all_input_nodes)]
        while pending:
            node = pending.pop()
            if node in inside:
                continue
            if self._places.of[node] is Outside.with_users:
                inside.add(node)
                pending += node.all_input_nodes
            else:
                taken.add(node)
        inputs = sorted(taken, key=lambda node: (node.op != "placeholder", self._order[node]))
        return Work(
            device=segment.device,
            tensors=[node for node in inputs if tensors_of(node)],
            numbers=[node for node in inputs if not tensors_of(node)],
            nodes=sorted(inside, key=self._order.__getitem__),
            outputs=outputs,
        )

    def _stays_in(self, value: Node, target: Node) -> bool:
        new, old = value_of(value), value_of(target)
        alike = new.dtype == old.dtype and str(new.shape) == str(old.shape) and same_order(new, old)
        return alike and old.is_contiguous() and self._writes[target] == 1 and value not in self._returned

    def _form(self, value: Node, index: int) -> Node:
        """The only view in which a value is wanted, if the kernel can write that, or else the value."""
        form, *others = self._forms[value]
        *views, base = viewed(form)
        direct = (
            not others
            and base is value
            and all(getattr(view.target, "overloadpacket", None) in _REARRANGEMENTS for view in views)
            and all(self._segment_of[it] <= index for it in anchors_of(form, self._places))
        )
        return form if direct else value
