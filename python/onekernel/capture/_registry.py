"""Which function lowers each operator, and which uses of the operator it refuses."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import torch
from torch import fx

from onekernel._core.tensor import Graph
from onekernel.capture._handle import Handle, Number, Operand, constant

aten = torch.ops.aten
prims = torch.ops.prims

# The graph has no devices or layouts, and a result's dtype is the traced one.
_IGNORED = frozenset(
    {"device", "dtype", "implicit", "layout", "memory_format", "non_blocking", "pin_memory", "requires_grad"}
)

Check: TypeAlias = Callable[[fx.Node], str | None]
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Site(NamedTuple):
    """The node that is being lowered."""

    graph: Graph
    node: fx.Node

    @property
    def dtype(self) -> torch.dtype:
        """Of the result as it was traced, which settles type promotion."""
        return self.node.meta["val"].dtype

    def full(self, number: Number, shape: Sequence[int] = ()) -> Handle:
        return constant(self.graph, number, self.dtype, shape)

    def cast(self, x: Operand) -> Handle:
        return x.to(self.dtype) if isinstance(x, Handle) else self.full(x)


class Lowering(NamedTuple):
    function: Callable[..., Any]
    takes_site: bool
    # The name and the default of each positional argument in the operator's schema.
    positional: tuple[tuple[str, Any], ...]
    check: Check | None
    # Arguments that are not read, so their dtype does not matter.
    unread: tuple[str, ...]

    def __call__(self, site: Site, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        kwargs = dict(kwargs)
        rest = [kwargs.pop(name, default) for name, default in self.positional[len(args) :]]
        keywords = {name: value for name, value in kwargs.items() if name not in _IGNORED}
        if self.takes_site:
            return self.function(site, *args, *rest, **keywords)
        return self.function(*args, *rest, **keywords)


LOWERINGS: dict[Any, Lowering] = {}


def lowers(
    *operators: Any, unless: Check | None = None, unread: tuple[str, ...] = ()
) -> Callable[[_Function], _Function]:
    """Registers a function as the lowering of these overloads.

    It gets a `Site` if its first parameter is named `site`, then every positional argument of the schema,
    then the keywords that were given, with handles for tensors. Its results are rounded to the dtypes that
    were traced, so it may return wider ones. `unless` gives the reason why it cannot lower a node, if any.
    """

    def register(function: _Function) -> _Function:
        takes_site = next(iter(inspect.signature(function).parameters), None) == "site"
        for operator in operators:
            schema = operator._schema.arguments
            positional = tuple((a.name, a.default_value) for a in schema if not a.kwarg_only)
            LOWERINGS[operator] = Lowering(function, takes_site, positional, unless, unread)
        return function

    return register


def overloads(names: str) -> list[Any]:
    """ATen's overloads, from words such as `mm` and `add.Tensor`. An older PyTorch may lack some."""
    found = []
    for word in names.split():
        name, _, overload = word.partition(".")
        found.append(getattr(getattr(aten, name, None), overload or "default", None))
    return [operator for operator in found if operator is not None]


def argument(node: fx.Node, name: str) -> Any:
    """What the node is given for a parameter of its schema, or None if there is no such parameter."""
    for place, parameter in enumerate(node.target._schema.arguments):
        if parameter.name == name:
            given = place < len(node.args)
            return node.args[place] if given else node.kwargs.get(name, parameter.default_value)
    return None


def traced(node: fx.Node, name: str) -> Any:
    """The same, with fake tensors and symbolic numbers in place of nodes."""
    return fx.node.map_arg(argument(node, name), lambda source: source.meta.get("val"))
