"""A captured model reaches the tuned stages."""

import dataclasses
import json
import re

import pytest
import torch

from onekernel import _core
from onekernel._options import Options
from onekernel._source import Source
from onekernel.cli import main
from presets import ALL_PRESETS

from .spelled import SpelledNorm, attend_with, causal, decoder
from .tiny_models import tiny_config


def stages_of(model, **options):
    """The tensors, bodies and stages as `explain` prints them, without their names."""
    options = Options(random_weights=True, max_model_len=64, threads=1, **options)
    text = _core.explain(Source(model, options).checkpoint, "cpu", options.to_core()).print_stages()
    return re.sub(r"^(t\d+|stage \d+) \S+", r"\1", text, flags=re.MULTILINE).splitlines()


def two_layers(name, folder):
    return dataclasses.replace(ALL_PRESETS[name], layers=2).write(folder)


@pytest.mark.parametrize("name", ["Llama-3.2-1B", "Qwen3-8B", "Qwen3-30B-A3B"])
def test_capture_reaches_the_stages_of_the_built_in_definition(name, tmp_path):
    folder = two_layers(name, tmp_path)
    assert stages_of(folder, frontend="torch") == stages_of(folder, frontend="builtin")


@pytest.mark.parametrize(
    "family", ["qwen2_moe", *(pytest.param(name, marks=pytest.mark.slow) for name in ("mixtral", "olmoe"))]
)
def test_other_mixtures_reach_the_stages_of_their_built_in_definitions(family, tmp_path):
    tiny_config(family, dtype="bfloat16").save_pretrained(tmp_path)
    assert stages_of(tmp_path, frontend="torch") == stages_of(tmp_path, frontend="builtin")


@pytest.mark.slow
def test_gpt_oss_reaches_the_built_in_stages_but_for_how_their_formulas_are_spelled(tmp_path):
    tiny_config("gpt_oss", dtype="bfloat16").save_pretrained(tmp_path)
    captured, built_in = (
        [line for line in stages_of(tmp_path, frontend=frontend) if re.match(r"stage|body \d+ (?!Map)", line)]
        for frontend in ("torch", "builtin")
    )
    assert captured == built_in


def test_a_spelled_out_decoder_reaches_the_stages_of_rms_norm_and_sdpa():
    spelled = decoder(attend_with(causal), norm=SpelledNorm, activate=lambda x: x * x.sigmoid())
    stages = stages_of(spelled.to(torch.bfloat16))
    assert stages == stages_of(decoder().to(torch.bfloat16))
    # The embedding, five for the layer, the head, and two for the argmax.
    assert sum(line.startswith("stage") for line in stages) == 9
    assert any("Attention<4, 2, 16," in line for line in stages)


@pytest.mark.parametrize(("name", "in_a_layer"), [("Pythia-1.4B", 5), ("OLMo-2-7B", 11)])
def test_other_families_get_few_stages(name, in_a_layer, tmp_path):
    stages = [line for line in stages_of(two_layers(name, tmp_path)) if line.startswith("stage")]
    # The embedding, RoPE's cosines and sines, the head, and two for the argmax.
    assert len(stages) == 6 + 2 * in_a_layer


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Pythia-1.4B", "OLMo-2-7B"])
def test_their_kernels_have_no_spills(name, tmp_path, capsys):
    assert main(["explain", str(two_layers(name, tmp_path)), "--target", "sm_90", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["registers"] > 0
    assert result["spill_bytes"] == 0
