"""`quantization`: lossless changes no bit, and fp8 and int4 match transformers on rounded weights."""

import re
import shutil

import pytest
import torch

from onekernel import LLM, InputError
from support.interfaces import greedy
from support.oracle import EVERY_MODE, FINEST_MODES, oracle_logits, random_ids, reference, relative_error
from support.quantised import LINEARS
from support.tiny import edit_tensors, make_checkpoint, torch_dtype
from test_experts import clear_ids

finest_modes = pytest.mark.parametrize(("device", "dtype"), FINEST_MODES)
both_codings = pytest.mark.parametrize("coding", ["fp8", "int4"])

GROUP = 128
UP = "model.layers.1.mlp.up_proj.weight"
# Narrower rows would be padded to more than they save.
WIDE = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64}


def rounded(matrix, coding, dtype):
    """The values that stand for a matrix [outputs, inputs]."""
    groups = torch.nn.functional.pad(matrix.float(), (0, -matrix.shape[1] % GROUP)).unflatten(1, (-1, GROUP))
    low, high = groups.amin(2, keepdim=True).clamp(max=0), groups.amax(2, keepdim=True).clamp(min=0)
    if coding == "fp8":
        # Times 256, no scale is a denormal of float16.
        scales = (torch.maximum(-low, high) / 448 * 256).to(torch_dtype(dtype)).float() / 256
        levels = (groups / scales).clamp(-448, 448).to(torch.float8_e4m3fn).float()
    else:
        scales = ((high - low) / 15).to(torch_dtype(dtype)).float()
        zeros = (-low / scales).round().clamp(max=15)
        levels = ((groups / scales).round() + zeros).clamp(0, 15) - zeros
    return (levels * scales).flatten(1)[:, : matrix.shape[1]]


def twin_of(folder, coding, dtype, only=LINEARS):
    twin = shutil.copytree(folder, folder.with_name("twin"))
    with edit_tensors(twin) as tensors:
        for name in [name for name in tensors if re.fullmatch(only, name)]:
            is_transposed = ".c_" in name
            values = rounded(tensors[name].T if is_transposed else tensors[name], coding, dtype)
            tensors[name] = values.T if is_transposed else values
    return twin


def assert_matches(folder, twin, coding, device, dtype, ids=None, **options):
    ids = ids or random_ids(20)
    expected = reference(twin, ids, dtype)
    if dtype != "bfloat16":
        assert relative_error(oracle_logits(folder, ids), expected.logits) > 2 * expected.allowed_error
    llm = LLM(folder, device=device, dtype=dtype, quantization=coding, **options)
    expected.check(llm.logits(ids))
    expected.check(llm.logits(ids, step_width=1))


@both_codings
@pytest.mark.parametrize(("device", "dtype"), EVERY_MODE)
def test_rounded_weights_match(tmp_path, device, dtype, coding):
    folder = make_checkpoint(tmp_path / "model", "qwen2", hidden_size=192, intermediate_size=320)
    assert_matches(folder, twin_of(folder, coding, dtype), coding, device, dtype)


# A family, its settings, the options and the tensors that they round.
PARTS = {
    "transposed matrices": ("gpt2", {}, {}, r".*\.c_(attn|fc|proj)\.weight"),
    "the head": ("llama", {}, {"quantize_head": True}, LINEARS + "|lm_head.weight"),
    "no tied table": ("llama", {"tie_word_embeddings": True}, {}, LINEARS),
    "a captured model": ("llama", {}, {"frontend": "torch"}, LINEARS),
}


@finest_modes
@pytest.mark.parametrize("case", PARTS)
def test_the_right_matrices_are_rounded(tmp_path, device, dtype, case):
    family, settings, options, only = PARTS[case]
    folder = make_checkpoint(tmp_path / "model", family, **settings)
    assert_matches(folder, twin_of(folder, "int4", dtype, only), "int4", device, dtype, **options)


@both_codings
@finest_modes
def test_experts_are_rounded_and_their_router_is_not(tmp_path, device, dtype, coding):
    folder = make_checkpoint(tmp_path / "model", "qwen3_moe")
    twin = twin_of(folder, coding, dtype)
    assert_matches(folder, twin, coding, device, dtype, clear_ids(twin, 8))


@finest_modes
def test_two_ranks_match(tmp_path, on_ranks, device, dtype):
    folder = make_checkpoint(tmp_path / "model", **WIDE)
    assert_matches(folder, twin_of(folder, "int4", dtype), "int4", device, dtype, **on_ranks(2))


def test_a_draft_is_rounded_as_its_model_is(tmp_path, device):
    folder = make_checkpoint(tmp_path)
    chain = {"draft": folder, "draft_adapts": False, "draft_branches": 1, "draft_depth": 3}
    [plain], [done] = (
        LLM(folder, device=device, quantization="int4", **options).generate([[5, 6, 7]], greedy(1 + 6 * 4))
        for options in ({}, chain)
    )
    assert done.token_ids == plain.token_ids
    assert done.num_draft_tokens == done.num_accepted_tokens == 18


@both_codings
def test_a_weight_that_is_not_finite_is_named(tmp_path, coding):
    folder = make_checkpoint(tmp_path)
    with edit_tensors(folder) as tensors:
        tensors[UP][3, 5] = torch.inf
    with pytest.raises(InputError, match=f"{UP} has a number that is not finite"):
        LLM(folder, device="cpu", quantization=coding)


def saved_by_lossless(folder, device, ids=None, **options):
    """Checks that no bit changes, and returns the share of a step's bytes that it saves."""
    ids = ids or random_ids(20)
    plain, packed = (
        LLM(folder, device=device, dtype="bfloat16", max_model_len=64, quantization=kind, **options)
        for kind in ("none", "lossless")
    )
    want = plain.logits(ids).tobytes()
    assert packed.logits(ids).tobytes() == want
    assert packed.logits(ids[:4], step_width=1).tobytes() == plain.logits(ids[:4]).tobytes()
    return 1 - packed._engine.bytes_per_step(0) / plain._engine.bytes_per_step(0)


LOSSLESS = {
    "dense": ("qwen3", WIDE),
    "tied": ("llama", WIDE | {"tie_word_embeddings": True}),
    "transposed": ("gpt2", {"n_embd": 256}),
    "experts": ("mixtral", WIDE),
}


@pytest.mark.parametrize("case", LOSSLESS)
def test_lossless_changes_no_bit(tmp_path, device, case):
    family, settings = LOSSLESS[case]
    assert saved_by_lossless(make_checkpoint(tmp_path, family, **settings), device) > 0.2


def test_nor_does_it_on_two_ranks(tmp_path, on_ranks, device):
    assert saved_by_lossless(make_checkpoint(tmp_path, **WIDE), device, **on_ranks(2)) > 0.15


def test_a_matrix_that_does_not_compress_stays_as_it_is(tmp_path, device):
    folder = make_checkpoint(tmp_path, **WIDE)
    before = saved_by_lossless(folder, device)
    with edit_tensors(folder) as tensors:
        tensors[UP] *= 2.0 ** -torch.randint(40, tensors[UP].shape, generator=torch.manual_seed(0))
    assert 0.1 < saved_by_lossless(folder, device) < before


def test_trained_weights_compress(real_model, device):
    assert saved_by_lossless(real_model, device, random_ids(6)) > 0.2
