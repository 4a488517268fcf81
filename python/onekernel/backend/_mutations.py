"""Two ways in which AOTAutograd gives wrong results for a function that writes to its inputs."""

import collections
from typing import Any

from torch import Tensor
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import TensorProperty, TensorPropertySource
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Graph, GraphModule, Node
from torch.multiprocessing.reductions import StorageWeakRef

from onekernel.backend._nodes import aten, viewed, written_by


def partition(
    joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **options: Any
) -> tuple[GraphModule, GraphModule]:
    """PyTorch's may save an input that forward overwrites, and backward would then see the new values."""
    forward, backward = min_cut_rematerialization_partition(
        joint, inputs, num_fwd_outputs=num_fwd_outputs, **options
    )
    graph = forward.graph
    written = {target for node in graph.nodes for target in written_by(node)}
    first = next(node for node in graph.nodes if node.op != "placeholder")
    output = graph.output_node()

    def before_the_write(node: Node) -> Node:
        if node in written:
            with graph.inserting_before(first):
                clone = graph.call_function(aten.clone.default, (node,))
            clone.meta = node.meta | {"val": node.meta["val"].clone()}
            return clone
        base = before_the_write(node.args[0])
        with graph.inserting_before(output):
            return graph.node_copy(node, lambda source: base if source is node.args[0] else source)

    results = list(output.args[0])
    for position, saved in enumerate(results[num_fwd_outputs:], num_fwd_outputs):
        if list(viewed(saved))[-1] in written:
            results[position] = before_the_write(saved)
    output.args = (tuple(results),)
    forward.recompile()
    return forward, backward


def guard_shared_offsets(graph: Graph, inputs: list[Any]) -> None:
    """Inputs that overlap become one, and their offsets in it constants, which Dynamo does not check."""
    sharing = collections.defaultdict(list)
    for node, value in zip(graph.find_nodes(op="placeholder"), inputs, strict=True):
        if isinstance(value, Tensor):
            sharing[StorageWeakRef(value.untyped_storage())].append(node.meta["grapharg"].source)
    for sources in sharing.values():
        for source in sources if len(sources) > 1 else ():
            offset = TensorPropertySource(source, TensorProperty.STORAGE_OFFSET)
            install_guard(offset.make_guard(GuardBuilder.EQUALS_MATCH))
