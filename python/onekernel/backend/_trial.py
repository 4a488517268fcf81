"""Lets a function be compiled and called once without leaving a trace."""

import collections
import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._dynamo import convert_frame, eval_frame, pgo
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from onekernel._errors import InputError, one_line


class _SharingMemory(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is Tensor.clone:  # which is how a parameter copies itself
            return args[0]
        if function is Tensor.__deepcopy__:
            alias = args[0].data.requires_grad_(args[0].requires_grad)
            return alias if args[0].is_leaf else alias.clone()
        return function(*args, **kwargs or {})


def stand_in(objects: Any) -> Any:
    """A deep copy whose tensors lie in the originals' memory."""
    copies: dict[int, Any] = {}
    try:
        with _SharingMemory():
            result = copy.deepcopy(objects, copies)
    except (TypeError, copy.Error) as error:
        raise InputError(
            f"explain works on a copy, and cannot make one ({one_line(error)}): "
            "pass a function that makes the call"
        ) from error
    # deepcopy lists the originals under the id of its own table.
    for original in copies.get(id(copies), ()):
        if isinstance(original, Tensor) and original.is_leaf and original.grad is not None:
            copies[id(original)].grad = original.grad.data
    return result


class Witness(TorchDispatchMode):  # type: ignore[misc]
    """Passes on each operator that runs, and on leaving puts back all that they wrote."""

    supports_higher_order_operators = True

    def __init__(self, on_operator: Callable[[Any], None]) -> None:
        super().__init__()
        self._on_operator = on_operator
        self._before: dict[object, tuple[Tensor, Tensor]] = {}

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._on_operator(operator)
        if hasattr(operator, "_schema") and torch.Tag.inplace_view not in operator.tags:
            # This knows that batch norm writes its statistics, which its schema does not say.
            schema = torch._C._SchemaInfo(operator._schema)
            names = [formal.name for formal in operator._schema.arguments]
            for name, value in (dict(zip(names, args, strict=False)) | (kwargs or {})).items():
                for leaf in tree_leaves(value) if schema.is_mutable(name) else ():
                    self._keep(leaf)
        return operator(*args, **kwargs or {})

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        with torch.inference_mode():
            for tensor, values in reversed(self._before.values()):
                tensor.copy_(values)

    def _keep(self, tensor: Any) -> None:
        if isinstance(tensor, Tensor) and tensor.layout == torch.strided:
            place = (tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
            if place not in self._before:
                self._before[place] = (tensor.data, tensor.data.clone())


@contextlib.contextmanager
def apart_from_other_compiles(backend: object) -> Iterator[None]:
    """What Dynamo learns inside neither makes sizes dynamic later, nor uses up a function's recompiles."""
    limit = torch._dynamo.config.accumulated_recompile_limit
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with (
            mock.patch.object(pgo, "_CODE_STATE", collections.defaultdict(pgo.CodeState)),
            torch._dynamo.config.patch(recompile_limit=limit),
            torch.random.fork_rng(gpus),
        ):
            yield
    finally:
        # Dynamo can only drop all that it has for a function.
        for code in filter(None, (reference() for reference in convert_frame.input_codes.seen)):
            users = [
                getattr(it.backend, "compiler_fn", None)
                for it in eval_frame._debug_get_cache_entry_list(code)
            ]
            if users and all(user is backend for user in users):
                eval_frame.reset_code(code)
