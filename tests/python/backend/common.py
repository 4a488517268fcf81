"""What the back end's tests share."""

import copy
import itertools

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from support.oracle import FLOAT32_ERROR


def compiled(function, **settings):
    return torch.compile(function, backend="onekernel", **settings)


def mlp(device, width=8):
    return nn.Sequential(nn.Linear(width, 12), nn.GELU(), nn.Linear(12, 5)).to(device)


def error_of(got, want):
    assert got.shape == want.shape
    return ((got.double() - want.double()).norm() / want.double().norm()).item()


def assert_same(got, want):
    """Values, dtypes, devices and strides."""
    torch.testing.assert_close(got, want, rtol=FLOAT32_ERROR, atol=1e-5, equal_nan=True, check_stride=True)


def sharing(tensors):
    """Which of them lie in one storage, and how far apart."""
    return {
        (i, j): a.storage_offset() - b.storage_offset()
        for (i, a), (j, b) in itertools.combinations(enumerate(tensors), 2)
        if a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
    }


def assert_like_eager(function, *inputs, calls=2, **settings):
    """The outputs, what becomes of the inputs, and the memory that all these share, over some calls."""
    fast, theirs = compiled(function, **settings), copy.deepcopy(inputs)
    for _ in range(calls):
        got, want = (inputs, fast(*inputs)), (theirs, function(*theirs))
        assert_same(got, want)
        assert sharing(_tensors(got)) == sharing(_tensors(want))


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


@torch.library.custom_op("onekernel_tests::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    """An operator that can never be lowered."""
    return x * 3 + 1


opaque.register_fake(torch.empty_like)
opaque.register_autograd(lambda _, gradient: gradient * 3)
