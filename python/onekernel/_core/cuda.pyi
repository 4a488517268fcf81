"""src/tensor/cuda/call.h says what a call promises, and settings.h beside it what each setting does."""

from collections.abc import Callable, Mapping, Sequence

from onekernel._core.tensor import Addresses, Graph, Plan

class Call:
    def __init__(
        self,
        graph: Graph,
        device_index: int,
        sizes_vary: bool,
        on_notice: Callable[[str], object],
        /,
        settings: Mapping[str, int] = ...,
    ) -> None: ...
    @property
    def workspace_bytes(self) -> int: ...
    @property
    def plan(self) -> Plan: ...
    def launch(
        self, addresses: Addresses | Sequence[int], workspace: int, stream: int, /, trace: int = 0
    ) -> None: ...
    def check(self) -> None: ...

class Built:
    @property
    def plan(self) -> Plan: ...
    @property
    def source(self) -> str: ...
    @property
    def registers(self) -> int: ...
    @property
    def spill_bytes(self) -> int: ...
    @property
    def from_cache(self) -> bool: ...

def build(
    graph: Graph, architecture: str, sizes_vary: bool, /, settings: Mapping[str, int] = ...
) -> Built: ...
