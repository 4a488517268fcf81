"""A decoder written from scratch, trained to recite a sentence, and then run as one kernel.

onekernel has no code for it. It needs only a forward pass from ids [1, tokens] to their logits, without a
cache: `LLM` finds the attention in it, and adds the cache and the token loop.
"""

import torch
from torch import nn
from torch.nn import functional

import onekernel

TEXT = b"A kernel that never ends has no launch to wait for."


def rotate(x: torch.Tensor) -> torch.Tensor:
    """RoPE on [batch, heads, tokens, size], turning neighbouring columns together."""
    tokens, size = x.shape[-2:]
    speeds = 10000 ** -(torch.arange(0, size, 2, device=x.device) / size)
    angles = torch.arange(tokens, device=x.device)[:, None] * speeds
    even, odd = x[..., 0::2], x[..., 1::2]
    turned = [even * angles.cos() - odd * angles.sin(), even * angles.sin() + odd * angles.cos()]
    return torch.stack(turned, -1).flatten(-2).to(x.dtype)


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.RMSNorm(width, eps=1e-5)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.output = nn.Linear(width, width, bias=False)
        self.mlp_norm = nn.RMSNorm(width, eps=1e-5)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        heads = functional.scaled_dot_product_attention(rotate(q), rotate(k), v, is_causal=True)
        x = x + self.output(heads.transpose(1, 2).flatten(2))
        return x + self.down(self.up(self.mlp_norm(x)).relu().square())


class Decoder(nn.Module):
    def __init__(self, vocabulary: int = 256, width: int = 64, heads: int = 4, layers: int = 2) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.norm = nn.RMSNorm(width, eps=1e-5)
        self.head = nn.Linear(width, vocabulary, bias=False)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.head(self.norm(self.blocks(self.embedding(ids))))


def main() -> None:
    torch.manual_seed(0)
    model = Decoder()
    ids = torch.tensor([list(TEXT)])
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(60):
        optimizer.zero_grad()
        functional.cross_entropy(model(ids)[0, :-1], ids[0, 1:]).backward()
        optimizer.step()

    llm = onekernel.LLM(model, max_model_len=len(TEXT))
    prompt = list(TEXT[:8])
    done = llm.generate([prompt], onekernel.SamplingParams(max_tokens=None, temperature=0))[0]
    print(bytes(prompt + done.token_ids).decode(errors="replace"))


if __name__ == "__main__":
    main()
