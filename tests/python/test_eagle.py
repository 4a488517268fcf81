"""EAGLE-3 heads against a PyTorch reference, which predicts how many tokens the engine accepts.

Any head leaves the tokens as they are, so only acceptance shows whether it was computed as it was trained.
"""

import dataclasses
import functools
import json
import math

import pytest
import torch
import transformers
from safetensors.torch import save_file
from torch.nn import functional

import onekernel
from support.oracle import random_ids
from support.tiny import make_checkpoint

VOCABULARY, DRAFT_VOCABULARY = 64, 58
TARGET_LAYERS, TARGET_HIDDEN = 8, 64
HEADS, KV_HEADS, HEAD_SIZE, MLP = 4, 2, 16, 96
THETA, EPSILON = 500.0, 1e-5
DEPTH, NEW_TOKENS = 3, 48
PROMPTS = [random_ids(length, VOCABULARY, seed=length) for length in (1, 6, 17, 85)]
GREEDY = onekernel.SamplingParams(temperature=0, max_tokens=NEW_TOKENS, ignore_eos=True)
DTYPES = {"cpu": "float32", "cuda": "float16"}


@dataclasses.dataclass(frozen=True)
class Variant:
    settings: dict
    entering: tuple[int, ...]  # the target's layers whose inputs the head reads
    layer: str = "midlayer"
    hidden: int = TARGET_HIDDEN
    nested: bool = False


VARIANTS = {
    "EAGLE": Variant({"architectures": ["LlamaForCausalLM"]}, (2, TARGET_LAYERS // 2, TARGET_LAYERS - 3)),
    "SpecForge": Variant(
        {
            "architectures": ["LlamaForCausalLMEagle3"],
            "eagle_config": {"eagle_aux_hidden_state_layer_ids": [0, 2, 6]},
            "fc_norm": True,
            "norm_output": True,
        },
        (1, 3, 7),
    ),
    "speculators": Variant(
        {
            "architectures": ["Eagle3Speculator"],
            "speculators_model_type": "eagle3",
            "eagle_aux_hidden_state_layer_ids": [1, 4, 6],
            "target_hidden_size": TARGET_HIDDEN,
            "norm_before_fc": True,
            "norm_before_residual": True,
        },
        (1, 4, 6),
        layer="layers.0",
        hidden=48,
        nested=True,
    ),
}


def rotate(x, positions):
    """RoPE on [batch, heads, rows, size], as a product of complex numbers."""
    angles = positions[:, None] * THETA ** (-torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)
    turned = torch.complex(*x.chunk(2, -1)) * torch.polar(torch.ones_like(angles), angles)
    return torch.cat([turned.real, turned.imag], -1)


class Head:
    def __init__(self, variant, target_table):
        self.variant, self.target_table = variant, target_table
        hidden, layer, joined = variant.hidden, variant.layer, 3 * TARGET_HIDDEN
        shapes = {
            "fc": (hidden, joined),
            f"{layer}.input_layernorm": (hidden,),
            f"{layer}.hidden_norm": (hidden,),
            f"{layer}.self_attn.q_proj": (HEADS * HEAD_SIZE, 2 * hidden),
            f"{layer}.self_attn.k_proj": (KV_HEADS * HEAD_SIZE, 2 * hidden),
            f"{layer}.self_attn.v_proj": (KV_HEADS * HEAD_SIZE, 2 * hidden),
            f"{layer}.self_attn.o_proj": (hidden, HEADS * HEAD_SIZE),
            f"{layer}.post_attention_layernorm": (hidden,),
            f"{layer}.mlp.gate_proj": (MLP, hidden),
            f"{layer}.mlp.up_proj": (MLP, hidden),
            f"{layer}.mlp.down_proj": (hidden, MLP),
            "norm": (hidden,),
            "lm_head": (DRAFT_VOCABULARY, hidden),
        }
        if hidden != TARGET_HIDDEN:
            shapes["embed_tokens"] = (VOCABULARY, hidden)
        if self.has("norm_before_fc"):
            shapes["input_norm"] = (joined,)
        if self.has("fc_norm"):
            shapes |= {f"fc_norm.{i}": (TARGET_HIDDEN,) for i in range(3)}
        generator = torch.Generator().manual_seed(0)
        # Gains far from 1 and sharp attention make every part matter, as in `support.tiny`.
        self.weights = {
            name: torch.rand(shape, generator=generator) * 1.8 + 0.1
            if len(shape) == 1
            else torch.randn(shape, generator=generator) / math.sqrt(shape[1]) * (2 if "attn" in name else 1)
            for name, shape in shapes.items()
        }
        self.token_ids = torch.randperm(VOCABULARY, generator=generator)[:DRAFT_VOCABULARY].sort().values

    def has(self, switch):
        return self.variant.settings.get(switch, False)

    def norm(self, name, x):
        return functional.rms_norm(x, x.shape[-1:], self.weights[name], EPSILON)

    def linear(self, name, x):
        return x @ self.weights[name].T

    def features(self, states):
        x = torch.cat([states[layer] for layer in self.variant.entering], -1)
        if self.has("norm_before_fc"):
            x = self.norm("input_norm", x)
        if self.has("fc_norm"):
            x = torch.cat([self.norm(f"fc_norm.{i}", part) for i, part in enumerate(x.chunk(3, -1))], -1)
        return self.linear("fc", x)

    def logits(self, states, ids):
        """[depth, batch, row, column]: row i at depth d guesses token i + d + 2 from the states up to i.

        It reads the true tokens. That changes no accepted guess, since those before it were right.
        """
        layer, table = self.variant.layer, self.weights.get("embed_tokens", self.target_table)
        rows = torch.arange(ids.shape[1])
        features, keys, values, seen, logits = self.features(states), [], [], [], []
        for depth in range(DEPTH):
            embedded = self.norm(f"{layer}.input_layernorm", table[ids.roll(-depth - 1, 1)])
            normed = self.norm(f"{layer}.hidden_norm", features)
            q, k, v = (
                self.linear(f"{layer}.self_attn.{name}_proj", torch.cat([embedded, normed], -1))
                .unflatten(-1, (-1, HEAD_SIZE))
                .transpose(1, 2)
                for name in "qkv"
            )
            keys.append(rotate(k, rows + depth))
            values.append(v)
            # A guess sees the verified rows up to its own, and then only its own chain.
            seen.append(rows[:, None] == rows if depth else rows[:, None] >= rows)
            heads = functional.scaled_dot_product_attention(
                rotate(q, rows + depth),
                torch.cat(keys, 2),
                torch.cat(values, 2),
                torch.cat(seen, 1),
                enable_gqa=True,
            )
            x = normed if self.has("norm_before_residual") else features
            x = x + self.linear(f"{layer}.self_attn.o_proj", heads.transpose(1, 2).flatten(2))
            inner = self.norm(f"{layer}.post_attention_layernorm", x)
            gate, up = (self.linear(f"{layer}.mlp.{name}_proj", inner) for name in ("gate", "up"))
            x = x + self.linear(f"{layer}.mlp.down_proj", functional.silu(gate) * up)
            logits.append(self.linear("lm_head", self.norm("norm", x)))
            features = self.norm("norm", x) if self.has("norm_output") else x
        return torch.stack(logits)

    def save(self, folder):
        variant = self.variant
        layer = {
            "model_type": "llama",
            "vocab_size": VOCABULARY,
            "hidden_size": variant.hidden,
            "intermediate_size": MLP,
            "num_hidden_layers": 1,
            "num_attention_heads": HEADS,
            "num_key_value_heads": KV_HEADS,
            "head_dim": HEAD_SIZE,
            "max_position_embeddings": 256,
            "rope_theta": THETA,
            "rms_norm_eps": EPSILON,
        }
        config = {"transformer_layer_config": layer} if variant.nested else layer
        config |= variant.settings | {"draft_vocab_size": DRAFT_VOCABULARY}
        (folder / "config.json").write_text(json.dumps(config))
        tensors = {f"{name}.weight": weight.detach() for name, weight in self.weights.items()}
        tensors["d2t"] = self.token_ids - torch.arange(DRAFT_VOCABULARY)
        tensors["t2d"] = torch.isin(torch.arange(VOCABULARY), self.token_ids)
        save_file(tensors, folder / "model.safetensors")
        return folder


class Transcript:
    """What the target generates without a draft, and the states that enter its layers meanwhile."""

    def __init__(self, folder, device):
        self.folder, self.options = folder, {"device": device, "dtype": DTYPES[device]}
        self.tokens = [
            each.token_ids for each in onekernel.LLM(folder, **self.options).generate(PROMPTS, GREEDY)
        ]
        self.ids = torch.zeros(len(PROMPTS), max(map(len, PROMPTS)) + NEW_TOKENS, dtype=torch.int64)
        self.is_new = torch.zeros_like(self.ids, dtype=torch.bool)
        for index, (prompt, tokens) in enumerate(zip(PROMPTS, self.tokens, strict=True)):
            self.ids[index, : len(prompt) + NEW_TOKENS] = torch.tensor(prompt + tokens)
            self.is_new[index, len(prompt) + 1 : len(prompt) + NEW_TOKENS] = True
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        self.table = model.get_input_embeddings().weight.detach()
        with torch.no_grad():
            self.states = model(self.ids, output_hidden_states=True).hidden_states

    def answers(self, head):
        """The right column for each of `head.logits`, or -1 if the head has none or is not asked."""
        columns = torch.full((VOCABULARY,), -1)
        columns[head.token_ids] = torch.arange(DRAFT_VOCABULARY)
        right = functional.pad(columns[self.ids].where(self.is_new, -1), (0, DEPTH + 1), value=-1)
        return torch.stack([right[:, depth + 2 :][:, : self.ids.shape[1]] for depth in range(DEPTH)])


def train(head, transcript):
    """Stops while a fifth of the guesses are still wrong, so that rounds end at every depth."""
    answers = transcript.answers(head)
    optimizer = torch.optim.Adam([weight.requires_grad_() for weight in head.weights.values()], lr=5e-3)
    for _ in range(200):
        logits = head.logits(transcript.states, transcript.ids)
        if (logits.argmax(-1) == answers).sum() > 0.8 * (answers >= 0).sum():
            return
        optimizer.zero_grad()
        functional.cross_entropy(logits.flatten(0, 2), answers.flatten(), ignore_index=-1).backward()
        optimizer.step()
    pytest.fail("the head did not learn the transcript")


@torch.no_grad()
def leads(head, transcript):
    """[depth, batch, row]: how far the right token's logit is above the best other one."""
    logits, answers = head.logits(transcript.states, transcript.ids), transcript.answers(head)
    is_right = torch.arange(DRAFT_VOCABULARY) == answers[..., None]
    return logits.where(is_right, -math.inf).amax(-1) - logits.where(~is_right, -math.inf).amax(-1)


def run_lengths(lead, margin):
    """How many of a chain's guesses are accepted, if those within `margin` of a tie may go either way."""
    least, most = ((lead > bound).cumprod(0).sum().item() for bound in (margin, -margin))
    return range(least, most + 1)


def accepted_counts(lead, prompt, margin):
    """Each count that rounding allows for one prompt. `lead` is [depth, row]."""

    @functools.cache
    def after(last):
        if last >= len(prompt) + NEW_TOKENS - 1:
            return {0}
        left = len(prompt) + NEW_TOKENS - 1 - last
        # A round yields its accepted guesses and one token more. One of those is never counted as accepted.
        return {
            min(run, left - 1) + later
            for run in run_lengths(lead[:, last - 1], margin)
            for later in after(last + run + 1)
        }

    return after(len(prompt))


def acceptance(completions):
    accepted = sum(each.num_accepted_tokens for each in completions)
    return accepted / sum(each.num_draft_tokens for each in completions)


@pytest.fixture(scope="module")
def transcript(tmp_path_factory, device):
    folder = tmp_path_factory.mktemp("target")
    sizes = {"vocab_size": VOCABULARY, "hidden_size": TARGET_HIDDEN, "num_hidden_layers": TARGET_LAYERS}
    return Transcript(make_checkpoint(folder, "llama", "float16", **sizes), device)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_head_is_accepted_as_often_as_its_reference_predicts(tmp_path, transcript, device, variant):
    head = Head(VARIANTS[variant], transcript.table)
    train(head, transcript)
    lead = leads(head, transcript)
    runs = (lead > 0).cumprod(0).sum(0)[transcript.is_new.roll(-2, 1)]
    assert runs.bincount(minlength=DEPTH + 1).min() >= 10, "rounds must end at every depth"

    # Logits are about 10 at most, and some dozens of roundings lie before them.
    margin = 50 * torch.finfo(getattr(torch, DTYPES[device])).eps
    expected = [accepted_counts(lead[:, index], prompt, margin) for index, prompt in enumerate(PROMPTS)]
    llm = onekernel.LLM(
        transcript.folder,
        draft=head.save(tmp_path),
        draft_depth=DEPTH,
        draft_branches=1,
        draft_nodes=DEPTH + 1,
        draft_adapts=False,
        kv_cache_tokens=1024,
        **transcript.options,
    )
    for _ in range(2):  # the second time, the longer prompts find their beginnings in the cache
        alone = [llm.generate([prompt], GREEDY)[0] for prompt in PROMPTS]
        assert [each.token_ids for each in alone] == transcript.tokens
        for each, counts in zip(alone, expected, strict=True):
            assert each.num_accepted_tokens in counts
    assert alone[-1].num_cached_tokens > 0

    # A batch takes plain steps while prompts arrive, so where its rounds begin is not fixed.
    batch = llm.generate(PROMPTS, GREEDY)
    assert [each.token_ids for each in batch] == transcript.tokens
    assert acceptance(batch) > 0.75 * acceptance(alone)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_head_is_refused_as_a_model(tmp_path, variant):
    folder = Head(VARIANTS[variant], None).save(tmp_path)
    with pytest.raises(onekernel.InputError, match=r"draft head.*give it as the draft"):
        onekernel.LLM(folder, device="cpu")
