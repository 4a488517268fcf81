"""src/lift/lift.h says what a trace holds."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from onekernel._core import Checkpoint, DType, EngineOptions
from onekernel._core.tensor import Element, Graph

OUTLINE_TOKENS: int

class Outline:
    def check_same(self, other: Outline, /) -> None: ...

class Trace:
    def __init__(
        self,
        graph: Graph,
        arguments: Sequence[tuple[str, bool]],
        read: Callable[[int, list[int], list[int], int, Element, memoryview], None],
        random_weights: bool,
        dtype: DType,
        logits: int,
        layers: Mapping[str, int],
        top_ks: Sequence[tuple[int, int, int]],
        /,
    ) -> None: ...
    def outline(self) -> Outline: ...
    def checkpoint(
        self, options: EngineOptions, name: str, bos: int | None, eos: Sequence[int], /
    ) -> Checkpoint: ...

def stored_elements(folder: Path, /) -> int: ...
def built_in_families() -> list[str]: ...
