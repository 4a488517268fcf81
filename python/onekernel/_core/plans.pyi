"""src/engine/explain.h and outline.h say what these do."""

from onekernel._core import Checkpoint, DType, EngineOptions, Explanation

class Planned:
    def __init__(
        self,
        checkpoint: Checkpoint,
        target: str,
        options: EngineOptions,
        workers: int | None = None,
        reads_weights: bool = False,
        choices: str | None = None,
    ) -> None: ...
    @property
    def architecture(self) -> str: ...
    @property
    def dtype(self) -> DType: ...
    def outline(self, position: int, /) -> str: ...
    def source(self) -> str: ...
    def explain(self, options: EngineOptions, /) -> Explanation: ...
