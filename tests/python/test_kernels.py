"""The kernel of every benchmarked model compiles without a GPU, and keeps its values in registers."""

import json

import pytest

from onekernel.cli import main
from presets import PRESETS


@pytest.mark.parametrize(
    ("preset", "dtype"), [*((name, "bfloat16") for name in PRESETS), ("Qwen3-8B", "float16")]
)
def test_the_kernel_has_no_spills(preset, dtype, tmp_path, capsys):
    folder = PRESETS[preset].write(tmp_path)
    assert main(["explain", str(folder), "--target", "sm_90", "--dtype", dtype, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["registers"] > 0
    assert result["spill_bytes"] == 0
