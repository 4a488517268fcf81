"""Decompositions of CUDA's attention kernels when they have dropout inside.

The forward returns its seed in place of the generator's state, and the backward makes the same mask from it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import meta_table

from onekernel.capture._random import new_seed, uniform_from
from onekernel.capture._registry import aten, overloads


def _product(a: Tensor, b: Tensor) -> Tensor:
    """In float32, from operands that keep their type. The axes before the last two are batch and head."""
    flat = a.flatten(0, 1), b.flatten(0, 1)
    result = torch.bmm(*flat) if a.dtype == torch.float32 else aten.bmm.dtype(*flat, torch.float32)
    return result.unflatten(0, a.shape[:2])


class _Call:
    """What the forward and the backward both compute, from the arguments of either."""

    def __init__(self, given: dict[str, Any], seed: Tensor) -> None:
        self.q = given["query"]
        heads, rows, width = self.q.shape[1:]
        self.k, self.v = (given[n].repeat_interleave(heads // given[n].shape[1], 1) for n in ("key", "value"))
        self.scale = 1 / torch.sym_sqrt(width) if given["scale"] is None else given["scale"]
        scores = _product(self.q, self.k.mT) * self.scale
        if given.get("attn_bias") is not None:
            scores = scores + given["attn_bias"]
        if given["is_causal"]:
            # Flash attention, which alone takes no bias, aligns the last query with the last key.
            lead = 0 if "attn_bias" in given else self.k.shape[2] - rows
            hidden = scores.new_ones(scores.shape[2:], dtype=torch.bool).triu(lead + 1)
            scores = scores.masked_fill(hidden, -torch.inf)
        self.weights = aten._safe_softmax(scores, -1)
        p = given["dropout_p"]
        self.kept = (uniform_from(seed, scores.shape) >= p) * (0.0 if p == 1 else 1 / (1 - p))
        self.dropped = (self.weights * self.kept).to(self.q.dtype)


def _forward(given: dict[str, Any], like: list[Any]) -> list[Any]:
    seed = new_seed(given["query"].device)
    call = _Call(given, seed)
    # Only the backward reads the other results, and it needs nothing but the seed.
    results = [torch.zeros_like(x, device=seed.device) if isinstance(x, Tensor) else x for x in like]
    results[0] = aten.copy(results[0], _product(call.dropped, call.v))
    place = 2 if len(results) == 4 else 6
    results[place : place + 2] = seed, seed.clone()
    return results


def _backward(given: dict[str, Any], like: list[Any]) -> list[Any]:
    call = _Call(given, given["philox_seed"])
    grad = next(iter(given.values()))
    of_weights = _product(grad, call.v.mT) * call.kept
    of_scores = call.weights * (of_weights - (call.weights * of_weights).sum(-1, keepdim=True))
    rounded = of_scores.to(grad.dtype)
    shared = (given["key"].shape[1], -1)
    grads = [
        _product(rounded, call.k) * call.scale,
        _product(rounded.mT, call.q).unflatten(1, shared).sum(2) * call.scale,
        _product(call.dropped.mT, grad).unflatten(1, shared).sum(2),
        of_scores,
    ]
    return [
        None if x is None else aten.copy(torch.empty_like(x, device=grad.device), y.sum_to_size(x.shape))
        for x, y in zip(like, grads, strict=False)
    ]


def _with_dropout(operator: Any, compute: Callable[..., list[Any]]) -> Callable[..., Any]:
    def decompose(*args: Any, **kwargs: Any) -> Any:
        given = {parameter.name: parameter.default_value for parameter in operator._schema.arguments}
        given |= dict(zip(given, args, strict=False)) | kwargs
        if given["dropout_p"] == 0:
            return NotImplemented
        # The kernel's own results give the sizes and strides that the rest of the graph counts on.
        return tuple(compute(given, list(meta_table[operator](*args, **kwargs))))

    return decompose


ATTENTION_DROPOUT = {
    operator: _with_dropout(operator, compute)
    for kernel in ("flash", "efficient", "cudnn")
    for suffix, compute in (("", _forward), ("_backward", _backward))
    for operator in overloads(f"_scaled_dot_product_{kernel}_attention{suffix}")
}
