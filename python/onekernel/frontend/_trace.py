"""Records one forward pass without a cache, on fake tensors, as a graph of ATen operators."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensorMode,
)
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot, make_fx
from torch.overrides import TorchFunctionMode

from onekernel._errors import InputError, one_line
from onekernel.capture import decompositions
from onekernel.frontend._facts import is_from_transformers, layers_of
from onekernel.frontend._fixed import FixedValues
from onekernel.frontend._state import borrowed, plain, tensors_of

aten = torch.ops.aten
_BY_THE_DATA = "chooses what to compute by the data: a branch, a loop or a size depends on it"
_CPU = torch.device("cpu")


@dataclasses.dataclass
class Recording:
    graph: fx.Graph  # its first placeholder is the ids
    fixed: FixedValues
    names: dict[int, str]  # of the model's tensors, by their id()
    logits: fx.Node
    layers: dict[str, fx.Node]


def _listed(tensor: torch.Tensor) -> Any:
    """`tolist()` would read the tensor's memory."""
    return [_listed(each) for each in tensor.unbind()] if tensor.ndim else tensor.item()


class _OnTheCpu(TorchFunctionMode):  # type: ignore[misc]
    """One trace for a model on any device, even if its code names one."""

    def __torch_function__(
        self, function: Any, _types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if function is torch.Tensor.cuda:
            return args[0]
        if function is torch.Tensor.tolist:
            return _listed(args[0])
        if function is torch.Tensor.to:
            args = tuple(_CPU if isinstance(each, str | torch.device) else each for each in args)
        return function(*args, **{key: _CPU if key == "device" else v for key, v in (kwargs or {}).items()})


def _first_tensor(result: Any) -> Any:
    if isinstance(result, Mapping) and "logits" in result:
        return result["logits"]
    return result[0] if isinstance(result, tuple | list) and result else getattr(result, "logits", result)


class _Recorder:
    def __init__(self, model: torch.nn.Module, length: int) -> None:
        self.model = model
        self.length = length
        self.tensors = tensors_of(model)
        self.tracer: Any = None
        self.fixed = FixedValues(
            [tensor for _, tensor in self.tensors.values()], lambda name: getattr(self.tracer.root, name)
        )
        self.paths = ["forward"]
        # From which node on each module was the innermost.
        self.marks: dict[int, str] = {0: self.paths[0]}
        self.layers: dict[str, torch.Tensor] = {}

    def forward(self, *fakes: torch.Tensor) -> dict[str, torch.Tensor]:
        # Unlike torch.func.functionalize, the dispatcher's own pass lets autograd Functions through.
        ids, *others = map(torch._to_functional_tensor, fakes)
        stand_ins = dict(zip(self.tensors, others, strict=True))
        torch._enable_functionalization(reapply_views=True)
        try:
            with borrowed(self.model, lambda tensor: stand_ins[id(tensor)]), _OnTheCpu():
                self._watch()
                results = {"logits": self._logits(ids), **self.layers}
            for result in results.values():
                torch._sync(result)
        finally:
            torch._disable_functionalization()
        for (name, _), tensor in zip(self.tensors.values(), others, strict=True):
            if torch._functionalize_has_data_mutation(tensor):
                raise InputError(f"its forward pass changes {name}: give one without a cache or other state")
        return {name: torch._from_functional_tensor(result) for name, result in results.items()}

    def _logits(self, ids: torch.Tensor) -> torch.Tensor:
        if is_from_transformers(self.model):
            result = self.model(input_ids=ids, use_cache=False)
        else:
            result = self.model(ids)
        logits = _first_tensor(result)
        if not self._has_a_row_a_token(logits):
            found = list(logits.shape) if isinstance(logits, torch.Tensor) else type(result).__name__
            raise InputError(
                f"for ids of shape [1, {self.length}] it gives {found}, and not the logits of every token, "
                f"[1, {self.length}, vocabulary]"
            )
        return logits

    def _has_a_row_a_token(self, value: object) -> bool:
        return (
            isinstance(value, torch.Tensor)
            and value.is_floating_point()
            and value.shape[:-1] == (1, self.length)
            and torch._is_functional_tensor(value)
        )

    def _watch(self) -> None:
        self.tracer = get_proxy_mode().tracer
        nodes = self.tracer.graph.nodes

        def enter(path: str, *_: Any) -> None:
            self.paths.append(path)
            self.marks[len(nodes)] = path

        def leave(*_: Any) -> None:
            self.paths.pop()
            self.marks[len(nodes)] = self.paths[-1]

        def keep(name: str, _module: Any, _inputs: Any, output: Any) -> None:
            if self._has_a_row_a_token(output := _first_tensor(output)):
                self.layers[name] = output.clone()

        for path, module in self.model.named_modules():
            if path:
                module.register_forward_pre_hook(functools.partial(enter, plain(path)))
                module.register_forward_hook(leave)
        for index, layer in enumerate(layers_of(self.model) if is_from_transformers(self.model) else []):
            layer.register_forward_hook(functools.partial(keep, f"layers.{index}"))

    def number_in(self, tensor: torch.Tensor) -> Any:
        """For `item()` and `if`. The trace is then right at this length, and another length is checked."""
        node = get_proxy_slot(tensor, self.tracer).proxy.node
        if self.fixed.uses_ids(node):
            raise InputError(f"{self.paths[-1]} {_BY_THE_DATA}")
        return self.fixed.number_in(node)

    def why(self, error: Exception) -> str:
        if isinstance(error, DataDependentOutputException | DynamicOutputShapeException):
            return f"{self.paths[-1]} {_BY_THE_DATA}"
        cause = one_line(str(error).strip().partition("\n")[0])[:200]
        return f"{self.paths[-1]} fails on {self.length} tokens with {type(error).__name__}: {cause}"


@functools.cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    """Random operators stay as they are, to be refused."""
    seeded = torch.Tag.nondeterministic_seeded
    return {op: rule for op, rule in decompositions().items() if seeded not in getattr(op, "tags", ())}


def record(model: torch.nn.Module, length: int, retype: Mapping[torch.dtype, torch.dtype]) -> Recording:
    """`retype` says which dtypes of the model's tensors are traced as others."""
    recorder = _Recorder(model, length)
    table = _decompositions() | {aten._local_scalar_dense.default: recorder.number_in}
    with FakeTensorMode(allow_non_fake_inputs=True):
        fakes = [torch.empty(1, length, dtype=torch.int64, device=_CPU)]
        for _, tensor in recorder.tensors.values():
            fakes.append(torch.empty(tensor.shape, dtype=retype.get(tensor.dtype, tensor.dtype), device=_CPU))
    try:
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
            torch._dynamo.config.patch(error_on_nested_fx_trace=False),  # compiled parts run as written
        ):
            traced = make_fx(lambda fakes: recorder.forward(*fakes), table, tracing_mode="fake")(fakes)
    except InputError:
        raise
    except Exception as error:  # the model is the user's program
        raise InputError(recorder.why(error)) from error

    path = ""
    for index, node in enumerate(traced.graph.nodes):
        path = recorder.marks.get(index, path)
        node.meta["nn_module_stack"] = {path: (path, None)}
    logits, *layers = traced.graph.output_node().args[0]
    names = {key: name for key, (name, _) in recorder.tensors.items()}
    return Recording(
        traced.graph, recorder.fixed, names, logits, dict(zip(recorder.layers, layers, strict=True))
    )
