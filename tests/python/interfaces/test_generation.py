import concurrent.futures
import json
import shutil

import numpy as np
import pytest

from onekernel import LLM, Error, InputError, SamplingParams
from support.interfaces import (
    BOS,
    CONTEXT,
    EOS,
    SCRIPT,
    add_tokenizer,
    finish,
    greedy,
    make_scripted,
    set_token_ids,
    start_python,
)
from support.oracle import random_ids, reference
from support.tiny import edit_tensors, make_checkpoint


@pytest.fixture(scope="module")
def llm(tiny, device):
    return LLM(tiny, device=device)


@pytest.fixture(scope="module")
def reciting(reciter, device):
    return LLM(reciter, device=device)


def tokens(llm, prompt, params):
    return llm.generate([prompt], params)[0].token_ids


@pytest.mark.parametrize("length", [1, 15, 16, 17, 32, CONTEXT - 1])
def test_a_prompt_of_any_length_is_continued_by_the_argmax_of_accurate_logits(llm, tiny, length):
    prompt = random_ids(length)
    done = llm.generate([prompt], greedy(20))[0]
    assert (len(done.token_ids), done.finish_reason) == (min(20, CONTEXT - length), "length")
    logits = llm.logits(prompt + done.token_ids)
    assert logits.dtype == np.float32
    assert done.token_ids == logits[length - 1 : -1].argmax(axis=1).tolist()
    reference(tiny, prompt + done.token_ids, "bfloat16").check(logits)


@pytest.mark.parametrize("length", [CONTEXT, CONTEXT + 1])
def test_a_prompt_that_fills_the_context_is_refused(llm, length):
    with pytest.raises(InputError, match=f"{length} tokens.*context of {CONTEXT}"):
        llm.generate([random_ids(length)], greedy(1))


def test_max_model_len_shortens_the_context(tiny, device, llm):
    short = LLM(tiny, device=device, max_model_len=20)
    assert tokens(short, [5, 6], greedy(None)) == tokens(llm, [5, 6], greedy(18))


def test_the_second_of_a_list_of_eos_ids_ends_generation(reciter, device, tmp_path):
    folder = shutil.copytree(reciter, tmp_path / "model")
    set_token_ids(folder, eos_token_id=[EOS, ord("T")])
    done = LLM(folder, device=device).generate(" ", greedy(20, ignore_eos=False))[0]
    assert (done.token_ids, done.text, done.finish_reason) == (list(b"ST"), "S", "stop")


def test_the_final_eos_is_in_the_ids_and_not_in_the_text(reciting):
    done = reciting.generate(">", greedy(100, ignore_eos=False))[0]
    assert (done.token_ids, done.text, done.finish_reason) == ([*SCRIPT.encode(), EOS], SCRIPT, "stop")


def test_ignore_eos_gives_exactly_max_tokens(reciting):
    done = reciting.generate("P", greedy(9))[0]
    assert (done.token_ids[:2], len(done.token_ids), done.finish_reason) == ([ord("!"), EOS], 9, "length")


def test_a_stop_id_ends_generation_even_with_ignore_eos(reciting):
    assert tokens(reciting, " ", greedy(9, stop_token_ids=[ord("O")])) == list(b"STO")


@pytest.mark.parametrize("prompt", ["", []])
def test_an_empty_prompt_is_bos_alone(llm, prompt):
    done = llm.generate([prompt], greedy(8))[0]
    assert (done.prompt_token_ids, done.token_ids) == ([BOS], tokens(llm, [BOS], greedy(8)))


def test_an_empty_prompt_is_refused_without_a_bos(tmp_path):
    with pytest.raises(InputError, match=r"empty.*no BOS"):
        LLM(make_checkpoint(tmp_path, bos_token_id=None), device="cpu").generate([[]])


def test_a_character_split_over_tokens_is_streamed_whole(reciting):
    assert list(reciting.stream(">", greedy(100, ignore_eos=False))) == list(SCRIPT)


@pytest.mark.parametrize(
    ("stop", "text", "last"),
    [("STOP", "a😀中é ", "P"), (["P", "中é S"], "a😀", "S"), ("a", "", "a")],
)
def test_no_part_of_a_stop_string_is_streamed(reciting, stop, text, last):
    params = greedy(100, stop=stop)
    assert "".join(reciting.stream(">", params)) == text
    done = reciting.generate(">", params)[0]
    assert (done.text, done.finish_reason, done.token_ids[-1]) == (text, "stop", ord(last))


def test_the_start_of_a_stop_string_that_never_ends_is_given_back(reciting):
    pieces = list(reciting.stream(" ", greedy(100, ignore_eos=False, stop=["STX", "P!?"])))
    assert pieces == ["STO", "P!"]


def test_ids_beyond_the_tokenizer_decode_to_nothing(tmp_path, device):
    folder = add_tokenizer(make_scripted(tmp_path, [*b"ab", 200, 255, *b"c", EOS]), size=128)
    done = LLM(folder, device=device).generate("a", greedy(9, ignore_eos=False))[0]
    assert (done.token_ids, done.text) == ([*b"b", 200, 255, *b"c", EOS], "bc")


def test_a_folder_without_a_tokenizer_works_with_ids(tmp_path, llm, device):
    bare = LLM(make_checkpoint(tmp_path), device=device)
    done = bare.generate([[5, 6]], greedy(8))[0]
    assert (done.token_ids, done.text) == (tokens(llm, [5, 6], greedy(8)), "")
    assert list(bare.stream([5, 6], greedy(8))) == [""] * 8
    for needs_text in [lambda: bare.generate("hi"), lambda: bare.generate([[5]], greedy(1, stop="x"))]:
        with pytest.raises(InputError, match=r"no tokenizer\.json"):
            needs_text()


def test_text_still_comes_after_the_folder_is_deleted(reciter, tmp_path):
    llm = LLM(shutil.copytree(reciter, tmp_path / "model"), device="cpu")
    shutil.rmtree(tmp_path / "model")
    assert llm.generate([[ord(">")]], greedy(99, ignore_eos=False))[0].text == SCRIPT


def test_an_array_of_ids_is_one_prompt_as_a_list_is(llm):
    assert llm.generate(np.array([5, 6]), greedy(4)) == llm.generate([[5, 6]], greedy(4))


def test_prompts_may_be_text_or_ids_alone_or_listed(llm):
    want = tokens(llm, [BOS, *b"hi"], greedy(8))
    several = llm.generate(["hi", (BOS, *b"hi"), np.array([BOS, *b"hi"])], greedy(8))
    alone = llm.generate("hi", greedy(8)) + llm.generate([BOS, *b"hi"], greedy(8))
    assert [done.token_ids for done in several + alone] == [want] * 5


def test_steps_of_width_16_then_1_then_16_give_the_same_bits(llm):
    ids = random_ids(40)
    wide = llm.logits(ids)
    llm.logits(random_ids(40, seed=1), step_width=1)
    np.testing.assert_array_equal(llm.logits(ids), wide)
    np.testing.assert_array_equal(llm.logits(ids, step_width=1), wide)


def test_a_call_after_a_cancelled_one_matches(llm):
    want = tokens(llm, random_ids(20), greedy(30))
    for _ in range(10):
        stream = llm.stream(random_ids(5, seed=1), greedy(None))
        next(stream)
        stream.close()
        assert tokens(llm, random_ids(20), greedy(30)) == want


def test_a_call_during_an_unread_stream_leaves_both_unchanged(llm):
    first, second = (done.text for done in llm.generate(["one", "two"], greedy(60)))
    stream = llm.stream("one", greedy(60))
    begun = next(stream)
    assert llm.generate("two", greedy(60))[0].text == second
    assert begun + "".join(stream) == first


def test_two_llms_and_several_threads_each_give_what_they_give_alone(llm, device, tmp_path):
    other = LLM(make_checkpoint(tmp_path, seed=1), device=device)
    jobs = [(model, random_ids(18, seed=seed)) for seed in range(2) for model in (llm, other)]
    alone = [tokens(model, prompt, greedy(30)) for model, prompt in jobs]
    assert len(set(map(tuple, alone))) == len(jobs)
    with concurrent.futures.ThreadPoolExecutor(len(jobs)) as pool:
        assert list(pool.map(lambda job: tokens(*job, greedy(30)), jobs * 3)) == alone * 3


def test_two_processes_filling_one_cache_each_give_what_one_gives_alone(
    llm, tiny, device, tmp_path, monkeypatch
):
    monkeypatch.setenv("ONEKERNEL_CACHE_DIR", str(tmp_path))
    command = [
        "run",
        tiny,
        "--token-ids",
        "5,6",
        "--max-tokens",
        8,
        "--ignore-eos",
        "--device",
        device,
        "--json",
    ]
    processes = [start_python("-m", "onekernel", *command) for _ in range(2)]
    outcomes = [finish(process) for process in processes]
    assert [outcome.json()["token_ids"] for outcome in outcomes] == [tokens(llm, [5, 6], greedy(8))] * 2


def test_tracing_leaves_the_tokens_as_they_are(llm):
    want = tokens(llm, list(range(1, 21)), greedy(12))
    trace = llm._engine.trace(20, 12)
    assert trace.token_ids == want
    assert json.loads(trace.json)["otherData"]["position"] == 30
    assert tokens(llm, list(range(1, 21)), greedy(12)) == want


def test_an_odd_path_and_a_read_only_folder_run_and_stay_untouched(llm, tiny, device, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "mes modèles" / "中 (v2)")
    for path in [*folder.iterdir(), folder]:
        path.chmod(0o555)

    def state():
        return {path: path.stat().st_mtime_ns for path in [*folder.iterdir(), folder]}

    before = state()
    try:
        assert LLM(str(folder), device=device).generate("hi", greedy(8)) == llm.generate("hi", greedy(8))
        assert state() == before
    finally:
        folder.chmod(0o755)


def test_a_cache_that_cannot_be_written_does_not_stop_a_run(llm, tiny, device, tmp_path, monkeypatch):
    # Permissions do not bind root, but nobody can make a folder inside a file.
    (tmp_path / "file").touch()
    monkeypatch.setenv("ONEKERNEL_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert tokens(LLM(tiny, device=device), [5], greedy(8)) == tokens(llm, [5], greedy(8))


class TestSampling:
    def test_a_seed_repeats_and_another_differs(self, llm):
        first, again, other = (tokens(llm, [5], greedy(30, temperature=1, seed=seed)) for seed in (1, 1, -1))
        assert first == again != other

    @pytest.mark.parametrize(
        "narrow",
        [
            {"temperature": 1e-8},
            {"top_k": 1},
            {"top_p": 1e-9},
            {"min_p": 1},
            {"temperature": 0, "logprobs": 0},
        ],
    )
    def test_the_narrowest_settings_are_greedy(self, llm, narrow):
        prompt = random_ids(19)
        assert tokens(llm, prompt, greedy(20, **{"temperature": 1} | narrow)) == tokens(
            llm, prompt, greedy(20)
        )

    def test_draws_follow_the_filtered_softmax(self, llm):
        logits = llm.logits([5])[0].astype(np.float64)
        kept = np.argsort(-logits)[:4]
        weights = np.exp(logits[kept] / 0.3)
        draws = [tokens(llm, [5], greedy(1, temperature=0.3, top_k=4, seed=seed))[0] for seed in range(400)]
        counts = np.array([draws.count(token) for token in kept])
        expected = len(draws) * weights / weights.sum()
        assert counts.sum() == len(draws)
        # The 99.9th percentile at three degrees of freedom.
        assert ((counts - expected) ** 2 / expected).sum() < 16.27

    def test_logprobs_are_those_of_the_unfiltered_logits(self, llm):
        prompt = random_ids(17)
        done = llm.generate([prompt], greedy(6, temperature=2, seed=0, logprobs=3))[0]
        logits = llm.logits(prompt + done.token_ids)[16:-1].astype(np.float64)
        rows = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
        for token, got, row in zip(done.token_ids, done.logprobs, rows, strict=True):
            assert got == pytest.approx({int(i): row[i] for i in [token, *np.argsort(-row)[:3]]}, abs=1e-5)

    def test_logprobs_end_with_the_tokens_at_a_stop_string(self, reciting):
        done = reciting.generate(" ", greedy(100, stop="TO", logprobs=0))[0]
        assert [list(logprobs) for logprobs in done.logprobs] == [[token] for token in b"STO"]

    def test_the_defaults_sample_sixteen_tokens(self, llm):
        first, second = llm.generate([[5], [5]], SamplingParams(ignore_eos=True))
        assert len(first.token_ids) == 16
        assert first.token_ids != second.token_ids


@pytest.mark.parametrize(("temperature", "max_tokens"), [(0, 1), (0, 5), (1, 5)])
def test_logits_that_are_nan_are_an_error_and_not_a_completion(tmp_path, device, temperature, max_tokens):
    with edit_tensors(make_checkpoint(tmp_path)) as tensors:
        tensors["model.norm.weight"][3] = float("nan")
    params = SamplingParams(max_tokens=max_tokens, temperature=temperature)
    with pytest.raises(Error, match="not finite"):
        LLM(tmp_path, device=device).generate([[5, 6, 7]], params)
