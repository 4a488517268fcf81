"""Trained weights, which have outliers and near-ties that random ones lack."""

import json

import pytest
import torch
import transformers

import onekernel
from support.oracle import EVERY_MODE, assert_accurate, load_oracle, random_ids

TEXT = (
    "The harbour froze early that winter, so the ferry stayed in port for 41 days. "
    "When the ice broke in March, the captain wrote: def count(items): return len(items)"
)
PROMPTS = [
    "The capital of France is",
    "def fibonacci(n):\n",
    "Once upon a time, in a village by the sea, there lived a fisherman who had never seen a fish, and",
    "1, 1, 2, 3, 5, 8,",
    "Les élèves ont répondu : « 你好 »",
]
NEW_TOKENS = 64


def ids_for(folder):
    if (folder / "tokenizer.json").exists():
        return transformers.AutoTokenizer.from_pretrained(folder)(TEXT).input_ids
    return random_ids(40, json.loads((folder / "config.json").read_text())["vocab_size"])


# The oracle takes half a minute in float16 on many CPUs.
MODES = [
    pytest.param(*mode.values, marks=pytest.mark.slow) if mode.values == ("cpu", "float16") else mode
    for mode in EVERY_MODE
]


@pytest.mark.parametrize(("device", "dtype"), MODES)
@pytest.mark.parametrize("model", ["real_model", "real_gpt2"])
def test_trained_weights_meet_the_accuracy_rule(request, device, dtype, model):
    folder = request.getfixturevalue(model)
    assert_accurate(folder, device, dtype, ids_for(folder))


@pytest.mark.parametrize("model", ["whole_real_model", "real_gpt2"])
def test_greedy_text_in_float32_equals_transformers(request, model):
    folder = request.getfixturevalue(model)
    params = onekernel.SamplingParams(max_tokens=NEW_TOKENS, temperature=0, ignore_eos=True)
    done = onekernel.LLM(folder, device="cpu", dtype="float32").generate(PROMPTS, params)

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    oracle = load_oracle(folder)
    for prompt, completion in zip(PROMPTS, done, strict=True):
        # If transformers' first choice after each prefix is the next token, then its own greedy loop makes
        # the same tokens. One pass shows that, where the loop would take one for each token.
        ids = tokenizer(prompt).input_ids
        with torch.no_grad():
            logits = oracle(torch.tensor([[*ids, *completion.token_ids]])).logits[0]
        want = logits[len(ids) - 1 : -1].argmax(-1).tolist()
        assert len(want) == NEW_TOKENS
        assert list(completion.token_ids) == want
        assert completion.text == tokenizer.decode(want, skip_special_tokens=True)
