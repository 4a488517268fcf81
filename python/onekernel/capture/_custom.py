"""The operators that users add: what they register, and how a call of one joins a graph."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from onekernel._core.tensor import Graph
from onekernel._errors import InputError, one_line
from onekernel.capture._handle import Handle
from onekernel.capture._regions import StandIn
from onekernel.capture._registry import Lowering, Site
from onekernel.capture._tiles import Definition, TiledCall

# Beside a Tensor, as a schema spells them.
_NUMBERS = {"int": int, "float": float, "bool": bool}

CUSTOM: dict[Any, Lowering] = {}


class GraphWithCalls(Graph):
    """Keeps the Python side of its custom operators, in the order in which the core numbers them."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: dict[object, TiledCall] = {}


def register(
    operator: Any, tile: Sequence[int | None], regions: Callable[..., Any], cpu: Callable[..., Any], cuda: str
) -> None:
    overload = _overload_of(operator)
    name = overload.name()
    _check_schema(overload)
    is_size = isinstance(tile, (tuple, list)) and all(
        it is None or (type(it) is int and it > 0) for it in tile
    )
    if not is_size:
        raise InputError(
            f"{name}: tile must be a tuple of positive sizes or None, not {one_line(repr(tile))}"
        )
    for what, function in (("regions", regions), ("cpu", cpu)):
        if not callable(function):
            raise InputError(f"{name}: {what} must be a function, not {type(function).__name__}")
    if not isinstance(cuda, str):
        raise InputError(f"{name}: cuda must be the text of the source, not {type(cuda).__name__}")
    formals = overload._schema.arguments
    keywords = tuple(formal.name for formal in formals if formal.kwarg_only)
    definition = Definition(name, keywords, tuple(tile), regions, cpu, cuda.removeprefix("\ufeff"))
    defaults = tuple((formal.name, formal.default_value) for formal in formals)
    CUSTOM[overload] = Lowering(_Lower(overload, definition), True, defaults, _why_not_custom, ())


def _overload_of(operator: Any) -> Any:
    if isinstance(operator, torch.library.CustomOpDef):
        operator = operator._opoverload
    if isinstance(operator, torch._ops.OpOverloadPacket):
        if len(names := operator.overloads()) != 1:
            raise InputError(f"{operator} has the overloads {', '.join(names)}: name one of them")
        operator = getattr(operator, names[0])
    if not isinstance(operator, torch._ops.OpOverload):
        raise InputError(
            f"register_operator needs an operator of torch.library, not {type(operator).__name__}"
        )
    if operator.namespace in ("aten", "prims"):
        raise InputError(f"{operator.name()} is PyTorch's own operator: define one with torch.library")
    return operator


def _check_schema(operator: Any) -> None:
    name, schema = operator.name(), operator._schema
    if any(it.alias_info for it in (*schema.arguments, *schema.returns)):
        raise InputError(f"{name} changes an argument or returns a view of one: it must return a new tensor")
    if [str(it.type) for it in schema.returns] != ["Tensor"]:
        raise InputError(f"{name} must return one tensor, and its schema is {schema}")
    for formal in schema.arguments:
        # `type` has a dtype or a layout as an int.
        if str(formal.real_type) not in ("Tensor", *_NUMBERS):
            raise InputError(
                f"{name}: {formal.name} is {formal.real_type}, and must be Tensor, int, float or bool"
            )
    if torch.Tag.nondeterministic_seeded in operator.tags:
        raise InputError(f"{name} draws from PyTorch's random number generator, which a kernel cannot")
    if torch._C._dispatch_has_kernel_for_dispatch_key(name, "CompositeImplicitAutograd"):
        raise InputError(
            f"{name} is CompositeImplicitAutograd, so PyTorch replaces it by its parts: "
            "define it with torch.library.custom_op"
        )


def _why_not_custom(node: fx.Node) -> str | None:
    return "the size of its result depends on the data" if free_unbacked_symbols(node.meta["val"]) else None


@dataclasses.dataclass(frozen=True)
class _Lower:
    operator: Any
    definition: Definition

    def __call__(self, site: Site, *given: Any) -> Handle:
        graph = site.graph
        assert isinstance(graph, GraphWithCalls)
        formals = self.operator._schema.arguments
        arguments = [self._argument(formal, it) for formal, it in zip(formals, given, strict=True)]
        # The layers of a model share one. As text, 0.0 is not -0.0 and a NaN is itself.
        key = (
            self.operator,
            site.dtype,
            repr(arguments),
            *(it.dtype for it in given if isinstance(it, Handle)),
        )
        call = graph.calls.get(key)
        if call is None:
            call = TiledCall(self.definition, arguments, self._shape(site, arguments), site.dtype)
        value = graph.custom(call.core, [it.value for it in given if isinstance(it, Handle)])
        graph.calls[key] = call
        return Handle(graph, value, site.dtype)

    def _argument(self, formal: Any, given: Any) -> Any:
        if isinstance(given, Handle):
            return StandIn(self.definition.name, formal.name, torch.Size(given.shape), given.dtype)
        return _NUMBERS[str(formal.real_type)](given)

    def _shape(self, site: Site, arguments: list[Any]) -> tuple[int, ...]:
        """The traced one may be for other sizes, so the operator's fake version is asked again."""
        device = site.node.meta["val"].device
        with FakeTensorMode(), torch.no_grad(), torch._C._DisableAutocast():
            fakes = [
                torch.empty(it.shape, dtype=it.dtype, device=device) if isinstance(it, StandIn) else it
                for it in arguments
            ]
            return tuple(self.definition.call(self.operator, fakes).shape)
