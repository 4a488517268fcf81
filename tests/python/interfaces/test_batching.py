"""Many requests at once, and the promise that none of them can tell."""

import select

import numpy as np
import pytest

from onekernel import LLM, InputError, _core
from onekernel._sampling import core_params
from support.interfaces import CONTEXT, finish, greedy, start_python
from support.oracle import random_ids

PENALTIES = {"presence_penalty": 0.5, "frequency_penalty": 0.3, "repetition_penalty": 1.2}
# More than there are seats. They share one of two beginnings.
PROMPTS = [random_ids(33, seed=i % 2) + random_ids(1 + i % 19, seed=i) for i in range(70)]


def varied(i):
    sampled = {"temperature": 0.9, "top_p": 0.9, "seed": i, "logprobs": 2, "logit_bias": {3: 1.5}} | PENALTIES
    return greedy(40, **[{}, {"logprobs": 1}, sampled, sampled | {"prompt_logprobs": 1}][i // 2 % 4])


PARAMS = [varied(i) for i in range(len(PROMPTS))]


@pytest.fixture(scope="module")
def llm(tiny, device):
    return LLM(tiny, device=device, enable_prefix_caching=False)


@pytest.fixture(scope="module")
def alone(llm):
    return [llm.generate([prompt], params)[0] for prompt, params in zip(PROMPTS, PARAMS, strict=True)]


@pytest.mark.parametrize("caches", [False, True], ids=["recomputed", "reused"])
@pytest.mark.parametrize("is_tight", [False, True], ids=["roomy", "preempted"])
def test_tokens_and_logprobs_have_the_same_bits_as_alone(tiny, device, alone, caches, is_tight):
    size = {"kv_cache_tokens": 2 * CONTEXT} if is_tight else {"gpu_memory_utilization": 0.5}
    llm = LLM(tiny, device=device, enable_prefix_caching=caches, max_num_seqs=256, **size)
    together = llm.generate(PROMPTS, PARAMS)
    assert together == alone
    stats = llm._engine.stats()
    assert stats.pages * 16 == (2 if is_tight else 64) * CONTEXT
    assert (stats.preemptions > 0, stats.cached_tokens > 0) == (is_tight, caches)
    assert stats.cached_tokens == sum(done.num_cached_tokens for done in together)
    assert (stats.running, stats.waiting, stats.used_pages, stats.failure) == (0, 0, 0, None)


def test_long_prompts_keep_their_bits_beside_short_ones_that_begin_alike(tiny, device, llm):
    """On a GPU, steps fill the first pages of some of these, and the wide kernel those of others."""
    prompts = [random_ids(200)[:length] for length in (60, 200, 64, 65, 130, 20, 199, 97)]
    params = [varied(2 * i + 2) for i in range(len(prompts))]
    alone = [llm.generate([prompt], each)[0] for prompt, each in zip(prompts, params, strict=True)]
    for contexts in (1, 8):
        caching = LLM(tiny, device=device, kv_cache_tokens=contexts * CONTEXT)
        assert [caching.generate(prompts, params) for _ in range(2)] == [alone, alone]
        assert caching._engine.stats().cached_tokens > 0


def test_the_next_turn_reuses_the_last_ones_prompt_and_reply(tiny, device, llm):
    caching = LLM(tiny, device=device)
    turn = random_ids(20) + caching.generate([random_ids(20)], greedy(30))[0].token_ids + [5]
    done = caching.generate([turn], greedy(9, logprobs=3))[0]
    assert (done.num_cached_tokens, done) == (48, llm.generate([turn], greedy(9, logprobs=3))[0])


def test_a_stop_string_ends_only_its_own_request(reciter, device):
    llm = LLM(reciter, device=device)
    stopped, whole = llm.generate([" ", " "], [greedy(4, stop="O"), greedy(4)])
    assert (stopped.text, whole.text) == ("ST", "STOP")
    with pytest.raises(InputError, match="2 prompts, but 1 sets"):
        llm.generate([" ", " "], [greedy(4)])


@pytest.mark.parametrize(("length", "max_tokens"), [(1, 0), (35, 2), (CONTEXT, 0)])
def test_prompt_logprobs_are_those_of_the_logits(llm, length, max_tokens):
    prompt = random_ids(length)
    done = llm.generate([prompt], greedy(max_tokens, prompt_logprobs=0))[0]
    assert (len(done.token_ids), done.finish_reason, done.prompt_logprobs[0]) == (max_tokens, "length", None)
    logits = llm.logits(prompt)[:-1].astype(np.float64)
    rows = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    for token, got, row in zip(prompt[1:], done.prompt_logprobs[1:], rows, strict=True):
        assert got == pytest.approx({token: row[token]}, abs=1e-5)


def test_each_penalty_and_bias_reaches_the_sampler(llm):
    prompt, bias = random_ids(9), {7: 2.5, 200: 1.0}
    ids = llm.generate([prompt], greedy(60, logit_bias=bias, **PENALTIES))[0].token_ids
    for step, row in enumerate(llm.logits(prompt + ids)[8:-1]):
        row[list(bias)] += list(bias.values())
        seen = list({*prompt, *ids[:step]})
        row[seen] = np.where(row[seen] > 0, row[seen] / 1.2, row[seen] * 1.2)
        counts = np.bincount(ids[:step], minlength=len(row))
        scores = row - 0.3 * counts - 0.5 * (counts > 0)
        assert scores[ids[step]] == pytest.approx(scores.max(), abs=1e-5)


def test_an_event_loop_can_steer_a_request_with_masks(llm):
    queue = _core.Queue(llm._engine)
    request = queue.submit([5, 6], core_params(greedy(3, temperature=1)), masked=True)
    for token in (200, 0, 33):
        assert not select.select([queue], [], [], 0)[0]
        queue.allow(request, (1 << token).to_bytes(256 // 8, "little"))
        assert select.select([queue], [], [], 60)[0]
        [update] = queue.take()
        assert (update.request, update.token_ids) == (request, [token])
    assert update.finish_reason == _core.FinishReason.length
    with pytest.raises(InputError, match="32-bit words"):
        queue.allow(request, b"abc")


def test_a_bias_for_an_id_that_the_model_lacks_is_refused_before_anything_runs(llm):
    with pytest.raises(InputError, match=r"token id 256 \(in logit_bias\)"):
        llm.stream([5], greedy(1, logit_bias={256: 1}))


FORK = """
import os, sys, warnings
from onekernel import LLM, InputError
llm = LLM(sys.argv[1], device="cpu")
stream = llm.stream("a")
next(stream)
warnings.simplefilter("ignore")
if os.fork() == 0:
    try:
        llm.generate("a")
    except InputError as error:
        print(error)
else:
    print(os.wait()[1])
"""


def test_a_forked_child_gets_an_error_and_can_exit(endless):
    outcome = finish(start_python("-c", FORK, endless))
    assert (outcome.out, outcome.err) == (
        "this process was forked after the model was loaded: load it again here\n0\n",
        "",
    )


def test_bench_counts_the_weights_once_and_each_sequences_cache(cli, tiny, device):
    command = ["bench", tiny, "--prompt-tokens", 32, "--new-tokens", 22, "--device", device, "--json"]
    one, many = cli(*command).json(), cli(*command, "--batch", 6, "--top-p", 0.9).json()
    assert many["bytes_per_step"] - one["bytes_per_step"] == 5 * 2 * (2 * 2 * 32 * 43)
    assert (many["batch"], many["temperature"], one["temperature"]) == (6, 1, 0)
    assert min(many["us_per_step"], many["plain_read_us"], many["prefill_ms"]) > 0
