"""Models for `torch.compile`, each with one call of it at batch 1. The inputs are seeded and synthetic.

A preset has the true shapes of the model that it is named after, and random weights.
"""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from presets import PRESETS

PROMPT_TOKENS = 32
NEW_TOKENS = 128


@dataclasses.dataclass
class Workload:
    function: Callable[..., Tensor]
    inputs: tuple[Tensor, ...]
    # Takes a decoder back to the end of its prompt, which it must do once in NEW_TOKENS calls.
    rewind: Callable[[], None] = lambda: None


def _ids(model: Any, limit: int, *shape: int) -> Tensor:
    ids = torch.randint(limit, shape, generator=torch.Generator().manual_seed(0))
    return ids.to(next(model.parameters()).device)


def _reals(model: Any, *shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(next(model.parameters()))


def text_encoder(model: Any, lengths: tuple[int, ...] = (13,), tokens: int = 16) -> Workload:
    """Texts of these lengths, padded to `tokens`."""
    ids = _ids(model, model.config.vocab_size, len(lengths), tokens)
    mask = (torch.arange(tokens) < torch.tensor(lengths)[:, None]).to(ids)
    return Workload(
        lambda ids, mask: model(input_ids=ids, attention_mask=mask).last_hidden_state, (ids, mask)
    )


def image_classifier(model: Any) -> Workload:
    size = getattr(model.config, "image_size", 224)
    return Workload(lambda pixels: model(pixel_values=pixels).logits, (_reals(model, 1, 3, size, size),))


def _steps(model: Any, run: Callable[[Tensor], Tensor], cache: Any) -> Workload:
    ids = _ids(model, model.config.vocab_size, 1, PROMPT_TOKENS + 1)
    with torch.no_grad():
        run(ids[:, :-1])

    def rewind() -> None:
        for layer in cache.layers:
            layer.cumulative_length.fill_(PROMPT_TOKENS)

    return Workload(run, (ids[:, -1:].clone(),), rewind)


def decoder_step(model: Any) -> Workload:
    cache = transformers.StaticCache(model.config, max_cache_len=PROMPT_TOKENS + NEW_TOKENS)
    return _steps(model, lambda ids: model(input_ids=ids, past_key_values=cache).logits, cache)


def _step_beside(model: Any, source: Tensor) -> Workload:
    """A decoder's step over a static cache. The keys and values of the encoder's states are cached too."""
    with torch.no_grad():
        encoded = model.get_encoder()(source)
    own = transformers.StaticCache(model.config, max_cache_len=PROMPT_TOKENS + NEW_TOKENS)
    cache = transformers.EncoderDecoderCache(own, transformers.DynamicCache())

    def run(ids: Tensor) -> Tensor:
        return model(encoder_outputs=encoded, decoder_input_ids=ids, past_key_values=cache).logits

    return _steps(model, run, own)


def speech_step(model: Any) -> Workload:
    config = model.config
    return _step_beside(model, _reals(model, 1, config.num_mel_bins, 2 * config.max_source_positions))


def translation_step(model: Any) -> Workload:
    return _step_beside(model, _ids(model, model.config.vocab_size, 1, 64))


def _mlp(*widths: int) -> nn.Module:
    pairs = itertools.pairwise(widths)
    return nn.Sequential(*[it for pair in pairs for it in (nn.Linear(*pair), nn.ReLU())][:-1])


class Recommender(nn.Module):  # type: ignore[misc]
    """Embeds some categories and numbers, and scores their pairwise products with an MLP."""

    def __init__(self, fields: int = 8, categories: int = 10_000, width: int = 32, numbers: int = 13) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(categories, width) for _ in range(fields))
        self.bottom = _mlp(numbers, 8 * width, 4 * width, width)
        self.top = _mlp(width + (fields + 1) ** 2, 16 * width, 8 * width, 16)

    def forward(self, categories: Tensor, numbers: Tensor) -> Tensor:
        dense = self.bottom(numbers)
        rows = torch.stack([dense, *(table(categories[:, i]) for i, table in enumerate(self.tables))], 1)
        return self.top(torch.cat([dense, (rows @ rows.mT).flatten(1) / rows.shape[-1]], 1))


def recommendation(model: Any) -> Workload:
    categories = _ids(model, model.tables[0].num_embeddings, 1, len(model.tables))
    return Workload(model, (categories, _reals(model, 1, model.bottom[0].in_features)))


class SmallTransformer(nn.Module):  # type: ignore[misc]
    """A causal language model that returns its loss."""

    def __init__(self, vocabulary: int = 256, width: int = 128, layers: int = 4, tokens: int = 64) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width)
        self.positions = nn.Parameter(torch.randn(tokens, width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 4, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary))

    def forward(self, ids: Tensor) -> Tensor:
        x = self.embed(ids[:, :-1]) + self.positions
        later = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool, device=x.device).triu(1)
        for layer in self.layers:
            x = layer(x, src_mask=later, is_causal=True)
        return nn.functional.cross_entropy(self.head(x).flatten(0, 1).float(), ids[:, 1:].flatten())


def training(model: Any, batch: int = 8) -> Workload:
    return Workload(model, (_ids(model, model.embed.num_embeddings, batch, len(model.positions) + 1),))


def _from_config(kind: str, family: str, **settings: Any) -> Callable[[], nn.Module]:
    def make() -> nn.Module:
        config = transformers.AutoConfig.for_model(family, **settings)
        return getattr(transformers, kind).from_config(config, dtype=torch.get_default_dtype())

    return make


def _llama(name: str) -> Callable[[], nn.Module]:
    settings = {key: value for key, value in PRESETS[name].config().items() if key != "model_type"}
    return _from_config("AutoModelForCausalLM", "llama", **settings)


# For each name, what makes the model on the default device and in the default dtype, and what makes its call.
WORKLOADS: dict[str, tuple[Callable[[], nn.Module], Callable[[Any], Workload]]] = {
    "MLP": (Recommender, recommendation),
    "MiniLM-L6": (
        _from_config("AutoModel", "bert", hidden_size=384, num_hidden_layers=6, intermediate_size=1536),
        text_encoder,
    ),
    "Whisper-tiny": (_from_config("AutoModelForSpeechSeq2Seq", "whisper"), speech_step),
    "T5-small": (_from_config("AutoModelForSeq2SeqLM", "t5"), translation_step),
    "Llama-3.2-1B": (_llama("Llama-3.2-1B"), decoder_step),
    "ViT-base": (_from_config("AutoModelForImageClassification", "vit", num_labels=1000), image_classifier),
    "ResNet-18": (
        _from_config(
            "AutoModelForImageClassification",
            "resnet",
            layer_type="basic",
            depths=[2, 2, 2, 2],
            hidden_sizes=[64, 128, 256, 512],
            num_labels=1000,
        ),
        image_classifier,
    ),
    "training": (SmallTransformer, training),
}


def preset(name: str, device: str, dtype: torch.dtype) -> tuple[nn.Module, Workload]:
    make_model, make_call = WORKLOADS[name]
    usual = torch.get_default_dtype()
    torch.manual_seed(0)
    torch.set_default_dtype(dtype)
    try:
        with torch.device(device):
            model = make_model()
    finally:
        torch.set_default_dtype(usual)
    return model, make_call(model.train(name == "training"))
