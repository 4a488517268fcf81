from collections.abc import Sequence
from typing import Any

class Signature:
    """The devices, dtypes, sizes and strides of some tensors, and the indices of those that a call writes."""

    def __init__(self, tensor_type: type, tensors: list[Any], written: Sequence[int], /) -> None: ...
    def addresses(self, tensors: list[Any], /) -> list[int] | None:
        """Where each tensor's first element is, or None if these tensors have another signature."""

    def overlaps(self, addresses: Sequence[int], /) -> list[tuple[int, int]]:
        """Each pair of a written tensor and another whose spans of memory meet."""
