"""`onekernel.explain`, which imports PyTorch only when it is called."""

import importlib.util
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from onekernel._errors import InputError

if TYPE_CHECKING:
    from onekernel.backend._report import Report


def explain(
    module: Callable[..., Any],
    /,
    *inputs: Any,
    target: str | None = None,
    backward: bool = False,
    **keywords: Any,
) -> "Report":
    """What `torch.compile(module, backend="onekernel")(*inputs, **keywords)` would launch, and what not.

    `target` is "cpu" or a GPU's architecture such as "sm_90", which needs no GPU. It defaults to the tensors'
    device. `backward` adds the backward pass. The module and the inputs are left as they were.
    """
    if importlib.util.find_spec("torch") is None:
        raise InputError("explain needs PyTorch: install onekernel[torch]")
    from onekernel.backend import _explain

    return _explain.explain(module, inputs, keywords, target, backward)
