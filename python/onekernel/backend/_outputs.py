"""Makes the outputs of a forward graph lie in memory as eager's do."""

import collections
from typing import Any

import torch
from torch import Tensor
from torch._functorch._aot_autograd.schemas import OutputType
from torch.fx import Graph, Node
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from onekernel.backend._nodes import aten, base_of, is_source, same_order, value_of, viewed
from onekernel.capture import why_not


def _examples(dynamo_graph: Graph) -> tuple[list[Any], list[Tensor]]:
    """What Dynamo traced eager's outputs as, and the tensors among those and the inputs."""
    inputs, outputs = (
        [node.meta.get("example_value") if isinstance(node, Node) else None for node in nodes]
        for nodes in (filter(is_source, dynamo_graph.nodes), dynamo_graph.output_node().args[0])
    )
    return outputs, [it for it in inputs + outputs if isinstance(it, Tensor)]


def has_plain_tensors(dynamo_graph: Graph) -> bool:
    """AOTAutograd takes subclasses apart, and its graph then has other inputs and outputs than Dynamo's."""
    _, tensors = _examples(dynamo_graph)
    return all(it.layout == torch.strided and not is_traceable_wrapper_subclass(it) for it in tensors)


def fresh_outputs(dynamo_graph: Graph) -> dict[int, Tensor]:
    """The outputs that in eager share memory with no input or other output, as fake tensors by position."""
    outputs, tensors = _examples(dynamo_graph)
    sharers = collections.Counter(StorageWeakRef(it.untyped_storage()) for it in tensors)
    return {
        position: it
        for position, it in enumerate(outputs)
        if isinstance(it, Tensor) and sharers[StorageWeakRef(it.untyped_storage())] == 1
    }


def match_eager(graph: Graph, fresh: dict[int, Tensor], metadata: Any) -> None:
    """`metadata` is AOTAutograd's. Its graph returns effect tokens and mutated inputs before the outputs."""
    output = graph.output_node()
    results = list(output.args[0])
    first = len(metadata.tokens) + metadata.num_mutated_inp_runtime_indices
    stored = {it.args[1]: it for it in graph.find_nodes(op="call_function", target=aten.copy_.default)}
    owners = set()
    with graph.inserting_before(output):
        for position, info in enumerate(metadata.output_info):
            node = results[first + position]
            if not isinstance(node, Node):
                continue
            if info.output_type in (OutputType.is_input, OutputType.alias_of_input):
                node = _on_input(graph, node, stored)
            elif position in fresh:
                base = base_of(node)
                if is_source(base) or base in owners or not same_order(value_of(node), fresh[position]):
                    node = _copy(graph, node, fresh[position])
            owners.add(base_of(node))
            results[first + position] = node
    output.args = (tuple(results),)


def _on_input(graph: Graph, node: Node, stored: dict[Node, Node]) -> Node:
    """The same view, of the mutated input instead of its new value, so that no second copy is written."""
    if node in stored:
        return stored[node]
    if not any(it in stored for it in viewed(node)):
        return node
    base = _on_input(graph, node.args[0], stored)
    return graph.node_copy(node, lambda it: base if it is node.args[0] else it)


def _copy(graph: Graph, node: Node, eager: Tensor) -> Node:
    """A decomposition may give a view, or other strides, where the operator itself gives a new tensor."""
    copy = graph.call_function(aten.clone.default, (node,))
    copy.meta = node.meta | {"val": eager}
    if why_not(copy) is not None:
        copy.meta["val"] = value_of(node)
    return copy
