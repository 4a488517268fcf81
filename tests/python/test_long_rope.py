"""LongRoPE, with which every position of a sequence changes once that is longer than the short context."""

import numpy as np
import pytest
import torch

from onekernel import LLM
from onekernel.cli import main
from support.interfaces import greedy
from support.oracle import FINEST_MODES, assert_accurate, load_oracle, random_ids, reference
from support.tiny import make_checkpoint

# On a GPU, a recompute of this many takes the wide kernel.
SHORT = 80
SHORT_FACTORS = [1.0, 1.1, 1.2, 1.3, 1.5, 2.0]
LONG_FACTORS = [1.2, 2.0, 3.0, 5.0, 8.0, 9.0]


def make_long_rope(folder, short=SHORT_FACTORS, long=LONG_FACTORS, length=SHORT):
    rope = {"rope_type": "longrope", "short_factor": short, "long_factor": long}
    settings = {"original_max_position_embeddings": length, "partial_rotary_factor": 0.75}
    return make_checkpoint(folder, "phi3", "float16", rope_parameters=rope, **settings)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_long_rope(tmp_path_factory.mktemp("long_rope"))


@pytest.fixture(scope="module")
def llm(model, device):
    return LLM(model, device=device, threads=1, enable_prefix_caching=False)


@pytest.mark.parametrize(("device", "dtype"), FINEST_MODES)
@pytest.mark.parametrize(("length", "other"), [(SHORT, LONG_FACTORS), (SHORT + 1, SHORT_FACTORS)])
def test_the_length_chooses_the_table_for_all_logits(tmp_path, model, device, dtype, length, other):
    assert_accurate(model, device, dtype, random_ids(length), make_long_rope(tmp_path, other, other))


@pytest.mark.parametrize(("device", "dtype"), FINEST_MODES)
@pytest.mark.parametrize("length", [SHORT - 3, SHORT, SHORT + 1])
@torch.no_grad()
def test_generation_follows_transformers_across_the_switch(model, device, dtype, length):
    prompt = random_ids(length)
    llm = LLM(model, device=device, dtype=dtype, threads=1)
    done = llm.generate([prompt], greedy(7, logprobs=20, prompt_logprobs=0))[0]
    ids = prompt + done.token_ids
    assert len(done.logprobs) == 7
    got = [scores[token] for token, scores in zip(prompt[1:], done.prompt_logprobs[1:], strict=True)]
    got += [value for top in done.logprobs for value in top.values()]

    def logprobs_in(dtype):
        oracle = load_oracle(model, dtype)

        def rows(count):
            return oracle(torch.tensor([ids[:count]]), use_cache=False).logits[0].float().log_softmax(1)

        chosen = [rows(length + step)[-1, list(top)] for step, top in enumerate(done.logprobs)]
        return torch.cat([rows(length)[range(length - 1), prompt[1:]], *chosen]).numpy()

    want = logprobs_in("float32")
    allowed = (
        2e-4 * np.linalg.norm(want) if dtype == "float32" else 2 * np.linalg.norm(logprobs_in(dtype) - want)
    )
    assert np.linalg.norm(np.array(got) - want) <= allowed


def test_the_torch_front_end_still_captures_the_family_up_to_the_switch(model):
    llm = LLM(model, device="cpu", dtype="float32", frontend="torch", threads=1)
    assert llm.max_model_len == SHORT
    reference(model, random_ids(20), "float32").check(llm.logits(random_ids(20)))


SAMPLING = [{}, {"temperature": 0.8, "logprobs": 1, "frequency_penalty": 0.3, "repetition_penalty": 1.2}]
# They begin alike, and repeat themselves, so that ngram has something to propose.
PROMPTS = [(random_ids(9) * 11)[:length] for length in (70, 90, 60, 80, 20, 79, 81, 70)]
PARAMS = [greedy(30, seed=i, **SAMPLING[i % 2]) for i in range(len(PROMPTS))]


@pytest.fixture(scope="module")
def alone(llm):
    return [llm.generate([prompt], params)[0] for prompt, params in zip(PROMPTS, PARAMS, strict=True)]


def test_shared_pages_and_preemption_change_no_bit(model, device, alone):
    tight = LLM(model, device=device, threads=1, max_model_len=128, kv_cache_tokens=144)
    assert [tight.generate(PROMPTS, PARAMS) for _ in range(2)] == [alone, alone]
    stats = tight._engine.stats()
    assert stats.preemptions > 0
    assert stats.cached_tokens > 0


@pytest.mark.parametrize("draft", ["ngram", "itself", "with an earlier switch"])
def test_a_draft_changes_no_bit(tmp_path, model, device, alone, draft):
    drafts = {"ngram": "ngram", "itself": model}
    source = drafts.get(draft) or make_long_rope(tmp_path, length=SHORT - 5)
    llm = LLM(model, device=device, threads=1, draft=source, draft_adapts=False, kv_cache_tokens=1024)
    assert [
        llm.generate([prompt], params)[0] for prompt, params in zip(PROMPTS, PARAMS, strict=True)
    ] == alone
    assert llm._engine.stats().trees > 0
    assert llm.generate(PROMPTS, PARAMS) == alone


def test_a_trace_has_the_tokens_of_generate(llm):
    want = llm.generate([list(range(1, SHORT - 3))], greedy(20))[0].token_ids
    assert llm._engine.trace(SHORT - 4, 20).token_ids == want


@pytest.mark.parametrize(
    "command",
    [
        "verify --token-ids " + ",".join(map(str, random_ids(SHORT + 9))),
        "bench --prompt-tokens 75 --new-tokens 9 --batch 2",
    ],
    ids=["verify", "bench"],
)
def test_a_command_passes_the_switch(model, device, command):
    name, *options = command.split()
    assert main([name, str(model), "--device", device, *options]) == 0
