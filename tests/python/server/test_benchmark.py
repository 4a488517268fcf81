"""benchmarks/serve.py and its plot, on a tiny model."""

import json
import shutil
import sys
import xml.etree.ElementTree as ElementTree

import serve
import serve_plot


def test_a_run_fills_its_table_and_its_plot_and_a_failure_costs_only_its_rows(
    tiny_folder, tmp_path, monkeypatch, capsys
):
    good, bad = tmp_path / "a<b", tmp_path / "bad"
    for folder in (good, bad):
        folder.mkdir()
    shutil.copy(tiny_folder / "config.json", good)
    (bad / "config.json").write_text('{"vocab_size": 1}')
    output = tmp_path / "results.json"
    flags = ["--device=cpu", "--batches=1,2", "--new-tokens=150", "--first-token=32,999"]
    flags += ["--serve-options=--threads 1", "--output", str(output)]
    monkeypatch.setattr(sys, "argv", ["serve", str(bad), str(good), *flags])

    assert serve.main() == 1

    document = json.loads(output.read_text())
    row = document["models"]["a<b"]
    assert "config.json" in document["models"]["bad"]["error"]
    assert "maximum context length" in row["first_token"]["999"]["error"]
    lines = capsys.readouterr().out.splitlines()
    assert f"| a<b | 32 | {row['first_token']['32']['ms']:.2f} |" in lines
    assert any(line.startswith(f"| a<b | 1 | {row['batches']['1']['ms_per_step']:.3f} |") for line in lines)
    assert len(ElementTree.fromstring(serve_plot.draw(document)).findall(".//{*}circle")) == 2


def test_the_steady_step_leaves_out_the_time_before_all_requests_decode():
    early = serve.Timing(0, [(1, 1), (5, 2), (6, 3), (8, 5)])
    late = serve.Timing(0, [(5, 1), (6, 2), (8, 4), (8.1, 5)])
    assert serve.steady_step_ms([early, late]) == 1000
    assert serve.steady_step_ms([early, serve.Timing(0, [(9, 1), (10, 2)])]) is None
