from collections.abc import Sequence
from typing import Any

from onekernel._core.tensor import Addresses

class Signature:
    """The devices, dtypes, sizes and strides of some tensors, and the indices of those that a call writes."""

    def __init__(self, tensor_type: type, tensors: Sequence[Any], written: Sequence[int], /) -> None: ...
    def addresses(self, tensors: Sequence[Any], /) -> Addresses | None:
        """Where each tensor's first element is, or None if these tensors have another signature."""

    @property
    def is_quick(self) -> bool:
        """Whether libtorch's own functions read every tensor. DLPack gives the same answers, more slowly."""

    def overlaps(self, addresses: Addresses, /) -> list[tuple[int, int]]:
        """Each pair of a written tensor and another whose spans of memory meet."""
