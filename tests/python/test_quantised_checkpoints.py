"""Quantised checkpoints against transformers, which runs their dequantised weights."""

import json
import types

import pytest
import torch
import transformers
from transformers.integrations.finegrained_fp8 import Fp8Quantize

from onekernel import LLM, InputError
from onekernel.cli import main
from support.interfaces import greedy
from support.oracle import EVERY_MODE, FINEST_MODES, random_ids, reference
from support.quantised import LINEARS, W4A16, Awq, Fp8, Gptq, Mxfp4, quantise
from support.tiny import edit_json, edit_tensors, make_checkpoint
from test_experts import clear_ids

finest_modes = pytest.mark.parametrize(("device", "dtype"), FINEST_MODES)

UP = "model.layers.1.mlp.up_proj"
STACKS = r".*experts.*_proj"
BLOCKS = Fp8((128, 128), "weight_scale_inv")
SMALL_BLOCKS = Fp8((16, 32), "weight_scale_inv")
ACT_ORDER = Gptq(act_order=True)

SCHEMES = {
    "fp8 per tensor": Fp8(),
    "fp8 per channel": Fp8((1, None)),
    "fp8 blocks": BLOCKS,
    "compressed fp8 per tensor": Fp8(compressed=True),
    "compressed fp8 per channel": Fp8((1, None), compressed=True),
    "compressed fp8 blocks": Fp8((128, 128), compressed=True),
    "awq": Awq(64),
    "gptq": Gptq(128, symmetric=True),
    "gptq asymmetric": Gptq(96),
    "gptq v2 per channel": Gptq(-1, format="gptq_v2"),
    "gptq act-order": Gptq(128, act_order=True),
    "w4a16": W4A16(symmetric=True),
    "w4a16 asymmetric per channel": W4A16(-1),
    "w4a16 act-order": W4A16(64, act_order=True),
}
# These also run in every dtype.
COMMONEST = ["fp8 blocks", "awq", "gptq act-order"]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """It has biases, and no size is a multiple of 128."""
    return make_checkpoint(tmp_path_factory.mktemp("plain"), "qwen2", hidden_size=192, intermediate_size=320)


def assert_matches(folders, device, dtype, ids=None, **options):
    quantised, twin = folders
    ids = ids or random_ids(20)
    expected = reference(twin, ids, dtype)
    llm = LLM(quantised, device=device, dtype=dtype, **options)
    expected.check(llm.logits(ids))
    expected.check(llm.logits(ids, step_width=1))


@finest_modes
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_scheme_matches(plain, tmp_path, device, dtype, scheme):
    assert_matches(quantise(plain, tmp_path, SCHEMES[scheme]), device, dtype)


@pytest.mark.parametrize(("device", "dtype"), [mode for mode in EVERY_MODE if mode not in FINEST_MODES])
@pytest.mark.parametrize("scheme", COMMONEST)
def test_a_scheme_matches_in_the_other_dtypes(plain, tmp_path, device, dtype, scheme):
    assert_matches(quantise(plain, tmp_path, SCHEMES[scheme]), device, dtype)


HEAD = LINEARS + "|lm_head.weight"
TIED = {"tie_word_embeddings": True}
# A family, its settings, a scheme and the tensors that it codes.
PARTS = {
    "transposed matrices": ("gpt2", {}, ACT_ORDER, r".*\.c_(attn|fc|proj)\.weight"),
    "fused projections": ("phi3", {}, Awq(), LINEARS),
    "a head": ("llama", {}, ACT_ORDER, HEAD),
    "an odd head and an embedding": ("llama", {"vocab_size": 259}, W4A16(), HEAD + "|.*embed_tokens.weight"),
    "a tied embedding": ("llama", TIED, Fp8((1, None), compressed=True), ".*embed_tokens.weight"),
    "some of those that merge": (
        "llama",
        {},
        ACT_ORDER,
        r".*(0.self_attn.k|1.mlp.up|1.self_attn.q)_proj.weight",
    ),
}


@finest_modes
@pytest.mark.parametrize("case", PARTS)
def test_any_matrix_may_be_quantised_or_left(tmp_path, device, dtype, case):
    family, settings, scheme, only = PARTS[case]
    folder = make_checkpoint(tmp_path / "plain", family, **settings)
    assert_matches(quantise(folder, tmp_path, scheme, only), device, dtype)


# Whether its experts are fused comes before the scheme.
MIXTURES = {
    "fp8 apart": ("qwen3_moe", False, SMALL_BLOCKS, LINEARS),
    "fp8 fused": ("qwen3_moe", True, SMALL_BLOCKS, LINEARS),
    "compressed fp8 fused": ("olmoe", True, Fp8(compressed=True), LINEARS),
    "awq apart": ("mixtral", False, Awq(), LINEARS),
    "gptq with a shared expert": ("qwen2_moe", False, Gptq(), LINEARS),
    "w4a16 fused": ("qwen3_moe", True, W4A16(), LINEARS),
    "mxfp4": ("gpt_oss", False, Mxfp4(), STACKS),
}


def quantised_mixture(folder, case):
    family, fused, scheme, only = MIXTURES[case]
    size = {"moe_intermediate_size" if "qwen" in family else "intermediate_size": 96}
    return quantise(make_checkpoint(folder / "plain", family, fused=fused, **size), folder, scheme, only)


@finest_modes
@pytest.mark.parametrize("case", MIXTURES)
def test_a_mixture_matches(tmp_path, device, dtype, case):
    folders = quantised_mixture(tmp_path, case)
    assert_matches(folders, device, dtype, clear_ids(folders[1], 8))


@finest_modes
@pytest.mark.parametrize("case", [*COMMONEST, "mxfp4", "awq apart"])
def test_two_ranks_match(plain, tmp_path, on_ranks, device, dtype, case):
    is_mixture = case in MIXTURES
    folders = quantised_mixture(tmp_path, case) if is_mixture else quantise(plain, tmp_path, SCHEMES[case])
    assert_matches(folders, device, dtype, clear_ids(folders[1], 8) if is_mixture else None, **on_ranks(2))


@finest_modes
@pytest.mark.parametrize("scheme", ["fp8 blocks", "gptq act-order"])
def test_a_quantised_draft_proposes_what_its_twin_says(plain, tmp_path, device, dtype, scheme):
    draft, twin = quantise(plain, tmp_path, SCHEMES[scheme])
    llm = LLM(
        twin, device=device, dtype=dtype, draft=draft, draft_adapts=False, draft_branches=1, draft_depth=3
    )
    [done] = llm.generate([[5, 6, 7]], greedy(1 + 6 * 4))
    # All 18, but for near ties: a draft's logits need not have the model's last bits.
    assert done.num_draft_tokens >= done.num_accepted_tokens >= 16


def test_the_scales_that_transformers_writes_multiply(tmp_path):
    folders = quantise(make_checkpoint(tmp_path / "plain"), tmp_path, SMALL_BLOCKS)
    config = transformers.FineGrainedFP8Config(weight_block_size=(16, 32))
    quantiser = Fp8Quantize(types.SimpleNamespace(quantization_config=config))
    with edit_json(folders[0]) as settings:
        settings["quantization_config"] = config.to_dict()
    with edit_tensors(folders[0]) as tensors, edit_tensors(folders[1]) as exact:
        for name in [name for name in exact if name.endswith("_proj.weight")]:
            tensors |= quantiser.convert({name: exact[name]})
            coded = {"weight$": tensors[name], "weight_scale_inv": tensors[name + "_scale_inv"]}
            exact[name] = quantiser.reverse_op.convert(coded)["weight"]
    assert_matches(folders, "cpu", "float32")


def test_what_makers_add_changes_no_bit(plain, tmp_path):
    def logits(folder):
        return LLM(folder, device="cpu").logits([5, 6, 7]).tobytes()

    extras = {
        Gptq(): {f"{UP}.bias": torch.zeros(320).half()},
        Fp8(): {
            "model.layers.0.self_attn.kv_scale": torch.tensor(3.0),
            f"{UP}.input_scale": torch.tensor(9.0),
        },
        W4A16(symmetric=True): {
            f"{UP}.weight_g_idx": torch.full([192], -1, dtype=torch.int32),
            f"{UP}.weight_zero_point": torch.zeros(320, 6, dtype=torch.int8),
        },
    }
    for index, (scheme, more) in enumerate(extras.items()):
        folder, _ = quantise(plain, tmp_path / str(index), scheme)
        before = logits(folder)
        with edit_tensors(folder) as tensors:
            tensors |= more
        assert logits(folder) == before


def test_a_symmetric_gptq_file_matches_whichever_format_it_claims(plain, tmp_path):
    folders = quantise(plain, tmp_path, Gptq(symmetric=True, format="gptq_v2"))
    with edit_json(folders[0]) as config:
        config["quantization_config"]["checkpoint_format"] = "gptq"
    assert_matches(folders, "cpu", "float32")


def test_zero_points_that_belie_the_config_are_refused(plain, tmp_path):
    folders = quantise(plain, tmp_path, Gptq(), f"{UP}.weight")
    with edit_json(folders[0]) as config:
        config["quantization_config"]["sym"] = True
    assert_refused(folders[0], "has other zero points", devices=["cpu"])
    with edit_json(folders[0]) as config:
        config["quantization_config"]["dynamic"] = {".*up_proj": {"sym": False}}
    assert_matches(folders, "cpu", "float32")


def test_verify_has_transformers_dequantise_mxfp4(tmp_path, capsys):
    folder, _ = quantised_mixture(tmp_path, "mxfp4")
    assert main(["verify", str(folder), "--device", "cpu", "--dtype", "float32", "--json"]) == 0
    assert 0 < json.loads(capsys.readouterr().out)["error"] < 2e-4


def test_verify_refuses_what_transformers_cannot_dequantise(plain, tmp_path, capsys):
    folder, _ = quantise(plain, tmp_path, Awq())
    assert main(["verify", str(folder), "--device", "cpu"]) == 2
    assert "cannot check this awq checkpoint" in capsys.readouterr().err


@pytest.mark.parametrize("coding", ["fp8", "int4"])
def test_verify_refuses_to_compare_weights_that_are_quantised_as_they_load(plain, capsys, coding):
    assert main(["verify", str(plain), "--device", "cpu", "--quantization", coding]) == 2
    assert f"leave out --quantization {coding}" in capsys.readouterr().err


def put(name, change):
    return lambda tensors: tensors.update({name: change(tensors.get(name))})


def without(name):
    return lambda tensors: tensors.pop(name)


def with_first(value):
    return lambda tensor: tensor.index_fill(0, torch.tensor([0]), value)


DAMAGE = [
    (Fp8(), without(f"{UP}.weight_scale"), f"missing tensor {UP}.weight_scale"),
    (Fp8(), put(f"{UP}.weight", lambda old: old.view(torch.float8_e5m2)), "weight is F8_E5M2"),
    (Fp8(), put(f"{UP}.weight", lambda old: old.view(torch.float8_e4m3fnuz)), "weight is F8_E4M3FNUZ"),
    (Fp8(), put(f"{UP}.weight", lambda old: old.bfloat16()), f"unexpected tensor {UP}.weight_scale"),
    (BLOCKS, put(f"{UP}.weight_scale_inv", lambda old: old.T), "[2, 3], but config.json implies [3, 2]"),
    (
        Awq(),
        put(f"{UP}.qweight", lambda old: old.view(24, 320)),
        "[24, 320], but config.json implies [192, 40]",
    ),
    (Awq(), put(f"{UP}.scales", lambda old: old[:3]), "[3, 320], but config.json implies [6, 320]"),
    (Awq(), put(f"{UP}.qzeros", lambda old: old.float()), "qzeros is F32"),
    (Awq(), put(f"{UP}.weight", lambda _: torch.ones(320, 192)), f"unexpected tensor {UP}.weight"),
    (Gptq(), put(f"{UP}.bias", lambda _: torch.ones(320)), f"unexpected tensor {UP}.bias"),
    (ACT_ORDER, without(f"{UP}.g_idx"), f"missing tensor {UP}.g_idx"),
    (ACT_ORDER, put(f"{UP}.g_idx", with_first(6)), "g_idx is damaged"),
    (ACT_ORDER, put(f"{UP}.g_idx", with_first(-1)), "g_idx is damaged"),
    (Gptq(), put(f"{UP}.g_idx", with_first(1)), "does not put 32 columns in each of the groups 0 to 5"),
    (W4A16(), without(f"{UP}.weight_zero_point"), f"missing tensor {UP}.weight_zero_point"),
    (W4A16(), put(f"{UP}.weight_shape", lambda old: old - 1), "holds [319, 191]"),
]


def assert_refused(folder, words, devices=("cpu", "cuda")):
    # The GPU is asked for even where there is none: the files' fault must be found before any work on it.
    for device in devices:
        with pytest.raises(InputError) as refusal:
            LLM(folder, device=device)
        assert words in str(refusal.value)
        assert str(refusal.value).isprintable()


@pytest.mark.parametrize(("scheme", "change", "words"), DAMAGE, ids=[case[2] for case in DAMAGE])
def test_a_damaged_tensor_is_named(plain, tmp_path, scheme, change, words):
    folder, _ = quantise(plain, tmp_path, scheme, f"{UP}.weight")
    with edit_tensors(folder) as tensors:
        change(tensors)
    assert_refused(folder, words)


@pytest.mark.parametrize(
    ("scheme", "change"),
    [
        (Fp8(), put(f"{UP}.weight", lambda old: with_first(0xFF)(old.view(torch.uint8)).view(old.dtype))),
        (Awq(), put(f"{UP}.scales", with_first(torch.inf))),
    ],
    ids=["a code", "a scale"],
)
def test_what_is_not_finite_is_refused_as_it_loads(plain, tmp_path, scheme, change):
    folder, _ = quantise(plain, tmp_path, scheme, f"{UP}.weight")
    with edit_tensors(folder) as tensors:
        change(tensors)
    assert_refused(folder, UP, devices=["cpu"])


@pytest.mark.parametrize("scheme", [Fp8(), Awq(), W4A16()], ids=str)
def test_codes_without_a_config_are_refused(plain, tmp_path, scheme):
    folder, _ = quantise(plain, tmp_path, scheme, f"{UP}.weight")
    with edit_json(folder) as config:
        del config["quantization_config"]
    assert_refused(folder, "config.json has no quantization_config")


@pytest.mark.parametrize(
    ("family", "fused", "scheme", "only", "words"),
    [
        ("mixtral", False, Gptq(16, act_order=True), LINEARS, "act-order is not supported for experts"),
        ("mixtral", True, W4A16(16, act_order=True), STACKS, "act-order is not supported for experts"),
        ("mixtral", False, Awq(16), r".*experts\.[012].*", "experts.3.w1 is not quantised as"),
        ("mixtral", True, Fp8((64, 64), compressed=True), STACKS, "its meaning is unclear"),
        ("gpt_oss", False, Fp8(), STACKS, "stored transposed"),
        ("llama", False, W4A16(act_order=True), ".*embed_tokens.weight", "not supported for an embedding"),
    ],
)
def test_a_layout_that_cannot_run_is_named(tmp_path, family, fused, scheme, only, words):
    folder, _ = quantise(make_checkpoint(tmp_path / "plain", family, fused=fused), tmp_path, scheme, only)
    assert_refused(folder, words)
