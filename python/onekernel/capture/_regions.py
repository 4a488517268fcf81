"""What a custom operator's region map is given in place of tensors, and what it gives back."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from onekernel._errors import InputError

Tile = tuple[slice, ...]


def spell(tile: Tile) -> str:
    return f"[{', '.join(f'{on.start}:{on.stop}' for on in tile)}]"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class StandIn:
    """A tensor without values. Slicing it gives a region."""

    operator: str
    name: str
    shape: torch.Size
    dtype: torch.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return f"{self.name} of shape {list(self.shape)}"

    def __getitem__(self, index: Any) -> "Region":
        given = list(index) if isinstance(index, tuple) else [index]
        at = next((i for i, it in enumerate(given) if it is Ellipsis), len(given))
        slices = given[:at] + given[at + 1 :]
        if len(slices) > self.ndim:
            raise InputError(f"{self.operator}: {self!r} cannot take {len(slices)} slices")
        slices[at:at] = [slice(None)] * (self.ndim - len(slices))
        return Region(self, tuple(self._checked(axis, on) for axis, on in enumerate(slices)))

    def _checked(self, axis: int, on: Any) -> slice:
        """PyTorch would wrap a negative start round and cut a late stop short, and so hide a wrong map."""
        if isinstance(on, slice) and on.step in (None, 1):
            start = 0 if on.start is None else on.start
            stop = self.shape[axis] if on.stop is None else on.stop
            if hasattr(start, "__index__") and hasattr(stop, "__index__"):
                if 0 <= start <= stop <= self.shape[axis]:
                    return slice(int(start), int(stop))
                raise InputError(
                    f"{self.operator}: the region {start}:{stop} on axis {axis} is not inside {self!r}"
                )
        raise InputError(
            f"{self.operator}: a region takes slices of integers without a step, "
            f"and axis {axis} of {self.name} has {on!r}"
        )


@dataclasses.dataclass(frozen=True, slots=True)
class Region:
    of: StandIn
    slices: Tile

    def __repr__(self) -> str:
        return f"{self.of.name}{spell(self.slices)}"


def regions_in(returned: Any, tensors: Sequence[StandIn], operator: str) -> list[Tile]:
    """One for each tensor, from what a region map returned. A stand-in itself means all of it."""
    given = returned if isinstance(returned, (tuple, list)) else [returned]
    regions = [it[...] if isinstance(it, StandIn) else it for it in given]
    if [it.of if isinstance(it, Region) else None for it in regions] != list(tensors):
        wanted = ", ".join(f"{tensor.name}[...]" for tensor in tensors) or "()"
        raise InputError(f"{operator}: its region map must return {wanted}, not {returned!r}")
    return [region.slices for region in regions]
