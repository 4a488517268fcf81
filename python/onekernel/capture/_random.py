"""Random numbers, as a hash of each element's place and a seed that PyTorch's generator draws at each call.

These are decompositions, so the hash is ordinary integer arithmetic in the traced graph. The numbers follow
`torch.manual_seed`, but are not the ones that eager PyTorch would draw.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from onekernel.capture._handle import ELEMENTS
from onekernel.capture._registry import aten

_SEED_LIMIT = 2**63 - 1
# The constants of SplitMix64 (Steele, Lea and Flood, 2014), as signed integers.
_GAMMA, _MIX_1, _MIX_2 = (c - 2**64 for c in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


def _shifted(x: Tensor, count: int) -> Tensor:
    """To the right, as if it had no sign."""
    return aten.bitwise_right_shift(x, count) & ((1 << (64 - count)) - 1)


def new_seed(device: torch.device | None) -> Tensor:
    # AOTAutograd knows randint, so it neither merges two draws nor repeats one in the backward graph.
    return aten.randint.default(_SEED_LIMIT, [], dtype=torch.int64, device=device)


def uniform_from(seed: Tensor, size: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
    """In [0, 1), with no more bits than the dtype holds, so that none rounds up to 1."""
    x = torch.arange(math.prod(size), device=seed.device).view(size) * _GAMMA + seed
    x = (x ^ _shifted(x, 30)) * _MIX_1
    # The generator's last step would change only the low bits, which are not used.
    x = (x ^ _shifted(x, 27)) * _MIX_2
    count = 1 - round(math.log2(torch.finfo(dtype).eps))
    return (_shifted(x, 64 - count).float() * 2.0**-count).to(dtype)


def _uniform(size: Sequence[int], dtype: torch.dtype, device: torch.device | None) -> Tensor:
    return uniform_from(new_seed(device), size, dtype)


def _normal(size: Sequence[int], dtype: torch.dtype, device: torch.device | None) -> Tensor:
    """By the Box-Muller transform."""
    radius, turn = (_uniform(size, torch.float32, device) for _ in range(2))
    return (torch.sqrt(torch.log1p(-radius) * -2) * torch.cos(turn * (2 * math.pi))).to(dtype)


def _drawn(dtype: torch.dtype, generator: Any = None) -> bool:
    return dtype in ELEMENTS and dtype.is_floating_point and generator is None


def _factory(draw: Callable[..., Tensor]) -> Callable[..., Any]:
    def decompose(size: Sequence[int], dtype: Any = None, device: Any = None, **_: Any) -> Any:
        dtype = dtype or torch.get_default_dtype()
        return draw(size, dtype, device) if _drawn(dtype) else NotImplemented

    return decompose


def _laid_out_like(x: Tensor, values: Tensor, **options: Any) -> Tensor:
    """A later `view` may count on the strides."""
    return aten.copy(torch.empty_like(x, **options), values)


def _like(draw: Callable[..., Tensor]) -> Callable[..., Any]:
    def decompose(x: Tensor, **options: Any) -> Any:
        dtype = options.get("dtype") or x.dtype
        if not _drawn(dtype):
            return NotImplemented
        return _laid_out_like(x, draw(x.shape, dtype, options.get("device") or x.device), **options)

    return decompose


def _filling(values: Callable[..., Tensor]) -> Callable[..., Any]:
    def decompose(x: Tensor, *parameters: Any, generator: Any = None) -> Any:
        return _laid_out_like(x, values(x, *parameters)) if _drawn(x.dtype, generator) else NotImplemented

    return decompose


def _between(x: Tensor, low: float = 0.0, high: float = 1.0) -> Tensor:
    return _uniform(x.shape, x.dtype, x.device) * (high - low) + low


def _around(x: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    return _normal(x.shape, torch.float32, x.device) * std + mean


def _bernoulli(x: Tensor, p: Tensor | float = 0.5) -> Tensor:
    return _uniform(x.shape, torch.float32, x.device) < p


def _dropout(x: Tensor, p: float, train: bool | None) -> Any:
    if not _drawn(x.dtype):
        return NotImplemented
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    # Always in float32: the 8 bits of bfloat16 would change the probability.
    kept = _laid_out_like(x, _uniform(x.shape, torch.float32, x.device) >= p, dtype=torch.bool)
    return x * kept * (0.0 if p == 1 else 1 / (1 - p)), kept


RANDOM: dict[Any, Callable[..., Any]] = {
    aten.rand.default: _factory(_uniform),
    aten.randn.default: _factory(_normal),
    aten.rand_like.default: _like(_uniform),
    aten.randn_like.default: _like(_normal),
    aten.uniform.default: _filling(_between),
    aten.normal_functional.default: _filling(_around),
    aten.bernoulli.p: _filling(_bernoulli),
    aten.bernoulli.Tensor: _filling(_bernoulli),
    aten.native_dropout.default: _dropout,
}


def merge_seeds(graph: fx.Graph) -> list[fx.Node]:
    """Draws all the seeds of a graph at its start, with one call for each device, and returns those nodes.

    They take no tensors and cannot be lowered: the caller runs them in PyTorch, before the kernel.
    """
    draws: dict[torch.device, list[fx.Node]] = {}
    for node in graph.find_nodes(op="call_function", target=aten.randint.default):
        if node.args == (_SEED_LIMIT, []) and node.meta["val"].dtype == torch.int64:
            draws.setdefault(node.meta["val"].device, []).append(node)
    merged = []
    for device, nodes in draws.items():
        with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
            options = {"dtype": torch.int64, "device": device}
            seeds = graph.call_function(aten.randint.default, (_SEED_LIMIT, [len(nodes)]), options)
        seeds.meta["val"] = nodes[0].meta["val"].new_empty([len(nodes)])
        for place, node in enumerate(nodes):
            node.target, node.args, node.kwargs = aten.select.int, (seeds, 0, place), {}
        merged.append(seeds)
    return merged
