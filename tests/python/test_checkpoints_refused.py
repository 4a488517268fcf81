"""A checkpoint that cannot be used gets one line that names the cause."""

import shutil

import pytest
import torch

import onekernel
from support.tiny import edit_json, edit_tensors, make_checkpoint

UP = "model.layers.1.mlp.up_proj.weight"


@pytest.fixture(scope="module")
def sound_model(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("sound"))


@pytest.fixture
def model(sound_model, tmp_path):
    return shutil.copytree(sound_model, tmp_path / "model")


def assert_refused(folder, *words):
    # The GPU is asked for even where there is none: the files' fault must be found before any work on it.
    for device in ("cpu", "cuda"):
        with pytest.raises(onekernel.InputError) as refusal:
            onekernel.LLM(folder, device=device)
        message = str(refusal.value)
        assert message.isprintable()
        for word in words:
            assert word in message


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model_type": "mamba", "architectures": ["MambaForCausalLM"]}, ["mamba", "MambaForCausalLM"]),
        ({"architectures": ["LlamaForSequenceClassification"]}, ["LlamaForSequenceClassification"]),
        ({"hidden_act": "mish"}, ["hidden_act", "mish"]),
        ({"rope_parameters": {"rope_type": "spiral"}}, ["rope_type", "spiral"]),
        ({"rope_parameters": {"rope_type": "longrope"}}, ["rope_type", "longrope"]),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, ["rope_scaling.type", "dynamic"]),
        ({"partial_rotary_factor": 0.5}, ["partial_rotary_factor", "0.5"]),
        ({"quantization_config": {"quant_method": "hqq"}}, ["quantization_config", "hqq"]),
        ({"is_causal": False}, ["is_causal"]),
        ({"hidden_size": "64"}, ["hidden_size", '"64"']),
        ({"num_hidden_layers": 10**9}, ["num_hidden_layers", "1000000000"]),
        ({"num_hidden_layers": 3}, ["missing", "model.layers.2."]),
        ({"num_hidden_layers": 1}, ["unexpected", "model.layers.1."]),
    ],
    ids=str,
)
def test_a_setting_that_cannot_be_honoured_is_named(model, settings, words):
    with edit_json(model) as config:
        config |= settings
    assert_refused(model, *words)


@pytest.mark.parametrize("name", [UP, "lm_head.weight"])
def test_a_missing_tensor_is_named(model, name):
    with edit_tensors(model) as tensors:
        del tensors[name]
    assert_refused(model, "missing", name)


def test_an_extra_tensor_is_named(model):
    with edit_tensors(model) as tensors:
        tensors["model.layers.0.self_attn.q_proj.bias"] = torch.ones(64)
    assert_refused(model, "unexpected", "model.layers.0.self_attn.q_proj.bias")


def test_a_misshapen_tensor_is_named_with_both_shapes(model):
    with edit_tensors(model) as tensors:
        tensors[UP] = tensors[UP].T
    assert_refused(model, UP, "[64, 160]", "[160, 64]")


def test_a_tensor_of_integers_is_named(model):
    with edit_tensors(model) as tensors:
        tensors[UP] = tensors[UP].to(torch.int8)
    assert_refused(model, UP, "I8")


@pytest.mark.parametrize("kept", [0, 5, 100, 10_000, -1])
def test_a_cut_off_file_is_named(model, kept):
    path = model / "model.safetensors"
    path.write_bytes(path.read_bytes()[:kept])
    assert_refused(model, "model.safetensors", "cut off")


def test_a_cut_off_config_is_named(model):
    path = model / "config.json"
    path.write_text(path.read_text()[:100])
    assert_refused(model, "config.json", "not valid JSON")


def test_a_missing_shard_is_named(tmp_path):
    folder = make_checkpoint(tmp_path, shard_size="100KB")
    shard = max(folder.glob("*.safetensors"))
    shard.unlink()
    assert_refused(folder, shard.name, "missing")


def test_an_adapter_beside_the_weights_is_not_ignored(model):
    (model / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    assert_refused(model, "adapter_config.json", "merge")


def test_an_lfs_pointer_says_to_pull(model):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 269060552\n"
    (model / "model.safetensors").write_text(pointer)
    assert_refused(model, "model.safetensors", "git lfs pull")


@pytest.mark.parametrize(
    ("name", "advice"), [("pytorch_model.bin", "save_pretrained"), ("model-Q4.gguf", "safetensors release")]
)
def test_weights_in_another_format_get_advice(model, name, advice):
    (model / "model.safetensors").rename(model / name)
    assert_refused(model, name, advice)
