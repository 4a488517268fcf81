"""Decompositions of whole layers, for which PyTorch has only fused kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from onekernel.capture._registry import aten

# The modes of an embedding bag after the sum.
_MEAN, _MAX = 1, 2
# A mask of this type has a row for each sequence, and not for each query.
_KEY_PADDING = 1


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> Any:
    if query.is_nested:
        return NotImplemented
    parts = zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    q, k, v = (functional.linear(*part).unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
    scores = (q * q.shape[-1] ** -0.5) @ k.transpose(-2, -1)
    if mask is not None:
        # Like the fused kernel, it hides a key wherever the mask is not 0, even if the mask holds floats.
        hidden = mask[:, None, None] if mask_type == _KEY_PADDING and mask.dim() == 2 else mask
        scores = scores.masked_fill(hidden.bool(), -torch.inf)
    weights = scores.softmax(-1)
    out = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return out, (weights.mean(1) if average_weights else weights) if need_weights else None


def _encoder_layer(x: Tensor, *rest: Any) -> Any:
    if x.is_nested:
        return NotImplemented
    attention, (use_gelu, norm_first, eps), norms, mlp = rest[:6], rest[6:9], rest[9:13], rest[13:17]
    mask, mask_type = (*rest[17:], None, None)[:2]

    def attend(y: Tensor) -> Tensor:
        arguments: tuple[Any, ...] = (*attention, mask, False, False, mask_type)
        return _multi_head_attention(y, y, y, *arguments)[0]

    def expand(y: Tensor) -> Tensor:
        activation = functional.gelu if use_gelu else functional.relu
        return functional.linear(activation(functional.linear(y, *mlp[:2])), *mlp[2:])

    for block, (scale, shift) in ((attend, norms[:2]), (expand, norms[2:])):
        if norm_first:
            x = x + block(functional.layer_norm(x, x.shape[-1:], scale, shift, eps))
        else:
            x = functional.layer_norm(x + block(x), x.shape[-1:], scale, shift, eps)
    return x.contiguous()


def _embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _scale_by_frequency: bool = False,
    mode: int = 0,
    _sparse: bool = False,
    weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding: int = -1,
) -> Any:
    """The bags, then what the backward needs: each index's bag, each bag's size, and each maximum's row."""
    count = offsets.shape[0] - int(include_last_offset)
    if count == 0 or indices.shape[0] == 0:
        return NotImplemented
    places = torch.arange(indices.shape[0], device=indices.device)
    bags = torch.searchsorted(offsets[:count].long(), places, right=True) - 1
    used = indices != padding
    sizes = bags.new_zeros(count).index_add(0, bags, used.long())
    rows = aten.embedding(table, indices).to(torch.promote_types(table.dtype, torch.float32))
    rows = rows if weights is None else rows * weights[:, None]
    out = rows.new_zeros(count, table.shape[1])
    winners = sizes
    if mode == _MAX:
        rows = torch.where(used[:, None], rows, -torch.inf)
        best = aten.index_reduce(torch.full_like(out, -torch.inf), 0, bags, rows, "amax")
        last = indices.shape[0] - 1
        hits = torch.where(rows == best.index_select(0, bags), places[:, None], last)
        first = aten.index_reduce(torch.full_like(out, last, dtype=torch.int64), 0, bags, hits, "amin")
        out, winners = (torch.where(sizes[:, None] > 0, y, 0) for y in (best, indices[first]))
    else:
        out = out.index_add(0, bags, torch.where(used[:, None], rows, 0))
        out = out / sizes.clamp(min=1)[:, None] if mode == _MEAN else out
    return out.to(table.dtype), *(y.to(offsets.dtype, copy=True) for y in (bags, sizes, winners))


def _embedding_bag_backward(
    grad: Tensor,
    indices: Tensor,
    _offsets: Tensor,
    bags: Tensor,
    sizes: Tensor,
    winners: Tensor,
    row_count: int,
    scale_by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Tensor | None,
    padding: int = -1,
) -> Any:
    if (
        sparse
        or scale_by_frequency
        or bags.shape != indices.shape
        or grad.shape[0] == 0
        or bags.shape[0] == 0
    ):
        return NotImplemented
    wide = grad.to(torch.promote_types(grad.dtype, torch.float32))
    out = wide.new_zeros(row_count, grad.shape[1])
    if mode == _MAX:
        return out.scatter_add(0, winners.long(), torch.where(sizes[:, None] > 0, wide, 0)).to(grad.dtype)
    rows = (wide / sizes[:, None] if mode == _MEAN else wide).index_select(0, bags)
    rows = rows if weights is None else rows * weights[:, None]
    return out.index_add(0, indices, torch.where((indices != padding)[:, None], rows, 0)).to(grad.dtype)


def _sample_weights_backward(
    grad: Tensor,
    table: Tensor,
    indices: Tensor,
    _offsets: Tensor,
    bags: Tensor,
    _mode: int,
    padding: int = -1,
) -> Any:
    if bags.shape != indices.shape:
        return NotImplemented
    wide = torch.promote_types(grad.dtype, torch.float32)
    products = grad.index_select(0, bags).to(wide) * aten.embedding(table, indices)
    return torch.where(indices != padding, products.sum(1), 0).to(grad.dtype)


def _replication_pad_backward(grad: Tensor, x: Tensor, padding: Sequence[int]) -> Tensor:
    grad = grad.to(torch.promote_types(grad.dtype, torch.float32))
    for i, before in enumerate(padding[::2]):
        axis = x.dim() - 1 - i
        sources = (torch.arange(grad.shape[axis], device=x.device) - before).clamp(0, x.shape[axis] - 1)
        grad = grad.new_zeros(*grad.shape[:axis], *x.shape[axis:]).index_add(axis, sources, grad)
    return grad.to(x.dtype)


LAYERS: dict[Any, Callable[..., Any]] = {
    aten._native_multi_head_attention.default: _multi_head_attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    aten._embedding_bag.default: _embedding_bag,
    aten._embedding_bag_forward_only.default: _embedding_bag,
    aten._embedding_bag_backward.default: _embedding_bag_backward,
    aten._embedding_bag_per_sample_weights_backward.default: _sample_weights_backward,
    aten.replication_pad1d_backward.default: _replication_pad_backward,
    aten.replication_pad2d_backward.default: _replication_pad_backward,
    aten.replication_pad3d_backward.default: _replication_pad_backward,
}
