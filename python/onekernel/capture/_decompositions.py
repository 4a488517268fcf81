"""The decompositions that bring a graph down to the operators that are lowered."""

import functools
from collections.abc import Callable
from typing import Any

from torch._decomp import core_aten_decompositions, get_decompositions

from onekernel.capture._attention_dropout import ATTENTION_DROPOUT
from onekernel.capture._layers import LAYERS
from onekernel.capture._random import RANDOM
from onekernel.capture._registry import LOWERINGS, aten

# PyTorch has these too, but leaves them out of its core table.
_BEYOND_CORE = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional
    _native_batch_norm_legit _native_batch_norm_legit_functional _native_batch_norm_legit_no_training
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d as_strided_copy
    batch_norm_backward dist elu grid_sampler_2d leaky_relu linalg_vector_norm narrow_copy
    native_batch_norm native_group_norm new_empty_strided permute_copy tril_indices triu_indices
    unbind_copy upsample_bicubic2d upsample_bilinear2d upsample_nearest1d upsample_nearest2d
    upsample_nearest3d upsample_trilinear3d view_copy
"""


@functools.cache
def _table() -> dict[Any, Callable[..., Any]]:
    beyond = [getattr(aten, name) for name in _BEYOND_CORE.split() if hasattr(aten, name)]
    table = {**core_aten_decompositions(), **get_decompositions(beyond)}
    needed = {operator: function for operator, function in table.items() if operator not in LOWERINGS}
    return needed | LAYERS | RANDOM | ATTENTION_DROPOUT


def decompositions() -> dict[Any, Callable[..., Any]]:
    """The table to give AOTAutograd, `make_fx` or `run_decompositions`."""
    return dict(_table())
