"""A custom operator at one set of sizes: its tiles, their regions, and running one of them on the CPU."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from onekernel._core import tensor
from onekernel._errors import InputError
from onekernel.capture._handle import ELEMENTS
from onekernel.capture._regions import StandIn, Tile, regions_in, spell


@dataclasses.dataclass(frozen=True)
class Definition:
    name: str
    keywords: tuple[str, ...]  # the last arguments, which the schema takes only by name
    tile: tuple[int | None, ...]
    regions: Callable[..., Any]
    cpu: Callable[..., Any]
    cuda: str

    def call(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        count = len(arguments) - len(self.keywords)
        return function(*arguments[:count], **dict(zip(self.keywords, arguments[count:], strict=True)))


class TiledCall:
    def __init__(
        self, definition: Definition, arguments: list[Any], shape: tuple[int, ...], dtype: torch.dtype
    ) -> None:
        """`arguments` has numbers, and a stand-in for each tensor."""
        self.name = definition.name
        self._definition = definition
        self._arguments = arguments
        self._dtype = dtype
        sizes = self._tile_sizes(shape)
        cuts = [
            [slice(start, min(start + size, whole)) for start in range(0, whole, size)]
            for whole, size in zip(shape, sizes, strict=True)
        ]
        self._tiles: list[Tile] = list(itertools.product(*cuts))
        self._regions = [self._regions_of(tile) for tile in self._tiles]
        self.core = tensor.Custom(
            self.name,
            definition.cuda,
            [None if isinstance(it, StandIn) else it for it in arguments],
            ELEMENTS[dtype],
            shape,
            sizes,
            [[[end for on in it for end in (on.start, on.stop)] for it in own] for own in self._regions],
        )

    def run(self, index: int, regions: list[bytearray], out: bytearray) -> None:
        """On any of the workers' threads, which must all compute alike."""
        tile, own = self._tiles[index], zip(regions, self._regions[index], strict=True)
        with torch.no_grad(), torch._C._DisableAutocast():
            arguments = [
                _tensor_in(*next(own), it.dtype) if isinstance(it, StandIn) else it for it in self._arguments
            ]
            result = _tensor_in(out, tile, self._dtype)
            with self._noting("the CPU version", tile):
                values = self._definition.call(self._definition.cpu, [tile, *arguments])
            if _describe(values) != _describe(result):
                raise InputError(
                    f"{self.name}: its CPU version must return {_describe(result)} for the tile "
                    f"{spell(tile)}, not {_describe(values)}: check it, and its region map"
                )
            result.copy_(values)

    def _tile_sizes(self, shape: tuple[int, ...]) -> list[int]:
        given = self._definition.tile
        if len(given) > len(shape):
            raise InputError(f"{self.name}: a result of shape {list(shape)} cannot have tiles of {given}")
        padded = (1,) * (len(shape) - len(given)) + given
        sizes = [max(min(size or whole, whole), 1) for size, whole in zip(padded, shape, strict=True)]
        count = math.prod(-(-whole // size) for size, whole in zip(sizes, shape, strict=True))
        if count > tensor.MOST_TILES:
            raise InputError(
                f"{self.name}: a result of shape {list(shape)} has {count} tiles of {given}, "
                f"and may have {tensor.MOST_TILES}: make them larger"
            )
        return sizes

    def _regions_of(self, tile: Tile) -> list[Tile]:
        with self._noting("the region map", tile):
            returned = self._definition.call(self._definition.regions, [tile, *self._arguments])
        return regions_in(returned, [it for it in self._arguments if isinstance(it, StandIn)], self.name)

    @contextlib.contextmanager
    def _noting(self, what: str, tile: Tile) -> Iterator[None]:
        """The user's exception stays what it is."""
        try:
            yield
        except Exception as error:
            error.add_note(f"in {what} of {self.name}, for the tile {spell(tile)}")
            raise


def _tensor_in(memory: bytearray, slices: Tile, dtype: torch.dtype) -> torch.Tensor:
    shape = [on.stop - on.start for on in slices]
    if not memory:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.frombuffer(memory, dtype=dtype).view(shape)


def _describe(value: object) -> str:
    if not isinstance(value, torch.Tensor):
        return type(value).__name__
    return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
