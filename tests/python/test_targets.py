"""Other architectures' code, under their limits, on the GPU that is there."""

import pytest
import torch

from onekernel import LLM
from support.interfaces import greedy
from support.oracle import assert_accurate, assert_accurate_logprobs, random_ids
from support.tiny import MIXTURE_FAMILIES, make_checkpoint
from test_experts import clear_ids

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True, params=["sm_80:108", "sm_89:128", "sm_86:46", "sm_86:7", "sm_100", "sm_120"])
def target(request, monkeypatch):
    sms = int(request.param.partition(":")[2] or 1)
    if torch.cuda.get_device_properties(0).multi_processor_count < sms:
        pytest.skip("this GPU has fewer SMs")
    if request.param == "sm_100" and torch.cuda.get_device_capability()[0] not in (9, 10):
        pytest.skip("this GPU has no feeders")
    monkeypatch.setenv("ONEKERNEL_TARGET", request.param)
    return request.param


@pytest.mark.parametrize(
    ("family", "dtype"),
    [("qwen3", "float16"), ("gemma2", "bfloat16"), ("gpt2", "float16"), ("gpt_oss", "float16")],
)
def test_a_family_matches(tmp_path, family, dtype):
    folder = make_checkpoint(tmp_path, family, dtype)
    assert_accurate(
        folder, "cuda", dtype, clear_ids(folder) if family in MIXTURE_FAMILIES else random_ids(200)
    )


def test_the_logprobs_after_a_long_prompt_match(tmp_path):
    folder = make_checkpoint(tmp_path, "gemma2")
    ids = random_ids(200)
    lengths = range(65, len(ids), 16)
    llm = LLM(folder, device="cuda")
    found = [llm.generate([ids[:length]], greedy(1, logprobs=20))[0].logprobs[0] for length in lengths]
    assert_accurate_logprobs(folder, ids, lengths, found)


def test_trained_weights_match_and_the_device_says_what_it_stands_for(real_model, target):
    assert_accurate(real_model, "cuda", "bfloat16", max_model_len=64)
    name = LLM(real_model, device="cuda", max_model_len=64)._engine.info.device_name
    assert f"as {target.partition(':')[0]} with" in name
