"""The decompositions that bring a graph down to the operators that are lowered."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions

from onekernel.capture._attention_dropout import ATTENTION_DROPOUT
from onekernel.capture._layers import LAYERS
from onekernel.capture._random import RANDOM
from onekernel.capture._registry import LOWERINGS, aten, overloads

_NARROW_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
# PyTorch has these too, but leaves them out of its core table.
_BEYOND_CORE = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional
    _native_batch_norm_legit _native_batch_norm_legit_functional _native_batch_norm_legit_no_training
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d as_strided_copy
    batch_norm_backward dist elu grid_sampler_2d leaky_relu linalg_vector_norm narrow_copy
    native_batch_norm new_empty_strided permute_copy tril_indices triu_indices
    unbind_copy upsample_bicubic2d upsample_bilinear2d upsample_nearest1d upsample_nearest2d
    upsample_nearest3d upsample_trilinear3d view_copy
"""


def _narrowing_scalars(operator: Any) -> Callable[..., Any]:
    """A NumPy scalar, as in `x / np.sqrt(n)`, is traced as a float64 tensor without axes.

    Beside a narrower tensor, eager computes with its float32 value. This says so in the graph.
    """

    def decompose(a: Any, b: Any, **options: Any) -> Any:
        for scalar, other in ((a, b), (b, a)):
            if not (isinstance(scalar, Tensor) and scalar.dtype == torch.float64 and scalar.dim() == 0):
                continue
            if isinstance(other, Tensor) and other.dtype in _NARROW_FLOATS and other.dim() > 0:
                return operator(*(x.float() if x is scalar else x for x in (a, b)), **options)
        return NotImplemented

    return decompose


@functools.cache
def _table() -> dict[Any, Callable[..., Any]]:
    beyond = [getattr(aten, name) for name in _BEYOND_CORE.split() if hasattr(aten, name)]
    table = {**core_aten_decompositions(), **get_decompositions(beyond)}
    needed = {operator: function for operator, function in table.items() if operator not in LOWERINGS}
    arithmetic = overloads("add.Tensor sub.Tensor mul.Tensor div.Tensor pow.Tensor_Tensor")
    needed |= {operator: _narrowing_scalars(operator) for operator in arithmetic}
    return needed | LAYERS | RANDOM | ATTENTION_DROPOUT


def decompositions() -> dict[Any, Callable[..., Any]]:
    """The table to give AOTAutograd, `make_fx` or `run_decompositions`."""
    return dict(_table())
