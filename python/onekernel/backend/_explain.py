"""Plans the kernels of one call. PyTorch computes the values, so the target need not be there."""

import contextlib
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo import eval_frame
from torch._dynamo.utils import graph_break_reasons
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves

from onekernel._core import cuda, tensor
from onekernel._errors import InputError
from onekernel.backend._assemble import KernelCall, Work
from onekernel.backend._compile import Compiler, check_torch
from onekernel.backend._custom import blaming_custom_source
from onekernel.backend._fallback import Fallback, graph_break
from onekernel.backend._kernel import evaluate, refusal, sizes_vary, translate
from onekernel.backend._launch import DEVICE_TYPES
from onekernel.backend._report import KernelPlan, Report
from onekernel.backend._trial import Witness, apart_from_other_compiles, stand_in
from onekernel.capture import Unsupported


def explain(
    module: Any, inputs: Sequence[Any], keywords: Mapping[str, Any], target: str | None, backward: bool
) -> Report:
    check_torch()
    if not callable(module):
        raise InputError(f"explain needs a module or a function, not {type(module).__name__}")
    if not isinstance(target, str | None):
        raise InputError(f"target must be a name such as 'sm_90' or 'cpu', not {target!r}")
    compiled = isinstance(module, eval_frame.OptimizedModule)
    module = module._orig_mod if compiled else eval_frame.innermost_fn(module)
    module, inputs, keywords = stand_in((module, inputs, keywords))

    def call() -> Any:
        return module(*inputs, **keywords)

    # Dynamo keeps what it learns with the code object.
    own_call = types.FunctionType(call.__code__.replace(), call.__globals__, closure=call.__closure__)
    recorder = _Recorder(target)
    earlier = len(graph_break_reasons)
    with contextlib.closing(recorder), apart_from_other_compiles(recorder), Witness(recorder.see):
        outputs = torch.compile(own_call, backend=recorder, dynamic=False)()
        breaks = dict.fromkeys(map(graph_break, graph_break_reasons[earlier:]))
        if backward:
            recorder.differentiate(outputs)
    return Report(recorder.plans, [*breaks, *recorder.fallbacks])


class _Recorder:
    """A back end that notes what the real one would launch."""

    def __init__(self, target: str | None) -> None:
        self.plans: list[KernelPlan] = []
        self.fallbacks: list[Fallback] = []
        self._target = target
        self._compiler = Compiler(self._kernel, self.fallbacks.extend, (*DEVICE_TYPES, "meta"))
        self._in_graph = False
        self._in_backward = False
        self._leaves: dict[int, Tensor] = {}

    def __call__(self, module: GraphModule, example_inputs: list[Any]) -> Callable[..., Any]:
        compiled = self._compiler(module, example_inputs, [])

        def run(*arguments: Any) -> Any:
            self._leaves |= {id(it): it for it in arguments if _needs_gradient(it) and it.is_leaf}
            self._in_graph = True
            try:
                return compiled(*arguments)
            finally:
                self._in_graph = False

        return run

    def close(self) -> None:
        """Dynamo keeps every back end, and this one must not keep the weights."""
        self._leaves.clear()

    def see(self, operator: Any) -> None:
        if not (self._in_graph or self._in_backward or getattr(operator, "is_view", False)):
            self.fallbacks.append(Fallback(str(operator), "Dynamo left it out of its graphs"))

    def differentiate(self, outputs: Any) -> None:
        roots = [it for it in tree_leaves(outputs) if _needs_gradient(it)]
        if not roots or not self._leaves:
            raise InputError("backward is set, but no output of this call needs a gradient")
        self._in_backward = True
        seeds = [torch.ones_like(root) for root in roots]
        torch.autograd.grad(roots, list(self._leaves.values()), seeds, allow_unused=True)

    def _kernel(self, work: Work) -> KernelCall:
        def call(tensors: Sequence[Tensor], numbers: tuple[Any, ...]) -> list[Tensor]:
            try:
                self.plans.append(self._plan(work, translate(work, tensors, numbers).graph))
            except Unsupported as error:
                self.fallbacks.append(refusal(error))
            return evaluate(work, tensors, numbers)

        return call

    def _plan(self, work: Work, graph: tensor.Graph) -> KernelPlan:
        target = self._target
        if target is None:
            on_gpu = work.device.type == "cuda"
            target = "sm_{}{}".format(*torch.cuda.get_device_capability(work.device)) if on_gpu else "cpu"
        if target == "cpu":
            built, plan = None, tensor.Plan(graph, "cpu", torch.get_num_threads())
        else:
            with blaming_custom_source(graph):
                built = cuda.build(graph, target, sizes_vary(work))
            plan = built.plan
        return KernelPlan(
            target=target,
            backward=self._in_backward,
            operators=len(work.nodes),
            stages=plan.stages,
            tasks=plan.tasks,
            events=plan.events,
            workspace_bytes=plan.workspace_bytes,
            registers=built.registers if built else None,
            spill_bytes=built.spill_bytes if built else None,
            source=built.source if built else None,
            _graph=graph,
            _plan=plan,
        )


def _needs_gradient(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad
