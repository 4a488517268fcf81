"""Takes Dynamo's graph through AOTAutograd, and makes kernels of the ATen graphs that result."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any, NoReturn

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch.fx import Graph, GraphModule

from onekernel._errors import InputError
from onekernel.backend._assemble import KernelCall, Work, assemble
from onekernel.backend._fallback import Fallback, announce, graph_break
from onekernel.backend._freeze import Frozen, FrozenWeights
from onekernel.backend._kernel import Kernel
from onekernel.backend._launch import DEVICE_TYPES
from onekernel.backend._mutations import guard_shared_offsets, partition
from onekernel.backend._options import parse_options
from onekernel.backend._outputs import fresh_outputs, has_plain_tensors, match_eager
from onekernel.backend._places import place_nodes
from onekernel.backend._split import split
from onekernel.capture import decompositions

Compiled = Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class Compiler:
    """The pipeline, with the parts in which `torch.compile` and `explain` differ left open."""

    make_kernel: Callable[[Work], KernelCall]
    on_fallback: Callable[[list[Fallback]], None]
    device_types: Collection[str] = DEVICE_TYPES
    frozen: FrozenWeights | None = None

    def __call__(self, module: GraphModule, inputs: list[Any], breaks: list[Fallback]) -> Compiled:
        direct: list[Compiled] = []
        kept_inputs: list[int] = []

        def from_inputs(aten: GraphModule) -> tuple[Compiled, list[Fallback], Any]:
            graph = _own_graph(aten)
            kept_inputs.append(len(graph.find_nodes(op="placeholder")))
            metadata = TracingContext.get().fw_metadata
            # No kernel overwrites what was saved, so backward may run any number of times.
            metadata.bw_donated_idxs = []
            match_eager(graph, fresh, metadata)
            return *self._lower(aten, graph, breaks), metadata

        def inference(aten: GraphModule, examples: list[Any]) -> Compiled:
            run, fallbacks, metadata = from_inputs(aten)
            if plain and not fallbacks and len(examples) == count and _needs_no_epilogue(metadata):
                direct.append(_unwrapped(run, metadata.mutated_graph_handled_indices_seen_by_autograd))
            return _boxed(run)

        def forward(aten: GraphModule, _: list[Any]) -> Compiled:
            if self.frozen is not None:
                raise InputError(
                    "freeze is for inference, and this call needs gradients: use torch.no_grad()"
                )
            return _boxed(from_inputs(aten)[0])

        def backward(aten: GraphModule, _: list[Any]) -> Compiled:
            return _boxed(self._lower(aten, _own_graph(aten), [])[0])

        # The compilers outlive this call, and must not hold the inputs.
        count = len(inputs)
        plain = has_plain_tensors(module.graph)
        fresh = fresh_outputs(module.graph) if plain else {}
        wrapped: Compiled = aot_autograd(
            inference_compiler=inference,
            fw_compiler=forward,
            bw_compiler=backward,
            partition_fn=partition,
            decompositions=decompositions(),
            keep_inference_input_mutations=True,
        )(module, inputs)
        if plain and any(kept < count for kept in kept_inputs):
            guard_shared_offsets(module.graph, inputs)
        return direct.pop() if direct else wrapped

    def _lower(
        self, root: GraphModule, graph: Graph, breaks: list[Fallback]
    ) -> tuple[Compiled, list[Fallback]]:
        places = place_nodes(graph, self.device_types)
        self.on_fallback(places.fallbacks + breaks)
        run = assemble(root, graph, places, split(graph, places), self.make_kernel)
        return run if self.frozen is None else Frozen(run, graph, places, self.frozen), places.fallbacks


def _boxed(run: Compiled) -> Compiled:
    def boxed(inputs: list[Any]) -> Any:
        return run(inputs)

    boxed._boxed_call = True  # type: ignore[attr-defined]
    return boxed


def _needs_no_epilogue(metadata: Any) -> bool:
    return metadata.grad_enabled_mutation is None and not (
        metadata.num_mutated_inp_runtime_indices
        or metadata.num_outputs_aliased
        or metadata.num_intermediate_bases
        or metadata.dynamic_outputs
        or metadata.tokens
        or metadata.is_rng_op_functionalized
    )


def _unwrapped(run: Compiled, mutated: list[int]) -> Compiled:
    """All that AOTAutograd's wrappers, which take microseconds, would do around kernels alone."""

    def call(*inputs: Any) -> Any:
        if mutated:
            torch.autograd.graph.increment_version([inputs[i] for i in mutated])
        return run(inputs)

    return call


def _own_graph(module: GraphModule) -> Graph:
    graph = Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    return graph


class Backend:
    """What the entry point names."""

    __name__ = "onekernel"

    def __init__(self) -> None:
        self._frozen = FrozenWeights()

    def __call__(
        self,
        module: GraphModule,
        example_inputs: list[Any],
        *,
        mode: str | None = None,
        options: Mapping[str, object] | None = None,
    ) -> Compiled:
        try:
            check_torch()
            chosen = parse_options(mode, options)

            def on_fallback(fallbacks: list[Fallback]) -> None:
                announce(fallbacks, chosen.strict)

            compiler = Compiler(
                make_kernel=lambda work: Kernel(work, chosen.kernel, on_fallback).call,
                on_fallback=on_fallback,
                frozen=self._frozen if chosen.freeze else None,
            )
            cause = getattr(module, "compile_subgraph_reason", None)
            return compiler(
                module, example_inputs, [graph_break(cause)] if cause and cause.graph_break else []
            )
        except InputError as error:
            return _refuser(str(error))

    def reset(self) -> None:
        """`torch.compiler.reset` calls this."""
        self._frozen.clear()


def check_torch() -> None:
    if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
        raise InputError(f"torch {torch.__version__} is too old for this back end: install 2.11 or later")


def _refuser(message: str) -> Compiled:
    """Dynamo would bury an error of the compiler in one of its own, or be told to suppress it."""

    def refuse(*_: Any) -> NoReturn:
        raise InputError(message)

    return refuse


backend = Backend()
