"""`onekernel.register_operator`, which imports PyTorch only when it is called."""

import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

from onekernel._errors import InputError


def register_operator(
    operator: Any,
    /,
    *,
    tile: Sequence[int | None],
    regions: Callable[..., Any],
    cpu: Callable[..., Any],
    cuda: str,
) -> None:
    """Makes a `torch.library` operator part of the kernel under `torch.compile(backend="onekernel")`.

    Its result is computed in tiles. `tile` has their sizes on the last axes, with None for a whole axis.

    `regions(tile, *arguments)` gets a tile as a slice for each axis, and returns the part of each tensor that
    it reads, such as `x[rows, :]`. `cpu(tile, *arguments)` gets those parts, and returns the tile's values.
    `cuda` is source that defines `run(out, arguments...)`, which does the same on a GPU.
    docs/custom-operators.md has the details.
    """
    if importlib.util.find_spec("torch") is None:
        raise InputError("register_operator needs PyTorch: install onekernel[torch]")
    from onekernel.capture import _custom

    _custom.register(operator, tile, regions, cpu, cuda)
