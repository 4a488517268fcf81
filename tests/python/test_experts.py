"""Mixtures of experts against transformers.

Where two of a router's logits are within rounding, either expert is right, and the two results differ by far
more than the accuracy rule allows. So these tests take tokens whose margins are clear.
"""

import math
import shutil

import numpy as np
import pytest
import torch

from onekernel import LLM
from support.interfaces import greedy
from support.oracle import (
    EVERY_MODE,
    FINEST_MODES,
    assert_accurate,
    assert_accurate_logprobs,
    load_oracle,
    random_ids,
    reference,
)
from support.tiny import MIXTURE_FAMILIES, edit_json, edit_tensors, make_checkpoint

finest_modes = pytest.mark.parametrize(("device", "dtype"), FINEST_MODES)

# Between the last logit that is chosen and the next. They are about 1 in size, and rounding to
# bfloat16 moves them by a few hundredths.
CLEAR_MARGIN = 0.15


def router_logits(oracle, sequences):
    """[routers, sequences, tokens, experts]."""
    with torch.no_grad():
        result = oracle.model(torch.tensor(sequences), use_cache=False, output_router_logits=True)
    return torch.stack(result.router_logits).unflatten(1, (len(sequences), -1))


def clear_ids(folder, count=20):
    """Random ids, of which those with a near-tie in any router are drawn again until none has one."""
    oracle = load_oracle(folder)
    chosen = oracle.config.num_experts_per_tok
    generator = np.random.default_rng(0)
    ids = generator.integers(256, size=count)
    for _ in range(20 * count):
        ranked = router_logits(oracle, [ids.tolist()])[:, 0].sort(descending=True).values
        ranked = torch.nn.functional.pad(ranked, (0, 1), value=-math.inf)
        close = (ranked[..., chosen - 1] - ranked[..., chosen] < CLEAR_MARGIN).any(0).numpy()
        if not close.any():
            return ids.tolist()
        ids[close] = generator.integers(256, size=close.sum())
    pytest.fail("no ids with clear margins were found")


@pytest.fixture(scope="module", params=MIXTURE_FAMILIES)
def mixture(request, tmp_path_factory):
    folder = make_checkpoint(tmp_path_factory.mktemp(request.param), request.param)
    return folder, clear_ids(folder)


@pytest.mark.parametrize(("device", "dtype"), EVERY_MODE)
def test_a_family_matches(mixture, device, dtype):
    folder, ids = mixture
    assert_accurate(folder, device, dtype, ids)


QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 5}
# A family, its settings, and the change to config.json that the result must not be mistaken for.
SWITCHES = {
    "norm_topk_prob": ("qwen3_moe", {"norm_topk_prob": True}, {"norm_topk_prob": False}),
    "one expert a token": ("mixtral", {"num_experts_per_tok": 1}, {"num_experts_per_tok": 2}),
    "every expert for every token": ("olmoe", {"num_experts_per_tok": 4}, {"num_experts_per_tok": 3}),
    "clip_qkv": ("olmoe", {"clip_qkv": 1.5, "attention_bias": True}, {"clip_qkv": None}),
    "a dense layer first": ("qwen3_moe", QWEN_WINDOW | {"decoder_sparse_step": 2}, {"sliding_window": 6}),
    "a dense layer last": (
        "qwen2_moe",
        QWEN_WINDOW | {"mlp_only_layers": [1], "qkv_bias": False},
        {"sliding_window": 6},
    ),
}


@finest_modes
@pytest.mark.parametrize("case", SWITCHES)
def test_a_switch_matches(tmp_path, device, dtype, case):
    family, settings, change = SWITCHES[case]
    folder = make_checkpoint(tmp_path / "model", family, dtype, **settings)
    with edit_json(shutil.copytree(folder, tmp_path / "unlike")) as config:
        config |= change
    assert_accurate(folder, device, dtype, clear_ids(folder), tmp_path / "unlike")


@finest_modes
def test_sinks_and_clamped_gates_match(tmp_path, device, dtype):
    folder = make_checkpoint(tmp_path / "model", "gpt_oss", dtype)
    with edit_tensors(folder) as tensors:
        for layer in range(2):
            # In turns far below the limit of 7, near it and beyond it, for both the gates and the ups.
            tensors[f"model.layers.{layer}.mlp.experts.gate_up_proj_bias"] += torch.tensor([-9, 6, 9] * 32)
            tensors[f"model.layers.{layer}.mlp.experts.down_proj"] /= 32
    with edit_tensors(shutil.copytree(folder, tmp_path / "unlike")) as tensors:
        for layer in range(2):
            tensors[f"model.layers.{layer}.self_attn.sinks"].fill_(-100)
    assert_accurate(folder, device, dtype, clear_ids(folder), tmp_path / "unlike")


def with_fixed_routes(folder, dtype, biases):
    """Every token's router logits are `biases`."""
    make_checkpoint(folder, "gpt_oss", dtype)
    with edit_tensors(folder) as tensors:
        for layer in range(2):
            tensors[f"model.layers.{layer}.mlp.router.weight"].zero_()
            tensors[f"model.layers.{layer}.mlp.router.bias"][:] = torch.tensor(biases)
    return folder


@finest_modes
def test_a_tie_goes_to_the_lower_number_and_experts_without_a_token_are_not_read(tmp_path, device, dtype):
    ids = random_ids(20)
    expected = reference(with_fixed_routes(tmp_path / "clear", dtype, [0, 1, 0, 2]), ids, dtype)
    tied = with_fixed_routes(tmp_path / "tied", dtype, [0, 1, 1, 2])
    with edit_tensors(tied) as tensors:
        for name, tensor in tensors.items():
            if ".experts." in name:
                tensor[[0, 2]] = math.nan
    llm = LLM(tied, device=device, dtype=dtype)
    expected.check(llm.logits(ids))
    expected.check(llm.logits(ids, step_width=1))


@pytest.mark.parametrize(
    ("family", "apart"),
    [("mixtral", "block_sparse_moe.experts.3.w3"), ("qwen2_moe", "mlp.experts.3.up_proj")],
)
def test_both_layouts_give_the_same_bits(tmp_path, device, family, apart):
    results = []
    for fused, name in [(False, f"{apart}.weight"), (True, "mlp.experts.gate_up_proj")]:
        folder = make_checkpoint(tmp_path / str(fused), family, fused=fused)
        with edit_tensors(folder) as tensors:
            assert f"model.layers.0.{name}" in tensors
        results.append(LLM(folder, device=device).logits(random_ids(20)))
    np.testing.assert_array_equal(*results)


# They repeat themselves, so that ngram has something to propose. On a GPU, there are enough of them for the
# batch kernel, and the longest take the wide one.
PROMPTS = [random_ids(2 + 2 * i, seed=i) * 2 for i in range(20)]
PARAMS = [greedy(12, seed=i, temperature=i % 2, logprobs=1) for i in range(len(PROMPTS))]


@pytest.mark.parametrize("family", ["qwen2_moe", "gpt_oss"])
def test_bits_depend_on_no_width_batch_or_draft(tmp_path, device, family):
    folder = make_checkpoint(tmp_path, family, num_experts=12, num_experts_per_tok=3)
    options = {
        "device": device,
        "threads": 1,
        "max_model_len": 128,
        "kv_cache_tokens": 2048,
        "enable_prefix_caching": False,
    }
    llm = LLM(folder, **options)
    np.testing.assert_array_equal(llm.logits(PROMPTS[9]), llm.logits(PROMPTS[9], step_width=1))
    alone = [llm.generate([prompt], params)[0] for prompt, params in zip(PROMPTS, PARAMS, strict=True)]
    assert llm.generate(PROMPTS, PARAMS) == alone

    speculating = LLM(folder, draft=[folder, "ngram"], draft_adapts=False, **options)
    assert speculating.generate(PROMPTS[:4], PARAMS[:4]) == alone[:4]
    assert speculating._engine.stats().accepted_tokens > 0


@pytest.mark.gpu
def test_the_logprobs_after_a_prompt_through_the_wide_kernel_match(mixture):
    folder, _ = mixture
    ids = clear_ids(folder, 130)
    lengths = range(65, len(ids), 16)
    llm = LLM(folder, device="cuda")
    found = [llm.generate([ids[:length]], greedy(1, logprobs=20))[0].logprobs[0] for length in lengths]
    assert_accurate_logprobs(folder, ids, lengths, found)
