"""Drafts, and the promise that they change only the time. Adaptation follows measured times, so it is off."""

import itertools
import shutil
from pathlib import Path

import pytest
import torch

from onekernel import LLM, InputError
from support.interfaces import CONTEXT, EOS, SCRIPT, add_tokenizer, greedy, make_scripted
from support.oracle import load_oracle, random_ids
from support.tiny import edit_json, edit_tensors, make_checkpoint

PENALTIES = {"presence_penalty": 0.5, "frequency_penalty": 0.3, "repetition_penalty": 1.2}
SAMPLING = [
    {},
    {"logprobs": 2, "logit_bias": {3: 1.5}} | PENALTIES,
    {"temperature": 1, "logprobs": 0, "prompt_logprobs": 1},
    {"temperature": 0.7, "top_k": 20, "top_p": 0.9, "min_p": 0.02, "logprobs": 2} | PENALTIES,
    {"temperature": 0.5, "stop_token_ids": range(0, 256, 16), "stop": ["a", "e", "i"]},
]
# They share one of two beginnings, and repeat themselves, so that ngram has something to propose.
PROMPTS = [random_ids(33, seed=i % 2) + random_ids(1 + i % 7, seed=i) * 2 for i in range(10)]
PARAMS = [greedy(40, seed=i, **SAMPLING[i % len(SAMPLING)]) for i in range(len(PROMPTS))]


@pytest.fixture(scope="module")
def drafts(tiny, tmp_path_factory):
    root = tmp_path_factory.mktemp("drafts")
    generator = torch.Generator().manual_seed(0)
    with edit_tensors(shutil.copytree(tiny, root / "good")) as tensors:
        for tensor in tensors.values():
            tensor *= 1 + 0.1 * torch.randn(tensor.shape, generator=generator)
    useless = make_checkpoint(root / "useless", seed=1)  # it has no tokenizer
    return {"perfect": tiny, "good": root / "good", "useless": useless, "ngram": "ngram"}


@pytest.fixture(scope="module")
def plain(tiny, device):
    return LLM(tiny, device=device, threads=1)


@pytest.fixture(scope="module")
def wanted(plain):
    return plain.generate(PROMPTS, PARAMS)


def speculating(model, draft, device="cpu", **options):
    return LLM(model, device=device, draft=draft, **{"draft_adapts": False, "threads": 1} | options)


def one_by_one(llm):
    return [llm.generate([prompt], params)[0] for prompt, params in zip(PROMPTS, PARAMS, strict=True)]


def accepted(completions):
    return sum(done.num_accepted_tokens for done in completions)


@pytest.mark.parametrize("names", ["perfect", "good", "useless", "ngram", "useless good ngram"])
def test_any_draft_gives_the_same_tokens_and_logprobs_alone_and_in_a_batch(
    tiny, drafts, device, wanted, names
):
    llm = speculating(tiny, [drafts[name] for name in names.split()], device)
    alone = one_by_one(llm)
    assert alone == wanted
    stats = llm._engine.stats()
    assert stats.draft_tokens == sum(done.num_draft_tokens for done in alone) >= stats.trees > 0
    assert stats.accepted_tokens == accepted(alone)
    if names not in ("useless", "ngram"):
        assert stats.accepted_tokens > stats.trees / 2
    assert stats.cached_tokens > 0
    for count in (2, 5, len(PROMPTS)):
        assert llm.generate(PROMPTS[:count], PARAMS[:count]) == wanted[:count]


@pytest.mark.parametrize(
    "options",
    [
        {"draft_nodes": 2},
        {"draft_nodes": 16, "draft_depth": 8},
        {"draft_branches": 1},
        {"draft_adapts": True},
    ],
    ids=str,
)
def test_the_shape_of_the_tree_does_not_change_the_tokens(tiny, drafts, device, wanted, options):
    assert one_by_one(speculating(tiny, drafts["good"], device, **options)) == wanted


@pytest.mark.gpu
def test_a_gpu_verifies_32_nodes(tiny, drafts):
    done = one_by_one(speculating(tiny, drafts["good"], "cuda", draft_nodes=32, draft_depth=8))
    assert done == LLM(tiny, device="cuda").generate(PROMPTS, PARAMS)
    assert accepted(done) > 0


@pytest.mark.parametrize("sampling", [{}, {"temperature": 1, "seed": 7}], ids=["greedy", "seeded"])
def test_a_chain_of_a_perfect_draft_is_accepted_whole(tiny, device, sampling):
    llm = speculating(tiny, tiny, device, draft_branches=1, draft_depth=3)
    [done] = llm.generate([PROMPTS[0]], greedy(1 + 10 * 4, **sampling))
    # All 30, but for near ties: a draft's logits need not have the model's last bits.
    assert done.num_draft_tokens >= done.num_accepted_tokens >= 28


@pytest.mark.parametrize("caches", [False, True], ids=["recomputed", "reused"])
def test_preempted_requests_keep_their_tokens(tiny, drafts, device, plain, caches):
    llm = speculating(tiny, drafts["good"], device, enable_prefix_caching=caches, threads=2)
    params = [greedy(120, seed=i, **SAMPLING[i]) for i in range(3)]
    done = llm.generate(PROMPTS[:3], params)
    assert done == plain.generate(PROMPTS[:3], params)
    stats = llm._engine.stats()
    assert (stats.preemptions > 0, accepted(done) > 0, stats.used_pages) == (True, True, 0)


def test_the_next_turn_reuses_what_was_accepted_in_both_caches(tiny, device, plain):
    llm = speculating(tiny, tiny, device, draft_branches=1)
    turn = random_ids(20) + llm.generate([random_ids(20)], greedy(30))[0].token_ids + [5]
    [done] = llm.generate([turn], greedy(13, logprobs=3))
    assert [done] == plain.generate([turn], greedy(13, logprobs=3))
    assert (done.num_cached_tokens, done.num_accepted_tokens >= 9) == (48, True)


def test_output_ends_exactly_at_a_stop_inside_an_accepted_path(reciter, device):
    llm = speculating(reciter, reciter, device, draft_branches=1)
    script = [*SCRIPT.encode(), EOS]

    def ending(prompt, params):
        [done] = llm.generate([prompt], params)
        return done.token_ids, done.finish_reason

    for count in range(1, len(script)):
        assert ending(">", greedy(count)) == (script[:count], "length")
        assert ending(">", greedy(99, stop_token_ids=[script[count]])) == (script[: count + 1], "stop")
        assert ending(script[:count], greedy(99, ignore_eos=False)) == (script[count:], "stop")
    for index, character in enumerate(SCRIPT):
        assert "".join(llm.stream(">", greedy(99, stop=character))) == SCRIPT[:index]
        assert ending(">", greedy(99, stop=character)) == ([*SCRIPT[: index + 1].encode()], "stop")
    assert llm._engine.stats().accepted_tokens > 0


def test_ngram_proposes_what_followed_before(endless, device):
    [done] = speculating(endless, "ngram", device, max_model_len=CONTEXT).generate("abcabcabc", greedy(30))
    assert (done.text, done.num_accepted_tokens > 15) == ("abc" * 10, True)


@pytest.mark.parametrize("draft_context", [CONTEXT, 50], ids=["the model's", "the draft's"])
def test_the_tree_shrinks_at_the_end_of_a_context(tiny, tmp_path, device, plain, draft_context):
    with edit_json(shutil.copytree(tiny, tmp_path / "draft")) as config:
        config["max_position_embeddings"] = draft_context
    llm = speculating(tiny, tmp_path / "draft", device)
    assert llm.max_model_len == CONTEXT
    for room in [20, *range(8, -3, -1)]:
        prompt = random_ids(min(draft_context - room, CONTEXT - 1))
        [done] = llm.generate([prompt], greedy(24, logprobs=1))
        assert [done] == plain.generate([prompt], greedy(24, logprobs=1))
        assert done.num_accepted_tokens > 0 or room < 20


@pytest.mark.parametrize("is_draft_padded", [False, True])
def test_a_table_may_be_padded_to_another_size(tiny, tmp_path, device, is_draft_padded):
    """The rows that only one has are often the likeliest."""
    padded = shutil.copytree(tiny, tmp_path / "padded")
    with edit_json(padded) as config, edit_tensors(padded) as tensors:
        config["vocab_size"] = 300
        for name in ["model.embed_tokens.weight", "lm_head.weight"]:
            tensors[name] = torch.cat([tensors[name], -tensors[name][:44]])
    model, draft = (tiny, padded) if is_draft_padded else (padded, tiny)
    done = one_by_one(speculating(model, draft, device))
    assert done == LLM(model, device=device).generate(PROMPTS, PARAMS)
    assert accepted(done) > 0


def test_a_captured_model_takes_a_draft(tiny):
    module = load_oracle(tiny)
    done = one_by_one(speculating(module, tiny))
    assert done == LLM(module, device="cpu").generate(PROMPTS, PARAMS)
    assert accepted(done) > 0


def test_multi_step_sampling_follows_its_seed_and_leaves_greedy_tokens(tiny, drafts, device, wanted):
    llm = speculating(tiny, drafts["good"], device, draft_sampling="multi-step")
    done = one_by_one(llm)
    assert done == one_by_one(llm) != wanted
    assert done[:2] == wanted[:2]


def swap_two_tokens(tokenizer):
    tokenizer["model"]["vocab"].update(a=ord("b"), b=ord("a"))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (swap_two_tokens, "'a' has id 98, and in the model's id 97"),
        (lambda tokenizer: tokenizer["model"]["vocab"].pop("z"), "'z' has no id, and in the model's id 122"),
    ],
)
def test_another_tokenizer_is_refused_by_name_before_anything_is_loaded(cli, tiny, tmp_path, change, words):
    with edit_json(shutil.copytree(tiny, tmp_path / "other"), "tokenizer.json") as tokenizer:
        change(tokenizer)
    outcome = cli("run", tiny, "--prompt", "a", "--draft", "ngram", "--draft", tmp_path / "other")
    outcome.assert_refused(f"draft {tmp_path / 'other'}: it has another tokenizer")
    outcome.assert_refused(words)
    with pytest.raises(InputError, match="another tokenizer"):
        speculating(tiny, tiny, tokenizer=tmp_path / "other")


def test_each_may_have_added_tokens_of_its_own(tmp_path):
    for name, tokens in [("model", ["<a>", "<b>"]), ("draft", ["<c>"])]:
        folder = make_scripted(tmp_path / name, b"abca", vocab_size=260)
        with edit_json(folder, "tokenizer_config.json") as config:
            config["added_tokens_decoder"] = {256 + i: {"content": text} for i, text in enumerate(tokens)}
    for model, draft in itertools.permutations(tmp_path.iterdir()):
        assert speculating(model, draft).generate("<b>a", greedy(5))[0].text == "bcabc"


def test_a_draft_that_is_not_built_in_is_refused_by_name(cli, tiny, tmp_path):
    with edit_json(add_tokenizer(make_checkpoint(tmp_path))) as config:
        config.update(model_type="olmo2", architectures=["Olmo2ForCausalLM"])
    cli("run", tiny, "--prompt", "a", "--draft", tmp_path).assert_refused(f"draft {tmp_path}: ")


def test_a_folder_may_be_called_ngram(reciter, tmp_path, monkeypatch):
    shutil.copytree(reciter, tmp_path / "ngram")
    monkeypatch.chdir(tmp_path)
    for draft, is_folder in [("./ngram", True), (Path("ngram"), True), ("ngram", False)]:
        assert (accepted(speculating(reciter, draft).generate(">", greedy(9))) > 0) == is_folder


def test_run_reports_acceptance(cli, reciter, device):
    flags = ["--draft", reciter, "--no-draft-adapts", "--draft-branches", 1, "--draft-depth", 3]
    outcome = cli("run", reciter, "--prompt", "Hi", "--max-tokens", 13, "--device", device, "--json", *flags)
    want = {"token_ids": [*SCRIPT.encode()][:13], "draft_tokens": 9, "accepted_tokens": 9}
    assert outcome.json().items() >= want.items()
    assert "9 of 9 draft tokens accepted (4.00 tokens a round)" in outcome.err


def test_bench_times_whole_rounds(cli, tiny, device):
    command = ["bench", tiny, "--new-tokens", 25, "--device", device, "--draft", tiny, "--draft-branches", 1]
    result = cli(*command, "--json").json()
    assert (4 < result["tokens_per_step"] <= 6, result["verify_us"] > 0) == (True, True)
    assert "tokens a step" in cli(*command).out


def test_explain_counts_the_draft_from_its_config_alone(cli, tiny, tmp_path):
    shutil.copy(tiny / "config.json", tmp_path)
    command = ["explain", tiny, "--target", "cpu", "--json"]
    assert cli(*command, "--draft", tmp_path).json()["memory_bytes"] > cli(*command).json()["memory_bytes"]
