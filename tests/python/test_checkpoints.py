"""Checkpoints as they are found in the wild: each loads, and gives transformers' result."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers

import onekernel
from support.oracle import FINEST_MODES, assert_accurate, load_oracle, random_ids
from support.tiny import FAMILIES, MIXTURE_FAMILIES, edit_json, edit_tensors, make_checkpoint

finest_modes = pytest.mark.parametrize(("device", "dtype"), FINEST_MODES)

EMBEDDING = "model.embed_tokens.weight"
HEAD = "lm_head.weight"


def logits(folder, device="cpu"):
    return onekernel.LLM(folder, device=device).logits(random_ids(20))


@pytest.fixture
def model(tmp_path):
    return make_checkpoint(tmp_path / "model")


@finest_modes
def test_rope_theta_inside_rope_parameters_is_used(tmp_path, device, dtype):
    folder = make_checkpoint(tmp_path / "model", dtype=dtype, rope_parameters={"rope_theta": 500.0})
    assert "rope_theta" not in json.loads((folder / "config.json").read_text())
    assert_accurate(folder, device, dtype, unlike=make_checkpoint(tmp_path / "default", dtype=dtype))


@pytest.mark.parametrize("type_key", ["type", "rope_type"])
def test_a_version_4_config_reads_like_a_version_5_one(tmp_path, type_key):
    rope = {"rope_theta": 500.0, "rope_type": "linear", "factor": 2.0}
    folder = make_checkpoint(tmp_path, dtype="float32", rope_parameters=rope)
    with edit_json(folder) as config:
        config["dtype"] = "bfloat16"
    want = logits(folder)
    with edit_json(folder) as config:
        del config["rope_parameters"], config["dtype"]
        config |= {
            "rope_theta": 500,
            "rope_scaling": {type_key: "linear", "factor": 2},
            "torch_dtype": "bfloat16",
        }
    np.testing.assert_array_equal(logits(folder), want)


def test_a_version_4_config_with_two_ropes_reads_like_a_version_5_one(tmp_path):
    scaling = {"rope_type": "linear", "factor": 2.0}
    ropes = {"full_attention": scaling | {"rope_theta": 500.0}, "sliding_attention": {"rope_theta": 30.0}}
    folder = make_checkpoint(tmp_path, "gemma3_text", "float32", rope_parameters=ropes)
    want = logits(folder)
    with edit_json(folder) as config:
        del config["rope_parameters"], config["layer_types"]
        config |= {"rope_theta": 500, "rope_local_base_freq": 30, "rope_scaling": scaling}
        config["sliding_window_pattern"] = 2
    np.testing.assert_array_equal(logits(folder), want)
    assert_accurate(folder, "cpu", "float32")


@pytest.mark.parametrize("family", FAMILIES + MIXTURE_FAMILIES)
def test_settings_that_are_left_out_take_transformers_defaults(tmp_path, family):
    folder = make_checkpoint(tmp_path, family, "float32")
    defaults = transformers.AutoConfig.for_model(family).to_dict()
    with edit_json(folder) as config:
        for key in [key for key in config if key != "model_type" and config[key] == defaults.get(key)]:
            del config[key]
        assert not {"rms_norm_eps", "layer_norm_epsilon", "tie_word_embeddings", "rope_parameters"} & set(
            config
        )
    assert_accurate(folder, "cpu", "float32")


@finest_modes
@pytest.mark.parametrize(("epsilon", "other"), [(1e-5, 1e-6), (1e-6, 1e-5), (1e-2, 1e-6)])
def test_each_norm_epsilon_is_used(tmp_path, device, dtype, epsilon, other):
    def checkpoint(value):
        folder = make_checkpoint(tmp_path / str(value), dtype=dtype, rms_norm_eps=value)
        with edit_tensors(folder) as tensors:
            tensors[EMBEDDING] /= 64  # a variance near the small epsilons
        return folder

    assert_accurate(checkpoint(epsilon), device, dtype, unlike=checkpoint(other))


@finest_modes
@pytest.mark.parametrize(
    "stored", [[EMBEDDING], [EMBEDDING, HEAD], [HEAD]], ids=["absent", "duplicate", "alone"]
)
def test_a_tied_head_loads_however_it_is_stored(tmp_path, device, dtype, stored):
    folder = make_checkpoint(tmp_path, dtype=dtype, tie_word_embeddings=True)
    with edit_tensors(folder) as tensors:
        assert HEAD not in tensors
        table = tensors.pop(EMBEDDING)
        tensors |= {name: table.clone() for name in stored}
    assert_accurate(folder, device, dtype)


@finest_modes
def test_a_tied_config_with_a_head_that_differs_uses_both(tmp_path, device, dtype):
    folder = make_checkpoint(tmp_path / "model", dtype=dtype)
    with edit_json(folder) as config:
        config["tie_word_embeddings"] = True
    tied = shutil.copytree(folder, tmp_path / "tied")
    with edit_tensors(tied) as tensors:
        del tensors[HEAD]
    assert_accurate(folder, device, dtype, unlike=tied)


@torch.no_grad()
def largest_residual(folder, ids):
    after_first_layer = load_oracle(folder)(torch.tensor([ids]), output_hidden_states=True).hidden_states[1]
    return after_first_layer.abs().max().item()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("source", ["embedding", "layer"])
def test_residual_outliers_of_30000_stay_accurate(tmp_path, device, dtype, source):
    folder = make_checkpoint(tmp_path, dtype=dtype)
    ids = random_ids(40)
    column = 3
    with edit_tensors(folder) as tensors:
        # An outlier times this weight overflows float16, unless it is normalised first.
        for name in ("model.layers.1.input_layernorm.weight", "model.norm.weight"):
            tensors[name][column] = 4
        if source == "embedding":
            tensors[EMBEDDING][::4, column] = 30000
        else:
            tensors["model.layers.0.mlp.down_proj.weight"][column] *= 1000
    if source == "layer":
        shortfall = 30000 / largest_residual(folder, ids)
        with edit_tensors(folder) as tensors:
            tensors["model.layers.0.mlp.down_proj.weight"][column] *= shortfall
    assert largest_residual(folder, ids) == pytest.approx(30000, rel=0.02)
    assert_accurate(folder, device, dtype, ids)


def test_old_llama_files_with_rope_buffers_load(model):
    want = logits(model)
    with edit_tensors(model) as tensors:
        for layer in range(2):
            tensors[f"model.layers.{layer}.self_attn.rotary_emb.inv_freq"] = torch.rand(8)
    np.testing.assert_array_equal(logits(model), want)


@pytest.mark.parametrize("prefix", ["transformer.", ""])
def test_gpt2_files_with_mask_buffers_load_with_or_without_the_prefix(tmp_path, prefix):
    folder = make_checkpoint(tmp_path, "gpt2")
    want = logits(folder)
    with edit_tensors(folder) as tensors:
        for name in list(tensors):
            tensors[prefix + name.removeprefix("transformer.")] = tensors.pop(name)
        for layer, mask_dtype in enumerate([torch.bool, torch.float32]):
            tensors[f"{prefix}h.{layer}.attn.bias"] = torch.ones(1, 1, 256, 256, dtype=mask_dtype).tril()
            tensors[f"{prefix}h.{layer}.attn.masked_bias"] = torch.tensor(-1e4)
    np.testing.assert_array_equal(logits(folder), want)


@finest_modes
@pytest.mark.parametrize(
    ("rope", "other"),
    [({}, {"attention_factor": 1.0}), ({"attention_factor": 1.5}, {})],
    ids=["factor alone", "attention_factor"],
)
def test_yarn_matches(tmp_path, device, dtype, rope, other):
    def checkpoint(name, settings):
        folder = make_checkpoint(tmp_path / name, dtype=dtype)
        # Written by hand, since transformers would fill in the original length.
        with edit_json(folder) as config:
            config["rope_parameters"] |= {"rope_type": "yarn", "factor": 4.0} | settings
        return folder

    assert_accurate(checkpoint("model", rope), device, dtype, random_ids(100), checkpoint("unlike", other))


@finest_modes
@pytest.mark.parametrize(
    ("heads", "kv_heads", "head_size"), [(4, 4, 16), (6, 2, 16), (14, 2, 8), (8, 1, 8), (4, 2, 40)]
)
def test_any_grouping_and_size_of_heads_matches(tmp_path, device, dtype, heads, kv_heads, head_size):
    sizes = {"num_attention_heads": heads, "num_key_value_heads": kv_heads, "head_dim": head_size}
    assert_accurate(make_checkpoint(tmp_path, "mistral", dtype, **sizes), device, dtype)


def test_a_config_with_a_bom_crlf_and_extra_keys_reads_like_the_clean_one(model):
    want = logits(model)
    for name in ("config.json", "generation_config.json"):
        contents = json.loads((model / name).read_text()) | {"note": "héllo", "extra": {"list": [1, None]}}
        text = json.dumps(dict(reversed(contents.items())), indent=2, ensure_ascii=False)
        (model / name).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    np.testing.assert_array_equal(logits(model), want)


def test_shards_read_like_one_file_and_strays_beside_them_are_ignored(tmp_path, model):
    sharded = make_checkpoint(tmp_path / "sharded", shard_size="40KB")
    assert len(list(sharded.glob("*.safetensors"))) > 3
    (sharded / "consolidated.safetensors").write_bytes(b"not named by the index")
    np.testing.assert_array_equal(logits(sharded), logits(model))


def test_a_folder_of_links_like_the_hub_cache_loads(tmp_path):
    blobs = make_checkpoint(tmp_path / "blobs", shard_size="100KB")
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    for path in blobs.iterdir():
        (snapshot / path.name).symlink_to(f"../blobs/{path.name}")
    np.testing.assert_array_equal(logits(snapshot), logits(blobs))


def test_a_read_only_folder_with_spaces_and_accents_runs_untouched(tmp_path, model, device):
    folder = shutil.copytree(model, tmp_path / "mon modèle à moi")
    paths = [folder, *folder.iterdir()]
    for path in paths:
        path.chmod(0o555)
    # Permissions do not stop root, so the times are compared too.
    before = [path.stat().st_mtime_ns for path in paths]
    np.testing.assert_array_equal(logits(folder, device), logits(model, device))
    assert [path.stat().st_mtime_ns for path in paths] == before
