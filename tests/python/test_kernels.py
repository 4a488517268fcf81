"""The kernel of every benchmarked model compiles without a GPU, and keeps its values in registers."""

import json

import pytest

from onekernel.cli import main
from presets import OTHER_PRESETS, PRESETS

BUILT_IN = PRESETS | OTHER_PRESETS
# Each takes half a minute to compile. These are a dense model and a mixture.
QUICK = {"Qwen3-8B", "Qwen3-30B-A3B"}


@pytest.mark.parametrize(
    ("preset", "dtype"),
    [
        *(
            pytest.param(name, "bfloat16", marks=[] if name in QUICK else [pytest.mark.slow])
            for name in BUILT_IN
        ),
        pytest.param("Qwen3-8B", "float16", marks=pytest.mark.slow),
    ],
)
def test_the_kernel_has_no_spills(preset, dtype, tmp_path, capsys):
    folder = BUILT_IN[preset].write(tmp_path)
    options = ["--target", "sm_90", "--dtype", dtype, "--quantization", "none", "--json"]
    assert main(["explain", str(folder), *options]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["registers"] > 0
    assert result["spill_bytes"] == 0


SPILLS = pytest.mark.xfail(strict=True, reason="its lossless kernel spills, as docs/benchmarks.md says")


@pytest.mark.slow
@pytest.mark.parametrize(
    "preset",
    [
        pytest.param(name, marks=[SPILLS] if name in {"Qwen2.5-7B", "gpt-oss-20b"} else [])
        for name in BUILT_IN
    ],
)
def test_nor_has_the_default_kernel(preset, tmp_path, capsys):
    assert main(["explain", str(BUILT_IN[preset].write(tmp_path)), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["spill_bytes"] == 0


def test_a_large_model_is_lossless_by_default_and_has_none(tmp_path, capsys):
    assert main(["explain", str(PRESETS["Qwen3-8B"].write(tmp_path)), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["bytes_per_step"] < 12e9
    assert result["spill_bytes"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("quantization", ["lossless", "fp8", "int4"])
@pytest.mark.parametrize(
    ("preset", "target"), [("Qwen3-8B", "sm_90"), ("Qwen3-8B", "sm_80"), ("Qwen3-30B-A3B", "sm_90")]
)
def test_nor_has_a_weight_format(preset, target, quantization, tmp_path, capsys):
    options = ["--target", target, "--quantization", quantization, "--json"]
    assert main(["explain", str(BUILT_IN[preset].write(tmp_path)), *options]) == 0
    assert json.loads(capsys.readouterr().out)["spill_bytes"] == 0


@pytest.mark.parametrize("target", ["sm_80", "sm_86", "sm_89", "sm_100", "sm_120"])
def test_the_other_targets_have_none_either(target, tmp_path, capsys):
    assert main(["explain", str(PRESETS["Qwen3-8B"].write(tmp_path)), "--target", target, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["spill_bytes"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [2, 8])
def test_nor_has_a_rank(ranks, tmp_path, capsys):
    options = ["--tensor-parallel-size", str(ranks), "--max-num-seqs", "16", "--json"]
    assert main(["explain", str(PRESETS["Qwen3-8B"].write(tmp_path)), *options]) == 0
    assert json.loads(capsys.readouterr().out)["spill_bytes"] == 0
