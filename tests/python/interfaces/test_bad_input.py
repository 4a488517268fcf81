"""Bad arguments to the Python interface."""

import math
import os
import re
import shutil

import pytest

import onekernel
from onekernel import LLM, InputError, SamplingParams
from support.interfaces import greedy
from support.tiny import edit_json, make_checkpoint


@pytest.fixture(scope="module")
def llm(tiny):
    return LLM(tiny, device="cpu")


def refused(words):
    return pytest.raises(InputError, match=rf"\A.*{re.escape(words)}.*\Z")


def test_an_input_error_is_a_value_error_and_a_onekernel_error():
    assert issubclass(InputError, ValueError)
    assert issubclass(InputError, onekernel.Error)


@pytest.mark.parametrize(
    ("prompt", "words"),
    [
        ([5, 256], "token id 256 (at index 1"),
        ([-1], "token id -1"),
        ([2**32 + 5], "out of range"),
        ([1.0], "must be an integer"),
        ([True], "must be an integer"),
        ([5] * 257, "257 tokens"),
        (b"hi", "must be a list of token ids"),
        (None, "must be a list of token ids"),
    ],
)
def test_a_bad_prompt_is_refused_by_every_call(llm, prompt, words):
    for call in [llm.logits, llm.stream, lambda ids: llm.generate([[5], ids])]:
        with refused(words):
            call(prompt)


def test_half_a_surrogate_pair_is_refused(llm):
    with refused("not valid Unicode at character 1"):
        llm.generate("a\ud83d")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("max_tokens", value) for value in (0, -1, 1.5, "9", 2**70)],
        *[("temperature", value) for value in (-0.1, math.nan, math.inf, None, 10**400)],
        *[("top_p", value) for value in (0, 1.1, math.nan)],
        *[("stop", value) for value in ("", [""], [1], 5)],
        ("top_k", -2),
        ("min_p", 2),
        ("seed", 2**64),
        ("stop_token_ids", 5),
        ("ignore_eos", "no"),
        ("logprobs", -1),
        ("prompt_logprobs", 21),
        *[("presence_penalty", value) for value in (2.1, math.nan)],
        ("frequency_penalty", -2.1),
        *[("repetition_penalty", value) for value in (0, 2e-38, math.inf)],
        *[("logit_bias", value) for value in ([1], {"1": 1}, {1: math.nan}, {1: 3e38})],
        ("logit_bias", dict.fromkeys(range(1025), 1)),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_sampling_parameter_is_refused_by_name(llm, name, value):
    with refused(name):
        SamplingParams(**{name: value})
    changed_later = greedy(1)
    setattr(changed_later, name, value)
    with refused(name):
        llm.generate("hi", changed_later)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"device": "tpu"}, "one of auto, cuda, cpu"),
        ({"dtype": "int8"}, "one of auto, bfloat16, float16, float32"),
        ({"device": "cuda", "dtype": "float32"}, "float32 was asked for"),
        ({"max_model_len": 257}, "the model's limit of 256"),
        ({"max_num_seqs": 0}, "max_num_seqs is 0"),
        ({"kv_cache_tokens": 255}, "must hold a context of 256"),
        ({"kv_cache_tokens": 2**40}, "must be at most"),
        ({"gpu_memory_utilization": 1.5}, "gpu_memory_utilization is 1.5"),
        ({"gpu_memory_utilization": math.nan}, "gpu_memory_utilization is nan"),
        ({"enable_prefix_caching": "no"}, "enable_prefix_caching"),
        ({"threads": 0}, "threads is 0"),
        ({"draft": ["ngram", 5]}, "draft is ['ngram', 5]"),
        ({"draft": ""}, "draft is ''"),
        ({"draft": "./no/such"}, "draft ./no/such: "),
        ({"draft_depth": 5}, "draft_depth is set, but there is no draft"),
        ({"draft": [], "draft_sampling": "multi-step"}, "there is no draft"),
        ({"draft": "ngram", "draft_sampling": "lossy"}, "one of identical, multi-step"),
        ({"draft": "ngram", "draft_sampling": "multi-step"}, "exactly one draft"),
        ({"draft": "ngram", "draft_adapts": "no"}, "draft_adapts"),
        ({"draft": "ngram", "draft_nodes": 2**32 + 8}, "out of range"),
        ({"draft": "ngram", "draft_nodes": 1}, "nodes is 1"),
        ({"draft": "ngram", "draft_depth": 9}, "depth is 9"),
        ({"draft": "ngram", "draft_branches": 0}, "branches is 0"),
        ({"quantization": "awq"}, "one of auto, none, lossless, fp8, int4"),
        ({"quantization": "lossless", "dtype": "float16"}, "lossless is for bfloat16"),
        ({"quantization": "lossless", "quantize_head": True}, "quantize_head is for"),
        ({"quantize_head": True}, "quantize_head is for"),
        ({"tensor_parallel_size": 9}, "tensor_parallel_size is 9, but must be 1 to 8"),
        ({"frontend": "jax"}, "frontend"),
    ],
)
def test_a_bad_engine_option_is_refused_by_name(tiny, options, words):
    with refused(words):
        LLM(tiny, **options)


def test_neutral_engine_options_change_nothing(llm, tiny):
    neutral = {
        "max_num_seqs": 8,
        "draft": None,
        "quantization": "none",
        "tensor_parallel_size": 1,
        "frontend": "builtin",
    }
    assert LLM(tiny, device="cpu", **neutral).generate("hi", greedy(8)) == llm.generate("hi", greedy(8))


@pytest.mark.parametrize(
    ("model", "words"), [(object(), "or a torch module"), ("", "must be"), ("./no/such", "no/such")]
)
def test_what_is_no_model_is_refused(model, words):
    with refused(words):
        LLM(model)


def test_a_path_that_is_not_utf8_can_be_named_in_an_error(tmp_path):
    with refused("caf"):
        LLM(tmp_path / os.fsdecode(b"caf\xe9"))


def test_a_damaged_tokenizer_is_refused_before_anything_is_loaded(tiny, tmp_path, caplog):
    folder = shutil.copytree(tiny, tmp_path / "model")
    (folder / "tokenizer.json").write_text("{")
    with caplog.at_level("INFO", "onekernel"), refused("tokenizer.json"):
        LLM(folder, device="cpu")
    assert not caplog.records


def test_weights_too_large_for_memory_are_refused(tmp_path, device):
    with edit_json(make_checkpoint(tmp_path)) as config:
        config.update(hidden_size=16384, intermediate_size=262144, num_hidden_layers=400)  # 10 TB
    with refused("GB"):
        LLM(tmp_path, device=device, random_weights=True)


def test_a_model_name_that_no_path_can_hold_is_refused():
    with pytest.raises(InputError, match="must be a Hugging Face id or a folder"):
        LLM("model\ud800")
