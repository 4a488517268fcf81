"""What a step cannot compute is refused, and says where and why."""

import math

import pytest
import torch
from torch.nn import functional

from onekernel import LLM, InputError
from support.interfaces import finish, start_python
from support.tiny import edit_json, edit_tensors

from .spelled import angles_of, attend_with, causal, decoder, rotate_halves, scores_of, shared, with_sinks
from .tiny_models import tiny_model


def masked(hidden):
    return {"attend": attend_with(lambda scores, back: scores.masked_fill(hidden(back), -math.inf))}


def keys(back):
    return torch.arange(back.shape[0])


def stretched_when_long(x):
    return rotate_halves(x, lambda x: angles_of(x) / (2 if torch.arange(x.shape[2]).max() > 20 else 1))


MODELS = {
    "bidirectional": (masked(lambda back: back > 10**6), "is not causal"),
    "one key ahead, late": (
        masked(lambda back: (back < 0) & ((back != -1) | (keys(back) != 33))),
        "position 32",
    ),
    "blocks": (
        masked(lambda back: (back < 0) | (keys(back)[:, None] // 8 != keys(back) // 8)),
        "sliding window",
    ),
    "a window and the first key": (masked(lambda b: (b < 0) | ((b > 8) & (keys(b) > 0))), "sliding window"),
    "a window by length": (masked(lambda back: (back < 0) | (back > len(back) // 2)), "sequence is longer"),
    "a mask that leaks": (
        {"attend": attend_with(lambda s, back: s - 20 * (back < 0))},
        "is not causal.* only 20",
    ),
    "a curved bias": ({"attend": attend_with(lambda s, back: causal(s - back**2 / 50, back))}, "ALiBi"),
    "a scale by length": ({"attend": attend_with(lambda s, b: causal(s * math.log(len(b)), b))}, "is longer"),
    "a softmax over queries": (
        {"attend": lambda q, k, v: scores_of(q, k).softmax(-2) @ shared(v)},
        "softmax",
    ),
    "no softmax": ({"attend": lambda q, k, v: scores_of(q, k).tril() @ shared(v)}, "softmax"),
    "sinks beside a bias": ({"attend": with_sinks(lambda s, back: causal(s + 1, back))}, "sinks beside"),
    "sinks beside a shift": (
        {"attend": with_sinks(lambda s, back: causal(s, back) - causal(s, back).amax(-1, keepdim=True))},
        "sinks beside",
    ),
    "rope that switches": ({"rotate": stretched_when_long}, "sequence is longer"),
    "positions from the end": (
        {"rotate": lambda x: rotate_halves(x, lambda x: angles_of(x).flip(0))},
        "longer",
    ),
    "a shift": ({"mix": lambda x: x + x.roll(1, 1)}, "mixes tokens"),
    "a mean over tokens": ({"mix": lambda x: x - x.mean(1, keepdim=True)}, "mixes tokens"),
    "a running sum": ({"mix": lambda x: x.cumsum(1)}, "mixes tokens"),
    "dropout that stays on": ({"mix": lambda x: functional.dropout(x, 0.1)}, "random"),
    "a branch on the data": ({"mix": lambda x: x if x.sum() > 0 else -x}, "by the data"),
    "rounding": ({"mix": lambda x: x.int().float()}, "rounding"),
    "only the last token": ({"mix": lambda x: x[:, -1:]}, "not the logits of every token"),
    "a short table": ({"mix": lambda x: x + torch.ones(8, 1)[: x.shape[1]]}, "max_model_len of 40"),
}


@pytest.mark.parametrize(("parts", "words"), MODELS.values(), ids=MODELS)
def test_a_model_that_no_step_computes_is_refused(parts, words):
    with pytest.raises(InputError, match=f"^Decoder cannot be captured: .*{words}"):
        LLM(decoder(**parts), device="cpu", max_model_len=40)


def test_one_wrong_entry_at_the_edge_of_a_long_mask_is_found():
    model = decoder(**masked(lambda back: (back < 0) & ((back != -1) | (keys(back) != 2500))))
    with pytest.raises(InputError, match="position 2499 attends to position 2500"):
        LLM(model, device="cpu", max_model_len=50_000)


def test_a_model_with_state_is_refused_and_keeps_it():
    model = decoder(mix=lambda x: x * model.calls.add_(1))
    model.register_buffer("calls", torch.zeros(()))
    with pytest.raises(InputError, match="changes calls"):
        LLM(model, device="cpu")
    assert model.calls == 0


def test_a_recurrent_model_is_refused():
    with pytest.raises(InputError, match="mixer mixes tokens"):
        LLM(tiny_model("mamba"), device="cpu")


@pytest.fixture
def folder(tmp_path):
    tiny_model("olmo2").save_pretrained(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda tensors: tensors.pop("model.norm.weight"), "missing tensor model.norm.weight"),
        (
            lambda tensors: tensors.update({"model.norm.weight": torch.ones(3)}),
            r"norm.weight has shape \[3\]",
        ),
        (lambda tensors: tensors.update({"model.more": torch.ones(3)}), "unexpected tensor model.more"),
    ],
)
def test_tensors_must_be_those_of_the_config(folder, change, words):
    with edit_tensors(folder) as tensors:
        change(tensors)
    with pytest.raises(InputError, match=words):
        LLM(folder, device="cpu")


@pytest.mark.parametrize(
    ("settings", "options", "words"),
    [
        ({"quantization_config": {"quant_method": "awq"}}, {}, "quantization_config.*only the builtin"),
        ({"num_hidden_layers": 10**9}, {}, "num_hidden_layers"),
        ({"vocab_size": 2 * 10**6}, {}, "tensors are missing"),
        ({"hidden_size": "64"}, {}, "hidden_size"),
        ({"model_type": "vit"}, {}, "no causal language model"),
        ({}, {"max_model_len": 65}, "the model's limit of 64"),
        ({}, {"frontend": "builtin"}, '"olmo2" .* is not supported'),
        (
            {"model_type": "llama", "architectures": None, "hidden_act": "mish"},
            {},
            "^config.json: hidden_act",
        ),
    ],
)
def test_a_bad_config_is_refused(folder, settings, options, words):
    with edit_json(folder) as config:
        config.update(settings)
    with pytest.raises(InputError, match=words):
        LLM(folder, device="cpu", **options)


def test_pickled_weights_are_not_loaded(folder):
    torch.save(tiny_model("olmo2").state_dict(), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(InputError, match=r"only pytorch_model\.bin"):
        LLM(folder, device="cpu")


def test_a_checkpoints_own_code_is_never_run(folder):
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w').close()")
    with edit_json(folder) as config:
        config["auto_map"] = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    LLM(folder, device="cpu")
    with edit_json(folder) as config:
        config["model_type"] = "own"
    with pytest.raises(InputError, match="own code is never run"):
        LLM(folder, device="cpu")
    assert not (folder / "ran").exists()


def test_without_torch_a_family_that_is_not_built_in_gets_one_line(folder):
    program = "import sys; sys.modules['torch'] = None; import onekernel.__main__"
    outcome = finish(start_python("-c", program, "run", folder, "--token-ids", "1"))
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert '"olmo2" is not built in' in outcome.err
    assert "pip install torch" in outcome.err
