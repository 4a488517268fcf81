import importlib
import json
import sys
from pathlib import Path

import pytest
import torch
import transformers

from support.interfaces import make_scripted


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module


def oracle_of(decoder, preset, folder):
    config = transformers.AutoConfig.from_pretrained(preset.write(folder))
    model = transformers.AutoModelForCausalLM.from_config(
        config, dtype=torch.float32, attn_implementation="eager"
    )
    state = {
        "model.embed_tokens.weight": decoder.table,
        "model.norm.weight": decoder.norm,
        "lm_head.weight": decoder.head,
    }
    rows = [count * preset.head_size for count in (preset.heads, preset.kv_heads, preset.kv_heads)]
    for index, layer in enumerate(decoder.layers):
        own = {
            "input_layernorm.weight": layer.attention_norm,
            "post_attention_layernorm.weight": layer.mlp_norm,
            "self_attn.o_proj.weight": layer.output,
            "mlp.gate_proj.weight": layer.gate_up[: preset.inner],
            "mlp.up_proj.weight": layer.gate_up[preset.inner :],
            "mlp.down_proj.weight": layer.down,
        }
        for kind, merged in (("weight", layer.qkv), ("bias", layer.qkv_bias)):
            if merged is not None:
                own |= {
                    f"self_attn.{n}_proj.{kind}": t for n, t in zip("qkv", merged.split(rows), strict=True)
                }
        if layer.head_norms is not None:
            own |= {
                "self_attn.q_norm.weight": layer.head_norms[0],
                "self_attn.k_norm.weight": layer.head_norms[-1],
            }
        state |= {f"model.layers.{index}.{name}": tensor for name, tensor in own.items()}
    model.load_state_dict(state)
    return model


@pytest.mark.parametrize(("family", "tied"), [("Llama", True), ("Qwen2", False), ("Qwen3", False)])
@torch.no_grad()
def test_the_baseline_does_all_the_work_of_the_real_model(script, tmp_path, family, tied):
    torch.manual_seed(0)
    preset = script("presets").Preset(family, 2, 48, 6, 2, 16, 80, 101, 32, tied)
    decoder = script("torch_baseline").Decoder(preset, 5, 7, "cpu", torch.float32)
    prompt = decoder.tokens[:5].clone()

    got = torch.cat([decoder.step() for _ in range(12)])

    want = oracle_of(decoder, preset, tmp_path)(decoder.tokens[None, :-1]).logits[0]
    assert (got - want).norm() / want.norm() < 2e-4
    assert decoder.tokens.tolist() == prompt.tolist() + want[4:].argmax(1).tolist()


def test_a_failed_measurement_says_why(script):
    measure = script("decode").measure
    assert measure(["-c", "raise SystemExit('first\\nno memory')"], 60) == {"error": "no memory"}
    assert measure(["-c", "import time; time.sleep(60)"], 0.1) == {"error": "no result after 0.1 s"}
    assert "not JSON" in measure(["-c", "print('hello')"], 60)["error"]


def test_one_failure_costs_only_its_own_cells(script, monkeypatch, capsys, tmp_path):
    decode = script("decode")
    ours = {"us_per_step": 500.0, "plain_read_us": 400.0, "bytes_per_step": 1.2e9, "device_name": "Card"}
    answers = iter(
        [{"error": "no memory"}, ours, ours, {"us_per_step": 900}, {"error": "no"}, {"us_per_step": 1250}]
    )
    monkeypatch.setattr(decode, "measure", lambda *_: next(answers))
    output = tmp_path / "results.json"
    monkeypatch.setattr(
        sys, "argv", ["decode", "Qwen3-8B", "Llama-3.2-1B", "Qwen3-0.6B", "--output", str(output)]
    )

    assert decode.main() == 1

    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("Card: ")
    assert lines[-3:] == [
        "| Qwen3-8B |  | failed |  |  | 900 |  |",
        "| Llama-3.2-1B | 1.200 | 500 | 400 | 80.0% | failed |  |",
        "| Qwen3-0.6B | 1.200 | 500 | 400 | 80.0% | 1250 | 2.50x |",
    ]
    assert json.loads(output.read_text())["models"]["Qwen3-8B"]["onekernel"] == {"error": "no memory"}


@pytest.fixture
def speculation(script, monkeypatch, tmp_path):
    def run(*arguments):
        output = tmp_path / "results.json"
        flags = ["--device", "cpu", "--threads", "1", "--output", output]
        monkeypatch.setattr(sys, "argv", ["speculation", *map(str, [*arguments, *flags])])
        script("speculation").main()
        return json.loads(output.read_text())["results"]

    return run


def test_a_perfect_chain_yields_its_depth_and_one_more_token_a_round(speculation, tmp_path):
    folder = make_scripted(tmp_path / "model", b">abca", max_position_embeddings=1024)
    results = speculation("acceptance", "--model", folder, "--draft", folder, "--new-tokens", 7)
    assert results["chain"] == dict.fromkeys(["chat", "code", "summary", "editing", "all"], 6)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["eagle", "Qwen3-0.6B"])
def test_the_synthetic_pair_yields_about_four_tokens_a_round(speculation, case):
    results = speculation("rounds", case, "--small")
    assert 3 < results[f"{case}, synthetic pair"]["tokens_a_round"] < 5


def test_the_formats_are_timed_with_their_own_bytes(script, monkeypatch, tmp_path):
    quantization = script("quantization")
    preset = script("presets").Preset("Llama", 1, 256, 2, 1, 128, 256, 16, 256)
    subjects = {kind: quantization.Subject(preset, kind) for kind in quantization.KINDS}
    monkeypatch.setattr(quantization, "SUBJECTS", subjects)
    monkeypatch.setattr(quantization.decode, "NEW_TOKENS", 4)
    output = tmp_path / "results.json"
    monkeypatch.setattr(sys, "argv", ["quantization", "speed", "--device", "cpu", "--output", str(output)])
    quantization.main()
    sizes = [row["GB a token"] for row in json.loads(output.read_text())["results"].values()]
    assert sizes[0] > sizes[1] > sizes[2] > sizes[3]


def test_a_benchmark_that_fails_does_not_stop_the_others(script, monkeypatch, tmp_path, capsys):
    run_all = script("run_all")
    runs = {"bad": run_all.Run("decode.py Llama-9"), "good": run_all.Run("decode.py --help")}
    monkeypatch.setattr(run_all, "RUNS", runs)
    monkeypatch.setattr(sys, "argv", ["run_all", str(tmp_path)])
    assert run_all.main() == 1
    assert "bad: failed" in capsys.readouterr().out
    assert "no preset 'Llama-9'" in (tmp_path / "bad.log").read_text()
    assert "--no-baseline" in (tmp_path / "good.md").read_text()


def test_a_run_without_the_baseline_gets_the_options_for_that(script, monkeypatch, tmp_path):
    run_all = script("run_all")
    monkeypatch.setattr(run_all, "RUNS", {"one": run_all.Run("decode.py Llama-9", without_baseline="--help")})
    for flags, status in [([], 1), (["--no-baseline"], 0)]:
        monkeypatch.setattr(sys, "argv", ["run_all", str(tmp_path), *flags])
        assert run_all.main() == status


@pytest.fixture
def rows_of(script, monkeypatch, tmp_path):
    """Runs a script on a tiny preset."""
    presets = script("presets")
    monkeypatch.setitem(
        presets.ALL_PRESETS, "tiny", presets.Preset("Llama", 2, 256, 2, 1, 128, 256, 16, 4096)
    )

    def run(name, *flags):
        output = tmp_path / "results.json"
        monkeypatch.setattr(sys, "argv", [name, "tiny", *flags, "--output", str(output)])
        script(name).main()
        return json.loads(output.read_text())["results"]

    return run


def test_a_layer_is_traced_as_its_five_stages(rows_of, device, capsys):
    row = rows_of("stages", "--device", device)["tiny"]
    assert list(row)[2:] == ["qkv", "attention", "output", "gate_up", "down"]
    assert 0 < 2 * sum(list(row.values())[2:]) < row["Whole step"]
    assert "| | Whole step | qkv |" in capsys.readouterr().out


def test_a_search_counts_its_candidates(rows_of):
    row = rows_of("tuning", "--device", "cpu", "--budget", "0.5")["tiny"]
    assert row["Faults"] == 0 < row["Timed"] + row["Pruned"] + row["Untried"]
    assert row["Tuned, µs"] <= row["Default, µs"]
