"""Decoders written by hand, in the usual ways."""

import math
import runpy
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional

from support.oracle import EVERY_MODE

from .checks import assert_matches
from .spelled import (
    HEADS,
    KV_HEADS,
    SIZE,
    WIDTH,
    angles_of,
    attend_with,
    back,
    causal,
    decoder,
    scores_of,
    shared,
    with_sinks,
)
from .tiny_models import VOCABULARY, initialised

EXAMPLE = Path(__file__).parents[3] / "examples" / "decoder.py"


def grouped_einsum(q, k, v):
    scores = torch.einsum("bgrtd,bgsd->bgrts", q.unflatten(1, (KV_HEADS, -1)) * SIZE**-0.5, k)
    scores = scores + torch.full(scores.shape[-2:], -1e9).triu(1)
    return torch.einsum("bgrts,bgsd->bgrtd", scores.softmax(-1), v).flatten(1, 2)


def spelled_softmax(q, k, v):
    scores = torch.where(back(q.shape[2]) >= 0, scores_of(q, k), torch.finfo(torch.float32).min)
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    return weights / weights.sum(-1, keepdim=True) @ shared(v)


def tiled_heads(q, k, v):
    distance = back(q.shape[2])
    k, v = (x.repeat(1, HEADS // KV_HEADS, 1, 1) for x in (k, v))
    return functional.scaled_dot_product_attention(q, k, v, (distance >= 0) & (distance < 7), scale=0.4)


def narrow_keys(q, k, v):
    return attend_with(causal)(q[..., :6], k[..., 3:9], v)


def alibi(scores, distance):
    return causal(scores - distance * torch.tensor([0.7, 0.3, 0.1, 0.01])[:, None, None], distance)


def complex_rope(x):
    turns = torch.polar(torch.ones(()), angles_of(x))
    return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (-1, 2))) * turns).flatten(-2)


def rope_by_strides(x):
    angles, even, odd, turned = angles_of(x), x[..., 0::2], x[..., 1::2], torch.empty_like(x)
    turned[..., 0::2] = even * angles.cos() - odd * angles.sin()
    turned[..., 1::2] = even * angles.sin() + odd * angles.cos()
    return turned


def rope_in_place(x):
    angles = angles_of(x)[:, :4].double()
    cos, sin = angles.cos().float(), angles.sin().float()
    turned = x.clone()
    turned[..., :4] = x[..., :4] * cos - x[..., 4:8] * sin
    turned[..., 4:8] = x[..., :4] * sin + x[..., 4:8] * cos
    return turned


SPELLINGS = {
    "einsum over groups": {"attend": grouped_einsum},
    "softmax by hand": {"attend": spelled_softmax},
    "tiled heads in a window": {"attend": tiled_heads},
    "keys narrower than values": {"attend": narrow_keys},
    "a mask that multiplies": {"attend": attend_with(lambda s, d: s * (d >= 0) - 1e4 * (d < 0))},
    "a soft cap": {"attend": attend_with(lambda s, d: causal(1.5 * (s / 1.5).tanh(), d))},
    "sinks beside a soft cap": {"attend": with_sinks(lambda s, d: causal(1.5 * (s / 1.5).tanh(), d))},
    "alibi": {"attend": attend_with(alibi)},
    "alibi in a window": {"attend": attend_with(lambda s, d: alibi(s, d).masked_fill(d > 10, -math.inf))},
    "rope in pairs, assigned by strides": {"rotate": rope_by_strides},
    "complex rope": {"rotate": complex_rope},
    "partial rope from float64, in place": {"rotate": rope_in_place},
    "selects and logarithms": {"activate": lambda x: functional.elu(x) + functional.softplus(x.flip(-1))},
    "a matrix for each token": {
        "mix": lambda x: (x.unflatten(-1, (8, 8)) @ x.unflatten(-1, (8, 8))).flatten(2)
    },
    "a scale by position": {"mix": lambda x: x * (1 + (torch.arange(x.shape[1])[:, None] // 8).log1p())},
}


@pytest.mark.parametrize("parts", SPELLINGS.values(), ids=SPELLINGS)
def test_a_spelling_matches(parts):
    assert_matches(decoder(**parts))


def test_layers_of_torch_nn_match():
    class Stack(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding = nn.Embedding(VOCABULARY, WIDTH)
            self.positions = nn.Parameter(torch.empty(50, WIDTH))
            self.layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 96, batch_first=True)

        def forward(self, ids):
            mask = nn.Transformer.generate_square_subsequent_mask(ids.shape[1])
            x = self.layer(self.embedding.weight[ids] + self.positions[: ids.shape[1]], mask)
            return (self.embedding.weight @ x[0].T).T[None]

    assert_matches(initialised(Stack()))


@pytest.mark.parametrize(("device", "dtype"), EVERY_MODE)
def test_the_examples_decoder_matches(device, dtype):
    assert_matches(initialised(runpy.run_path(EXAMPLE)["Decoder"]()), device, dtype)


def test_the_example_recites_what_it_learned(capsys):
    example = runpy.run_path(EXAMPLE, run_name="__main__")
    assert capsys.readouterr().out == example["TEXT"].decode() + "\n"
