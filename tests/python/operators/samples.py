"""PyTorch's OpInfo samples, as functions of their tensors."""

import functools
import itertools
import warnings
from pathlib import Path

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

# The OpInfos that run in the kernel.
NAMES = Path(__file__).with_name("op_infos.txt").read_text().split()


@functools.cache
def op_infos():
    # Importing it takes seconds, so only the tests that need it do.
    from torch.testing._internal.common_methods_invocations import op_db

    return {info.full_name: info for info in op_db}


def samples(name, dtype, limit):
    """Pairs of a function and its inputs. None of the functions changes its inputs."""
    info = op_infos()[name]
    if not info.supports_dtype(dtype, "cpu"):
        return []
    torch.default_generator.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        found = itertools.islice(info.sample_inputs_func(info, "cpu", dtype, False), limit)
        return [_as_function(info, sample) for sample in found]


def _as_function(info, sample):
    leaves, structure = tree_flatten(
        (sample.input, sample.args, sample.kwargs), lambda x: type(x) is torch.Size
    )
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def function(*tensors):
        filled = list(leaves)
        for place, x in zip(places, tensors, strict=True):
            filled[place] = x.clone() if info.name in _CHANGE_INPUTS else x
        first, args, kwargs = tree_unflatten(filled, structure)
        return _WITHOUT_TIES.get(info.name, info.op)(first, *args, **kwargs)

    function.summary = sample.summary
    inputs = [leaves[place].detach() for place in places]
    if "attention" in info.name:
        # As they come, these saturate the softmax, which then shows little but the rounding of its scores.
        inputs = [x / 8 if x.is_floating_point() else x for x in inputs]
    return function, inputs


def _topk(x, k, dim=-1, largest=True, ordered=True):
    values, indices = torch.topk(x, k, dim, largest)
    return values, x.gather(dim, indices)


def _sort(x, dim=-1, descending=False, stable=True):
    return torch.sort(x, dim=dim, descending=descending, stable=True)


# Eager leaves the order of equal elements open.
_WITHOUT_TIES = {"topk": _topk, "sort": _sort, "argsort": lambda *args, **kwargs: _sort(*args, **kwargs)[1]}

_CHANGE_INPUTS = {
    "_batch_norm_with_update",
    "_native_batch_norm_legit",
    "native_batch_norm",
    "nn.functional.batch_norm",
    "nn.functional.embedding",
    "nn.functional.embedding_bag",
    "nn.functional.instance_norm",
}


def gradient_of(function):
    """The function's first result weighted unevenly, summed, and differentiated by its floats."""

    def gradient(*tensors):
        tensors = [x.detach().requires_grad_(x.is_floating_point()) for x in tensors]
        result = tree_leaves(function(*tensors))[0]
        weights = (torch.arange(result.numel()) % 7 - 2).view(result.shape).to(result.dtype) / 4
        wanted = [x for x in tensors if x.requires_grad]
        return [x for x in torch.autograd.grad(result, wanted, weights, allow_unused=True) if x is not None]

    return gradient
