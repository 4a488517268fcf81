"""One small decoder, whose parts can each be written in several ways."""

import math

import torch
from torch import nn
from torch.nn import functional

from .tiny_models import VOCABULARY, initialised

WIDTH, HEADS, KV_HEADS, SIZE = 64, 4, 2, 16


def back(length):
    """How far each key lies behind each query."""
    return torch.arange(length)[:, None] - torch.arange(length)


def shared(x):
    return x.repeat_interleave(HEADS // KV_HEADS, 1)


def scores_of(q, k):
    return q @ shared(k).transpose(-2, -1) / math.sqrt(SIZE)


def attend_with(change):
    """`change` takes the scores, and how far back each key is."""
    return lambda q, k, v: change(scores_of(q, k), back(q.shape[2])).softmax(-1) @ shared(v)


def with_sinks(change):
    def attend(q, k, v):
        scores = change(scores_of(q, k), back(q.shape[2]))
        sinks = torch.arange(HEADS, dtype=q.dtype)[:, None, None].expand(*q.shape[:3], 1)
        return torch.cat([scores, sinks], -1).softmax(-1)[..., :-1] @ shared(v)

    return attend


def causal(scores, distance):
    return scores.masked_fill(distance < 0, -math.inf)


def sdpa(q, k, v):
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def angles_of(x):
    return torch.outer(torch.arange(x.shape[2]).float(), 100 ** -(torch.arange(0, SIZE, 2) / SIZE))


def rotate_halves(x, angles_of=angles_of):
    angles = torch.cat([angles_of(x)] * 2, -1)
    low, high = x.chunk(2, -1)
    return x * angles.cos().to(x.dtype) + torch.cat([-high, low], -1) * angles.sin().to(x.dtype)


class SpelledNorm(nn.Module):
    def __init__(self, width, eps):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.eps = eps

    def forward(self, x):
        wide = x.float()
        return self.weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + self.eps)).to(x.dtype)


class Decoder(nn.Module):
    def __init__(self, attend, rotate, norm, activate, mix):
        super().__init__()
        self.attend, self.rotate, self.activate, self.mix = attend, rotate, activate, mix
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.norms = nn.ModuleList(norm(WIDTH, eps=1e-5) for _ in range(3))
        sizes = {"q": HEADS * SIZE, "k": KV_HEADS * SIZE, "v": KV_HEADS * SIZE, "output": WIDTH}
        for name, size in (sizes | {"gate": WIDTH, "up": WIDTH, "down": WIDTH, "head": VOCABULARY}).items():
            self.add_module(name, nn.Linear(WIDTH, size, bias=False))

    def forward(self, ids):
        x = self.mix(self.embedding(ids))
        y = self.norms[0](x)
        q, k, v = (part(y).unflatten(-1, (-1, SIZE)).transpose(1, 2) for part in (self.q, self.k, self.v))
        x = x + self.output(self.attend(self.rotate(q), self.rotate(k), v).transpose(1, 2).flatten(2))
        y = self.norms[1](x)
        x = x + self.down(self.activate(self.gate(y)) * self.up(y))
        return self.head(self.norms[2](x))


def decoder(attend=sdpa, rotate=rotate_halves, norm=nn.RMSNorm, activate=functional.silu, mix=lambda x: x):
    return initialised(Decoder(attend, rotate, norm, activate, mix))
