"""Greedy decoding of one sequence in PyTorch, as fast as its own tools make it.

The projections are merged, the cache is static, Inductor compiles one layer for all of them to share, and
each token is one replay of a CUDA graph. Prints its time as JSON.
"""

import argparse
import json
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear, silu

from presets import PRESETS, Preset

# What transformers uses where a config.json does not say.
EPSILON = 1e-6
ROPE_THETA = 10_000.0

TIMED_RUNS = 3


class Layer(NamedTuple):
    attention_norm: Tensor
    qkv: Tensor
    qkv_bias: Tensor | None
    head_norms: Tensor | None  # a row for each query head, then for each key head
    output: Tensor
    mlp_norm: Tensor
    gate_up: Tensor
    down: Tensor
    keys: Tensor  # [KV heads, positions, head size]
    values: Tensor


def normalized(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    return (wide * (wide.pow(2).mean(-1, keepdim=True) + EPSILON).rsqrt() * weight).to(x.dtype)


def embed(table: Tensor, frequencies: Tensor, tokens: Tensor, position: Tensor) -> tuple[Tensor, Tensor]:
    """The token's row, and its RoPE factors: the cosines, then the sines with the first half negated."""
    angles = position * frequencies
    rope = torch.stack([angles.cos().repeat(2), torch.cat([-angles.sin(), angles.sin()])])
    return table[tokens[position]], rope


def run_layer(layer: Layer, x: Tensor, rope: Tensor, position: Tensor) -> Tensor:
    kv_heads, length, size = layer.keys.shape
    projected = linear(normalized(x, layer.attention_norm), layer.qkv)
    if layer.qkv_bias is not None:
        projected = projected + layer.qkv_bias
    heads = projected.reshape(-1, size)
    turned = heads[:-kv_heads]
    if layer.head_norms is not None:
        turned = normalized(turned, layer.head_norms)
    turned = turned * rope[0] + turned.roll(size // 2, -1) * rope[1]
    layer.keys.index_copy_(1, position, turned[-kv_heads:, None].to(x.dtype))
    layer.values.index_copy_(1, position, heads[-kv_heads:, None])

    # Products and sums, not SDPA: for one query Inductor fuses them with their neighbours.
    queries = turned[:-kv_heads].reshape(kv_heads, -1, 1, size) / size**0.5
    scores = torch.sum(queries * layer.keys.unsqueeze(1), dim=3)
    scores = scores.masked_fill(torch.arange(length, device=x.device) > position, -torch.inf)
    attended = torch.sum(scores.softmax(2).unsqueeze(3) * layer.values.unsqueeze(1), dim=2)
    x = x + linear(attended.reshape(1, -1).to(x.dtype), layer.output)

    halves = linear(normalized(x, layer.mlp_norm), layer.gate_up).reshape(2, 1, -1)
    return x + linear(silu(halves[0]) * halves[1], layer.down)


def choose(
    x: Tensor, norm: Tensor, head: Tensor, tokens: Tensor, position: Tensor, prompt_tokens: int
) -> Tensor:
    """Moves to the next position and, past the prompt, puts the chosen token there. Returns the logits."""
    logits = linear(normalized(x, norm), head)
    following = position + 1
    tokens[following] = torch.where(following < prompt_tokens, tokens[following], logits.argmax(1))
    position.copy_(following)
    return logits


class Decoder:
    """Random weights of a preset's shapes. All state is on the device, so every step is the same work."""

    def __init__(
        self, preset: Preset, prompt_tokens: int, new_tokens: int, device: str, dtype: torch.dtype
    ) -> None:
        def matrix(rows: int, columns: int) -> Tensor:
            return torch.empty(rows, columns, device=device, dtype=dtype).normal_(std=columns**-0.5)

        def near_one(*shape: int) -> Tensor:
            return torch.empty(shape, device=device, dtype=dtype).uniform_(0.5, 1.5)

        def layer() -> Layer:
            qkv_rows = (preset.heads + 2 * preset.kv_heads) * preset.head_size
            cache = (preset.kv_heads, self.steps, preset.head_size)
            head_norms = near_one(2, preset.head_size)[[0] * preset.heads + [1] * preset.kv_heads]
            return Layer(
                attention_norm=near_one(preset.hidden),
                qkv=matrix(qkv_rows, preset.hidden),
                qkv_bias=near_one(qkv_rows) - 1 if preset.family == "Qwen2" else None,
                head_norms=head_norms if preset.family == "Qwen3" else None,
                output=matrix(preset.hidden, preset.heads * preset.head_size),
                mlp_norm=near_one(preset.hidden),
                gate_up=matrix(2 * preset.inner, preset.hidden),
                down=matrix(preset.hidden, preset.inner),
                keys=torch.zeros(cache, device=device, dtype=dtype),
                values=torch.zeros(cache, device=device, dtype=dtype),
            )

        self.prompt_tokens = prompt_tokens
        self.steps = prompt_tokens + new_tokens
        self.table = matrix(preset.vocabulary, preset.hidden)
        self.layers = [layer() for _ in range(preset.layers)]
        self.norm = near_one(preset.hidden)
        self.head = self.table if preset.tied else matrix(preset.vocabulary, preset.hidden)
        self.frequencies = ROPE_THETA ** (
            torch.arange(0, preset.head_size, 2, device=device) / -preset.head_size
        )
        self.tokens = torch.randint(preset.vocabulary, (self.steps + 1,), device=device)
        self.position = torch.zeros(1, dtype=torch.int64, device=device)
        self.parts: list[Callable[..., Any]] = [embed, run_layer, choose]

    def compile(self, tuned: bool) -> None:
        # Tuning also turns a matmul of one row from a cuBLAS call into a Triton kernel that can be fused.
        options = {"coordinate_descent_tuning": tuned}
        self.parts = [
            torch.compile(part, fullgraph=True, dynamic=False, options=options) for part in self.parts
        ]

    def step(self) -> Tensor:
        first, middle, last = self.parts
        x, rope = first(self.table, self.frequencies, self.tokens, self.position)
        for layer in self.layers:
            x = middle(layer, x, rope, self.position)
        return last(x, self.norm, self.head, self.tokens, self.position, self.prompt_tokens)


def seconds_per_token(decoder: Decoder, step: Callable[[], object], synchronize: Callable[[], None]) -> float:
    """The best of some runs. The prompt goes through a token at a time, and is not timed."""
    new_tokens = decoder.steps - decoder.prompt_tokens
    times = []
    for _ in range(TIMED_RUNS):
        decoder.position.zero_()
        for _ in range(decoder.prompt_tokens):
            step()
        synchronize()
        start = time.perf_counter()
        for _ in range(new_tokens):
            step()
        synchronize()
        times.append(time.perf_counter() - start)
    return min(times) / new_tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=PRESETS)
    parser.add_argument("--prompt-tokens", type=int, default=32)
    parser.add_argument("--new-tokens", type=int, default=128)
    parser.add_argument(
        "--untuned", action="store_true", help="leave the matmuls to cuBLAS, which compiles sooner"
    )
    arguments = parser.parse_args()
    if min(arguments.prompt_tokens, arguments.new_tokens) < 1:
        parser.error("--prompt-tokens and --new-tokens must be at least 1")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU, and the baseline needs one")

    with torch.no_grad():
        decoder = Decoder(
            PRESETS[arguments.preset], arguments.prompt_tokens, arguments.new_tokens, "cuda", torch.bfloat16
        )
        decoder.compile(tuned=not arguments.untuned)
        # Compiling and tuning cannot happen during a capture.
        decoder.step()
        decoder.step()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            decoder.step()
        seconds = seconds_per_token(decoder, graph.replay, torch.cuda.synchronize)
    print(
        json.dumps({"us_per_step": seconds * 1e6, "tuned": not arguments.untuned, "torch": torch.__version__})
    )


if __name__ == "__main__":
    main()
