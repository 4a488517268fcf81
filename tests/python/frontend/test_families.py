"""Families of transformers that onekernel has no code for."""

import json

import pytest
import torch

from onekernel import LLM, InputError
from onekernel.cli import main
from support.interfaces import greedy
from support.oracle import assert_accurate, on, random_ids

from .checks import IDS, assert_matches, logits_of
from .tiny_models import VOCABULARY, WINDOW, tiny_model

FAMILIES = {
    "gpt_neox": {},
    "opt": {},
    "phi": {},
    "falcon": {},
    "olmo2": {},
    "stablelm": {},
    "granite": {"embedding_multiplier": 3.0, "residual_multiplier": 0.4, "attention_multiplier": 0.3},
    "starcoder2": {"sliding_window": WINDOW},
    "cohere": {"use_qk_norm": True},
}
# Each has something that none of those has.
OTHERS = {
    "opt": {"do_layer_norm_before": False, "word_embed_proj_dim": 32},
    "falcon": {"new_decoder_architecture": True},
    "bloom": {},
    "gemma2": {"attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 16},
    "gemma3": {},
}
MODES = [
    on("cpu", "float32"),
    pytest.param("cpu", "bfloat16", marks=pytest.mark.slow),
    on("cuda", "bfloat16"),
    on("cuda", "float16"),
]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("device", "dtype"), MODES)
def test_a_folder_matches(tmp_path, family, device, dtype):
    tiny_model(family, **FAMILIES[family]).to(torch.bfloat16).save_pretrained(tmp_path)
    assert_accurate(tmp_path, device, dtype, IDS)


@pytest.mark.parametrize("family", OTHERS)
@pytest.mark.parametrize(("device", "dtype"), [on("cpu", "float32"), on("cuda", "float16")])
def test_an_object_matches(family, device, dtype):
    assert_matches(tiny_model(family, **OTHERS[family]), device, dtype)


def test_positions_that_skip_padding_are_counted_exactly_in_16_bits(device):
    ids = random_ids(400, VOCABULARY)
    ids[::7] = [0] * len(ids[::7])
    assert_matches(tiny_model("roberta", max_position_embeddings=401), device, "bfloat16", ids)


def test_a_layer_norm_takes_a_residual_with_a_large_mean(tmp_path, device):
    model = tiny_model("gpt_neox")
    model.get_input_embeddings().weight.data += 4
    model.to(torch.bfloat16).save_pretrained(tmp_path)
    assert_accurate(tmp_path, device, "bfloat16", IDS)


def test_greedy_decoding_follows_the_model_past_its_window():
    model = tiny_model("starcoder2", sliding_window=WINDOW)
    done = LLM(model, device="cpu").generate([IDS[:5]], greedy(40))[0]
    assert logits_of(model, IDS[:5] + done.token_ids)[4:-1].argmax(1).tolist() == done.token_ids


def test_longrope_runs_up_to_where_it_would_switch(caplog):
    rope = {"rope_type": "longrope", "short_factor": [1.5] * 8, "long_factor": [4.0] * 8}
    model = tiny_model("phi3", original_max_position_embeddings=40, rope_parameters=rope)
    assert assert_matches(model, max_model_len=None).max_model_len == 40
    assert "the context is 40 tokens" in caplog.text
    with pytest.raises(InputError, match=r"max_model_len of 41.*sequence is longer"):
        LLM(model, device="cpu", max_model_len=41)


def test_every_command_captures(tmp_path, capsys):
    tiny_model("gpt_neox").save_pretrained(tmp_path)

    def result(command, *options):
        capsys.readouterr()
        assert main([command, str(tmp_path), "--device", "cpu", "--json", *options]) == 0
        out, err = capsys.readouterr()
        assert ("is not built in, so it was captured" in err) == ("torch" not in options)
        return json.loads(out)

    assert len(result("run", "--token-ids", "3,4", "--max-tokens", "5", "--ignore-eos")["token_ids"]) == 5
    assert result("verify")["ok"]
    (tmp_path / "model.safetensors").unlink()
    assert result("bench", "--random-weights", "--frontend", "torch", "--new-tokens", "2")["launches"] == 1
    assert result("explain")["architecture"] == "GPTNeoXForCausalLM"
