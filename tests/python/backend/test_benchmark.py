import json
import sys

import pytest
import torch

import compiled as benchmark
import workloads


@pytest.mark.parametrize(
    ("name", "millions"),
    [
        ("MiniLM-L6", 22.7),
        ("Whisper-tiny", 37.8),
        ("T5-small", 60.5),
        ("Llama-3.2-1B", 1235.8),
        ("ViT-base", 86.6),
        ("ResNet-18", 11.7),
    ],
)
def test_a_preset_has_as_many_weights_as_its_namesake(name, millions):
    with torch.device("meta"):
        model = workloads.WORKLOADS[name][0]()
    assert round(sum(parameter.numel() for parameter in model.parameters()) / 1e6, 1) == millions


def test_one_failure_costs_only_its_own_cell(device, monkeypatch, capsys, tmp_path):
    def fail():
        raise MemoryError("no room")

    monkeypatch.setitem(workloads.WORKLOADS, "T5-small", (fail, None))
    monkeypatch.setattr(benchmark, "RUN_SECONDS", 0)
    output = tmp_path / "results.json"
    options = ["--device", device, "--skip", "inductor", "--output", str(output)]
    monkeypatch.setattr(sys, "argv", ["compiled", "T5-small", "MLP", *options])

    assert benchmark.main() == 1

    results = json.loads(output.read_text())["workloads"]
    assert results["T5-small"]["onekernel"] == {"error": "MemoryError: no room"}
    failed, timed = capsys.readouterr().out.splitlines()[-2:]
    assert failed.startswith("| T5-small | failed |")
    assert timed.startswith(f"| MLP | {results['MLP']['onekernel']['us']:.0f} |")


def test_a_gpu_compares_times_in_cuda_graphs():
    row = {
        "onekernel": {"us": 1100, "us_in_graph": 1000},
        "plain read": {"plain_read_us": 800},
        "inductor": {"us": 3000, "us_in_graph": 1250},
    }
    host = {"onekernel": {"dynamo_us": 40, "unlaunched_us": 52, "us": 60}}
    assert benchmark.report({"Model": row, "host-time": host}, "Card", on_gpu=True).splitlines()[-4:] == [
        "| Model | 1100 | 1000 |  | 1250 | 1.25x |",
        "",
        "Model: 80.0% of the plain read, which takes 800 µs.",
        "Host time with 150 weights: onekernel adds 20.0 µs to Dynamo's 40.0, and 12.0 without the launch.",
    ]
