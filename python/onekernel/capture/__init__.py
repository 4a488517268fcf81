"""Translates PyTorch's ATen graphs to the tensor graph. It optimises nothing: the compiler's passes do."""

# Importing these fills the registry.
from onekernel.capture import (  # noqa: F401
    _attention,
    _convolution,
    _creation,
    _indexing,
    _numbers,
    _pointwise,
    _pooling,
    _products,
    _reductions,
    _sorting,
    _views,
)
from onekernel.capture._custom import GraphWithCalls
from onekernel.capture._decompositions import decompositions
from onekernel.capture._handle import Handle
from onekernel.capture._random import merge_seeds
from onekernel.capture._tiles import TiledCall
from onekernel.capture._translator import Translator, Unsupported, why_not

__all__ = [
    "GraphWithCalls",
    "Handle",
    "TiledCall",
    "Translator",
    "Unsupported",
    "decompositions",
    "merge_seeds",
    "why_not",
]
