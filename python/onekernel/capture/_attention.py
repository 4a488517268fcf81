"""Scaled dot-product attention, forward and backward, under the names of all of PyTorch's kernels for it.

It is spelled out plainly, since the passes recognise attention from its primitives.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from onekernel._core.tensor import Function as F
from onekernel.capture._handle import Handle, constant, where
from onekernel.capture._reductions import softmax_parts
from onekernel.capture._registry import Site, argument, aten, lowers, overloads


class _Attention(NamedTuple):
    q: Handle
    k: Handle
    v: Handle
    mask: Handle | None
    # If causal, how many keys beyond its own place a query sees.
    lead: int | None
    scale: float | None

    @property
    def factor(self) -> float:
        return 1 / math.sqrt(self.q.shape[-1] or 1) if self.scale is None else self.scale

    def shared(self, x: Handle) -> Handle:
        """Keys or values with a head for each head of the queries."""
        if min(x.rank, self.q.rank) < 3 or not 1 < x.shape[-3] < self.q.shape[-3]:
            return x
        grouped = [*x.shape[:-2], self.q.shape[-3] // x.shape[-3], *x.shape[-2:]]
        return x.unsqueeze(-3).expand(grouped).merge_axes(x.rank - 3, 2)

    def weights(self) -> tuple[Handle, Handle]:
        """In float32, and the logarithm of each row's sum. A row with nothing to attend to has zeros."""
        scores = self.q.matmul(self.shared(self.k).transpose(), torch.float32) * self.factor
        if self.mask is not None:
            mask = self.mask
            scores = scores + mask.wide() if mask.is_float else where(mask, scores, -math.inf)
        if self.lead is not None:
            last = scores.positions(-2) + self.lead if self.lead else scores.positions(-2)
            scores = where(scores.positions(-1) <= last, scores, -math.inf)
        weights, top, total = softmax_parts(scores, [-1])
        log_sum = top + total.apply(F.log)
        if self.mask is not None or (self.lead or 0) < 0:
            empty = top.equals(-math.inf)
            weights, log_sum = where(empty, 0, weights), where(empty, 0, log_sum)
        return weights, log_sum.reshape(scores.shape[:-1])

    def forward(self) -> tuple[Handle, Handle]:
        weights, log_sum = self.weights()
        return weights.to(self.v.dtype).matmul(self.shared(self.v), self.v.dtype), log_sum

    def backward(self, grad: Handle) -> tuple[Handle, Handle, Handle, Handle]:
        """The gradients of the queries, keys, values and scores."""
        dtype, wide = self.q.dtype, torch.float32
        weights, _ = self.weights()
        of_weights = grad.matmul(self.shared(self.v).transpose(), wide)
        of_scores = weights * (of_weights - (weights * of_weights).sum([-1], keep=True))
        rounded = of_scores.to(dtype)
        return (
            rounded.matmul(self.shared(self.k), wide) * self.factor,
            _summed_to(rounded.transpose().matmul(self.q, wide), self.k.shape) * self.factor,
            _summed_to(weights.to(dtype).transpose().matmul(grad, wide), self.v.shape),
            of_scores,
        )


def _summed_to(x: Handle, shape: Sequence[int]) -> Handle:
    """Undoes the sharing of heads."""
    return x if x.shape == shape else x.split_axis(-3, [shape[-3], x.shape[-3] // shape[-3]]).sum([-3])


def _lead(is_causal: bool) -> int | None:
    return 0 if is_causal else None


def _flash_lead(q: Handle, k: Handle, is_causal: bool) -> int | None:
    """This kernel alone aligns the last query with the last key."""
    return k.shape[-2] - q.shape[-2] if is_causal else None


def _has_extras(node: fx.Node) -> str | None:
    if argument(node, "dropout_p") != 0:
        return "it has dropout inside one of PyTorch's attention kernels"
    if argument(node, "return_debug_mask"):
        return "it returns a debug mask"
    if argument(node, "cum_seq_q") is not None:
        return "its sequences are packed"
    return None


def _with_state(site: Site, *results: Any) -> list[Any]:
    """Adds zeros for the results that only dropout gives a meaning to."""
    rest = site.node.meta["val"][len(results) :]
    return [*results, *(x if x is None else constant(site.graph, 0, x.dtype, tuple(x.shape)) for x in rest)]


_STATE = ("philox_seed", "philox_offset")


@lowers(aten.scaled_dot_product_attention.default, unless=_has_extras)
def attention(
    q: Handle,
    k: Handle,
    v: Handle,
    mask: Handle | None,
    _dropout: float,
    is_causal: bool,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Handle:
    return _Attention(q, k, v, mask, _lead(is_causal), scale).forward()[0]


@lowers(aten._scaled_dot_product_flash_attention_for_cpu.default, unless=_has_extras)
def on_cpu(
    q: Handle,
    k: Handle,
    v: Handle,
    _dropout: float,
    is_causal: bool,
    attn_mask: Handle | None = None,
    scale: float | None = None,
) -> tuple[Handle, Handle]:
    return _Attention(q, k, v, attn_mask, _lead(is_causal), scale).forward()


@lowers(aten._scaled_dot_product_flash_attention_for_cpu_backward.default, unless=_has_extras)
def on_cpu_backward(
    grad: Handle,
    q: Handle,
    k: Handle,
    v: Handle,
    *rest: Any,
    attn_mask: Handle | None = None,
    scale: float | None = None,
) -> Sequence[Handle]:
    _out, _log_sum, _dropout, is_causal = rest
    return _Attention(q, k, v, attn_mask, _lead(is_causal), scale).backward(grad)[:3]


@lowers(aten._scaled_dot_product_flash_attention.default, unless=_has_extras)
def flash(site: Site, q: Handle, k: Handle, v: Handle, *rest: Any, scale: float | None = None) -> list[Any]:
    _dropout, is_causal, _debug = rest
    out, log_sum = _Attention(q, k, v, None, _flash_lead(q, k, is_causal), scale).forward()
    return _with_state(site, out, log_sum, None, None, q.shape[-2], k.shape[-2])


@lowers(aten._scaled_dot_product_flash_attention_backward.default, unless=_has_extras, unread=_STATE)
def flash_backward(
    grad: Handle, q: Handle, k: Handle, v: Handle, *rest: Any, scale: float | None = None
) -> Sequence[Handle]:
    *_, is_causal, _seed, _offset = rest
    return _Attention(q, k, v, None, _flash_lead(q, k, is_causal), scale).backward(grad)[:3]


@lowers(aten._scaled_dot_product_efficient_attention.default, unless=_has_extras)
def efficient(
    site: Site, q: Handle, k: Handle, v: Handle, *rest: Any, scale: float | None = None
) -> list[Any]:
    bias, wants_log_sum, _dropout, is_causal = rest
    out, log_sum = _Attention(q, k, v, bias, _lead(is_causal), scale).forward()
    # The kernel pads these to a multiple of 32.
    log_sum = log_sum.pad(-1, 0, -q.shape[-2] % 32, math.inf) if wants_log_sum else log_sum.slice(-1, 0, 0)
    return _with_state(site, out, log_sum)


@lowers(aten._scaled_dot_product_efficient_attention_backward.default, unless=_has_extras, unread=_STATE)
def efficient_backward(
    grad: Handle, q: Handle, k: Handle, v: Handle, *rest: Any, scale: float | None = None
) -> Sequence[Handle | None]:
    bias, *_, wanted, is_causal = rest
    *grads, of_scores = _Attention(q, k, v, bias, _lead(is_causal), scale).backward(grad)
    if bias is None or not wanted[3]:
        return [*grads, None]
    repeated = [axis for axis in range(-of_scores.rank, 0) if axis < -bias.rank or bias.shape[axis] == 1]
    return [*grads, of_scores.sum(repeated).reshape(bias.shape)]


@lowers(*overloads("_scaled_dot_product_cudnn_attention"), unless=_has_extras)
def cudnn(site: Site, q: Handle, k: Handle, v: Handle, *rest: Any, scale: float | None = None) -> list[Any]:
    bias, _wants_log_sum, _dropout, is_causal, _debug = rest
    out, log_sum = _Attention(q, k, v, bias, _lead(is_causal), scale).forward()
    log_sum = log_sum.unsqueeze(-1, site.node.meta["val"][1].dim() - log_sum.rank)
    return _with_state(site, out, log_sum, None, None, q.shape[-2], k.shape[-2])


@lowers(*overloads("_scaled_dot_product_cudnn_attention_backward"), unless=_has_extras, unread=_STATE)
def cudnn_backward(
    grad: Handle, q: Handle, k: Handle, v: Handle, *rest: Any, scale: float | None = None
) -> Sequence[Handle]:
    _out, _log_sum, _seed, _offset, bias, *_, is_causal = rest
    return _Attention(q, k, v, bias, _lead(is_causal), scale).backward(grad)[:3]
