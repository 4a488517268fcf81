"""Every family and setting against transformers, teacher-forced, over all logits."""

import shutil

import pytest

import onekernel
from support.oracle import (
    EVERY_MODE,
    FINEST_MODES,
    assert_accurate,
    assert_accurate_logprobs,
    random_ids,
    reference,
)
from support.tiny import FAMILIES, edit_json, edit_tensors, make_checkpoint

every_mode = pytest.mark.parametrize(("device", "dtype"), EVERY_MODE)
finest_modes = pytest.mark.parametrize(("device", "dtype"), FINEST_MODES)


@every_mode
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_matches(tmp_path, device, dtype, family):
    assert_accurate(make_checkpoint(tmp_path, family, dtype), device, dtype)


ODD_SIZES = {
    "hidden 576, 9 heads": (
        "llama",
        {"hidden_size": 576, "num_attention_heads": 9, "num_key_value_heads": 3, "intermediate_size": 1536},
    ),
    "head size 96": ("qwen3", {"hidden_size": 192, "head_dim": 96}),
    "vocabulary 50257": ("gpt2", {"vocab_size": 50257}),
    "no size a multiple of 8": (
        "qwen2",
        {
            "hidden_size": 70,
            "head_dim": 12,
            "num_attention_heads": 7,
            "num_key_value_heads": 1,
            "intermediate_size": 93,
            "vocab_size": 259,
        },
    ),
}


@every_mode
@pytest.mark.parametrize("case", ODD_SIZES)
def test_odd_sizes_match(tmp_path, device, dtype, case):
    family, settings = ODD_SIZES[case]
    folder = make_checkpoint(tmp_path, family, dtype, **settings)
    assert_accurate(folder, device, dtype, random_ids(21, settings.get("vocab_size", 256)))


def test_the_cpu_takes_head_sizes_that_the_gpu_does_not(tmp_path):
    assert_accurate(make_checkpoint(tmp_path, "llama", "float32", head_dim=10), "cpu", "float32")


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
# Each with the settings that it must not be mistaken for.
ROPES = {
    "linear": ({"rope_type": "linear", "factor": 4.0}, {}),
    "llama3": (LLAMA3, LLAMA3 | {"high_freq_factor": 1.01}),
    "yarn with betas": (YARN | {"beta_fast": 2.0, "beta_slow": 0.25}, YARN),
    "yarn with mscale": (YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}, YARN),
    "yarn not truncated": (YARN | {"truncate": False}, YARN),
}


@finest_modes
@pytest.mark.parametrize("case", ROPES)
def test_a_rope_type_matches(tmp_path, device, dtype, case):
    rope, other = ROPES[case]
    folder = make_checkpoint(tmp_path / "model", "llama", dtype, rope_parameters=dict(rope))
    unlike = make_checkpoint(tmp_path / "unlike", "llama", dtype, rope_parameters=dict(other))
    assert_accurate(folder, device, dtype, random_ids(100), unlike)


def two_ropes(full, sliding):
    return {"rope_parameters": {"full_attention": dict(full), "sliding_attention": dict(sliding)}}


LINEAR = {"rope_type": "linear", "factor": 4.0}
QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 9}
SLIDING_FIRST = ["sliding_attention", "full_attention"]
# A family, its settings, and the change to them that the result must not be mistaken for.
SWITCHES = {
    "a window": ("mistral", {"sliding_window": 9}, {"sliding_window": 10}),
    "a window of one": ("mistral", {"sliding_window": 1}, {"sliding_window": 2}),
    "max_window_layers": ("qwen2", QWEN_WINDOW | {"max_window_layers": 1}, {"max_window_layers": 0}),
    "layer_types": (
        "qwen3",
        QWEN_WINDOW | {"layer_types": SLIDING_FIRST},
        {"layer_types": SLIDING_FIRST[::-1]},
    ),
    "relu": ("llama", {"hidden_act": "relu"}, {"hidden_act": "silu"}),
    "unscaled attention": ("gpt2", {"scale_attn_weights": False}, {"scale_attn_weights": True}),
    "attention scaled by depth": (
        "gpt2",
        {"scale_attn_by_inverse_layer_idx": True},
        {"scale_attn_by_inverse_layer_idx": False},
    ),
    "a cap on attention": ("gemma2", {}, {"attn_logit_softcapping": None}),
    "a cap on the logits": (
        "gemma3_text",
        {"final_logit_softcapping": 5.0},
        {"final_logit_softcapping": None},
    ),
    "query_pre_attn_scalar": ("gemma2", {"attention_bias": True}, {"query_pre_attn_scalar": 16}),
    "a RoPE for each type of layer": ("gemma3_text", two_ropes(LINEAR, {}), two_ropes({}, LINEAR)),
    "a window on every layer": ("phi3", {"sliding_window": 9}, {"sliding_window": 10}),
    "RoPE on part of a head": ("phi3", {"partial_rotary_factor": 0.75}, {"partial_rotary_factor": 1.0}),
}


@finest_modes
@pytest.mark.parametrize("case", SWITCHES)
def test_a_switch_matches(tmp_path, device, dtype, case):
    family, settings, change = SWITCHES[case]
    folder = make_checkpoint(tmp_path / "model", family, dtype, **settings)
    unlike = make_checkpoint(tmp_path / "unlike", family, dtype, **(settings | change))
    assert_accurate(folder, device, dtype, unlike=unlike)


@finest_modes
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True}),
        ("qwen3", {"attention_bias": True, "tie_word_embeddings": True}),
        ("gpt2", {"activation_function": "gelu", "n_inner": 100, "tie_word_embeddings": False}),
    ],
    ids=["llama with biases", "qwen3 tied with biases", "gpt2 untied with exact gelu"],
)
def test_optional_parts_match(tmp_path, device, dtype, family, settings):
    assert_accurate(make_checkpoint(tmp_path, family, dtype, **settings), device, dtype)


@every_mode
@pytest.mark.parametrize("window", [None, 200])
def test_a_long_context_matches_to_its_last_position(tmp_path, device, dtype, window):
    folder = make_checkpoint(tmp_path, "mistral", dtype, max_position_embeddings=650, sliding_window=window)
    assert_accurate(folder, device, dtype, random_ids(650))


@pytest.mark.parametrize("family", [*FAMILIES, "trained"])
def test_the_logprobs_after_long_prompts_match(tmp_path, device, family, request):
    """On a GPU, `generate` takes them through the wide kernel, which `logits` never uses."""
    is_trained = family == "trained"
    folder = (
        request.getfixturevalue("real_model") if is_trained else make_checkpoint(tmp_path, family, "bfloat16")
    )
    ids = random_ids(96 if is_trained and device == "cpu" else 240)
    # Each is one token more than its pages, so that only the last goes through a step.
    lengths = range(65, len(ids), 16)
    llm = onekernel.LLM(folder, device=device, dtype="bfloat16", max_model_len=256)
    params = onekernel.SamplingParams(max_tokens=1, logprobs=20, temperature=0)
    found = [done.logprobs[0] for done in llm.generate([ids[:length] for length in lengths], params)]
    assert_accurate_logprobs(folder, ids, lengths, found)


@pytest.mark.parametrize(
    ("stored", "dtype"), [("bfloat16", "float16"), ("float32", "bfloat16"), ("float16", "bfloat16")]
)
def test_weights_are_converted_to_the_dtype_asked_for(tmp_path, device, stored, dtype):
    assert_accurate(make_checkpoint(tmp_path, "llama", stored), device, dtype)


def remove_rope(folder):
    with edit_json(folder) as config:
        config["rope_parameters"] |= {"rope_type": "linear", "factor": 1e9}


def change_epsilon(folder):
    with edit_json(folder) as config:
        config["rms_norm_eps"] = 1e-2


def swap_heads(folder):
    with edit_tensors(folder) as tensors:
        name = "model.layers.1.self_attn.q_proj.weight"
        tensors[name] = tensors[name].view(4, 16, 64)[[1, 0, 2, 3]].view(64, 64)


@every_mode
@pytest.mark.parametrize("plant", [remove_rope, change_epsilon, swap_heads])
def test_a_planted_fault_fails_the_rule(tmp_path, device, dtype, plant):
    """onekernel computes the faulty model, and is held to the sound one's logits."""
    sound = make_checkpoint(tmp_path / "sound", "llama", dtype)
    faulty = shutil.copytree(sound, tmp_path / "faulty")
    plant(faulty)
    ids = random_ids(40)
    expected = reference(sound, ids, dtype)

    expected.check(onekernel.LLM(sound, device=device, dtype=dtype).logits(ids))
    got = onekernel.LLM(faulty, device=device, dtype=dtype).logits(ids)
    with pytest.raises(AssertionError, match="the error is"):
        expected.check(got)
