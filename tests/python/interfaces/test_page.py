"""The data in the page of `explain --html` and `trace --html`. test_page_browser.py draws it."""

import itertools
import json
import re
from pathlib import Path

import pytest

from onekernel.cli import main
from onekernel.page import _timing
from onekernel.page._layers import kind_of, layers_of
from onekernel.page._trace import Times
from support.page import MARKUP, Page, folder_named_with_markup
from support.tiny import edit_json, edit_tensors, make_checkpoint


@pytest.fixture(scope="module")
def traced(tiny, tmp_path_factory):
    """The files of one traced step, on three threads."""
    folder = tmp_path_factory.mktemp("traced")
    files = ["-o", folder / "trace.json", "--html", folder / "page.html"]
    assert main([str(word) for word in ["trace", tiny, "--device", "cpu", "--threads", 3, *files]]) == 0
    return folder


@pytest.fixture
def explain_with(cli, tiny, tmp_path):
    """Runs `explain` with the text of a trace."""

    def run(text, *options, model=tiny):
        (tmp_path / "given.json").write_text(text, newline="")
        return cli(
            "explain", model, "--html", tmp_path / "page.html", "--trace", tmp_path / "given.json", *options
        )

    return run


def test_the_page_has_the_plan_that_explain_prints_and_its_source(cli, tiny, tmp_path):
    files = ["--html", tmp_path / "page.html", "--source", tmp_path / "kernel.cu"]
    summary = cli("explain", tiny, "--json", *files).json()
    data = Page(tmp_path / "page.html").data
    for key in ["stages", "tasks", "events", "workers"]:
        assert len(data[key]) == summary[key]
    assert (data["bytes_per_step"], data["trace"]) == (summary["bytes_per_step"], None)
    assert data["source"] == (tmp_path / "kernel.cu").read_text()

    printed = cli("explain", tiny, "--show", "plan").out
    workers = re.findall(r"^worker \d+:(?: tasks (.*))?$", printed, re.MULTILINE)
    runs = [[[int(end) for end in run.split("..")] for run in tasks.split()] for tasks in workers]
    assert data["workers"] == [[task for run in own for task in range(run[0], run[-1] + 1)] for own in runs]
    assert [event["polled"] for event in data["events"]] == [
        kind == "polled" for kind in re.findall(r"^event \d+: (\w+)", printed, re.MULTILINE)
    ]


def test_a_stage_has_the_bytes_of_its_weights_and_of_the_cache_so_far(tiny, traced):
    config = json.loads((tiny / "config.json").read_text())
    data = Page(traced / "page.html").data
    size = {"float32": 4, "bfloat16": 2, "float16": 2}[data["dtype"]]
    stages = {stage["name"]: stage for stage in data["stages"]}
    assert stages["layers.1.down"]["bytes"] == config["hidden_size"] * config["intermediate_size"] * size
    position = (
        2 * config["num_key_value_heads"] * config["hidden_size"] // config["num_attention_heads"] * size
    )
    assert stages["layers.1.attention"]["bytes"] == (data["position"] + 1) * position
    assert (stages["layers.1.down"]["streams"], stages["layers.1.attention"]["streams"]) == (True, False)


def test_markup_in_a_name_stays_text_and_the_page_loads_nothing(cli, tiny, traced, explain_with, tmp_path):
    document = json.loads((traced / "trace.json").read_text())
    document["otherData"]["device_name"] = MARKUP
    folder = folder_named_with_markup(tiny, tmp_path)
    assert explain_with(json.dumps(document), model=folder).status == 0
    page = Page(tmp_path / "page.html")
    assert (page.data["model"], page.data["trace"]["device"]) == (str(folder), MARKUP)
    assert page.elements == Page(traced / "page.html").elements
    for _, attributes in page.elements:
        assert "src" not in attributes
        assert attributes.get("href", "#").startswith("#")
    assert not re.search(r"https?:|url\(|@import|innerHTML", (traced / "page.html").read_text())


@pytest.mark.parametrize("rewrite", [str, lambda text: "\ufeff" + text.replace("},", "},\r\n")])
def test_a_saved_trace_gives_the_page_that_trace_gave(traced, explain_with, tmp_path, rewrite):
    document = json.loads((traced / "trace.json").read_text())
    document["traceEvents"].reverse()
    assert explain_with(rewrite(json.dumps(document)), "--json").json()["workers"] == 3
    assert (tmp_path / "page.html").read_text() == (traced / "page.html").read_text()


def test_the_critical_path_follows_the_plan_and_each_split_sums_to_the_step(traced):
    data = Page(traced / "page.html").data
    trace, path = data["trace"], data["trace"]["path"]
    runs = [
        event for event in json.loads((traced / "trace.json").read_text())["traceEvents"] if "dur" in event
    ]
    assert trace["step"] == pytest.approx(1000 * max(event["ts"] + event["dur"] for event in runs))
    assert (path[0]["begin"], path[-1]["end"]) == (0, trace["step"])
    in_turn = {pair for tasks in data["workers"] for pair in itertools.pairwise(tasks)}
    for early, late in itertools.pairwise(path):
        assert early["end"] == late["begin"]
        events = [data["events"][event] for event in data["tasks"][late["task"]]["waits"]]
        assert (early["task"], late["task"]) in in_turn or any(
            early["task"] in e["producers"] for e in events
        )
    for split in [trace["path_split"], trace["worker_split"]]:
        assert sum(split.values()) == pytest.approx(trace["step"])
        assert min(split.values()) >= 0


@pytest.mark.parametrize(
    "options", ["--tensor-parallel-size 2", "--draft ngram", "--quantization lossless", "--quantization int4"]
)
def test_the_plan_that_ran_is_found_again_with_its_options(cli, tiny, explain_with, tmp_path, options):
    files = ["-o", tmp_path / "trace.json", "--html", tmp_path / "traced.html"]
    assert cli("trace", tiny, "--device", "cpu", "--threads", 4, *files, *options.split()).status == 0
    assert explain_with((tmp_path / "trace.json").read_text(), *options.split()).status == 0
    assert Page(tmp_path / "page.html").data == Page(tmp_path / "traced.html").data


@pytest.mark.parametrize(("zeros", "needs_weights"), [(6, False), (200, True)])
def test_a_lossless_plan_is_found_again_without_the_option(cli, explain_with, tmp_path, zeros, needs_weights):
    model = make_checkpoint(tmp_path / "model", hidden_size=512, intermediate_size=1024)
    with edit_tensors(model) as tensors:
        for name in filter(lambda name: "up_proj" in name, tensors):
            tensors[name][0, :zeros] = 0
    files = ["-o", tmp_path / "trace.json", "--html", tmp_path / "traced.html"]
    assert cli("trace", model, "--device", "cpu", "--quantization", "lossless", *files).status == 0
    text = (tmp_path / "trace.json").read_text()
    assert explain_with(text, model=model).status == 0
    assert Page(tmp_path / "page.html").data == Page(tmp_path / "traced.html").data
    assert "another plan" in explain_with(text, "--quantization", "none", model=model).err
    (model / "model.safetensors").unlink()
    assert (explain_with(text, model=model).status != 0) == needs_weights


# Synthetic: tasks 0 and 1 multiply, task 2 needs both, and task 3 follows it on its worker.
OUTLINE = {
    "stages": [{"streams": True}, {"streams": False}, {"streams": True}],
    "tasks": [{"stage": stage, "waits": waits} for stage, waits in [(0, []), (0, []), (1, [0]), (2, [])]],
    "events": [{"producers": [0, 1]}],
    "workers": [[0, 2, 3], [1]],
}


def test_the_path_takes_the_last_producer_and_counts_only_the_hand_off_as_waiting():
    times = [Times(0, 0, 10), Times(2, 2, 30), Times(10, 34, 50), Times(51, 51, 100)]
    path = _timing.critical_path(OUTLINE, times)
    assert [link.task for link in path] == [1, 2, 3]
    assert _timing.split_of_path(OUTLINE, path) == _timing.Split(streaming=77, computing=16, waiting=7)
    mean = _timing.Split(streaming=43.5, computing=8, waiting=12, idle=36.5)
    assert _timing.split_of_mean_worker(OUTLINE, times) == mean


def test_a_consumer_that_polls_may_finish_before_its_producer_and_no_time_counts_twice():
    times = [Times(0, 0, 10), Times(0, 0, 40), Times(10, 34, 38), Times(38, 38, 100)]
    path = _timing.critical_path(OUTLINE, times)
    assert [(link.task, link.begin, link.end) for link in path] == [(1, 0, 38), (2, 38, 38), (3, 38, 100)]


def test_stages_are_grouped_by_their_first_number_and_long_runs_are_cut():
    names = ["embed", "h.0.a", "h.0.b.1", "h.10.a", *(f"matmul{index}" for index in range(17))]
    assert [tuple(layer.values()) for layer in layers_of(names)] == [
        ("embed", 0, 1),
        ("h.0", 1, 3),
        ("h.10", 3, 4),
        ("matmul0 to matmul15", 4, 20),
        ("matmul16", 20, 21),
    ]
    assert [kind_of(name) for name in names[:5]] == ["embed", "h.*.a", "h.*.b.1", "h.*.a", "matmul0"]


@pytest.mark.parametrize(
    ("options", "settings", "words"),
    [
        (["--threads", 2], {}, "workers: 3, and here 2"),
        (["--target", "sm_90"], {}, "target: 'cpu', and here 'sm_90'"),
        (["--dtype", "float16"], {}, "dtype"),
        ([], {"num_hidden_layers": 1}, "tasks"),
        ([], {"intermediate_size": 104}, "another plan"),
    ],
)
def test_a_trace_of_another_plan_is_refused(tiny, traced, explain_with, tmp_path, options, settings, words):
    (tmp_path / "config.json").write_bytes((tiny / "config.json").read_bytes())
    with edit_json(tmp_path, "config.json") as config:
        config.update(settings)
    explain_with((traced / "trace.json").read_text(), *options, model=tmp_path).assert_refused(words)
    assert not (tmp_path / "page.html").exists()


def test_a_trace_of_version_1_gets_the_plan_that_was_the_default_then(explain_with, tmp_path):
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "dtype": "bfloat16"}
    config |= {"num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 8, "vocab_size": 8}
    config |= {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 64}
    (tmp_path / "config.json").write_text(json.dumps(config))
    document = json.loads(Path(__file__).with_name("trace_version_1.json").read_text())
    assert explain_with(json.dumps(document), model=tmp_path).status == 0
    assert len(Page(tmp_path / "page.html").data["tasks"]) == len(runs_of(document))
    document["otherData"]["onekernel_trace_version"] = 2
    explain_with(json.dumps(document), model=tmp_path).assert_refused("another plan")


def test_a_trace_of_version_1_may_have_a_draft(cli, tiny, explain_with, tmp_path):
    options = ["--device", "cpu", "--threads", 2, "--draft", tiny]
    assert cli("trace", tiny, *options, "-o", tmp_path / "trace.json").status == 0
    with edit_json(tmp_path, "trace.json") as document:
        document["otherData"]["onekernel_trace_version"] = 1
    assert explain_with((tmp_path / "trace.json").read_text(), *options).status == 0


def runs_of(document):
    return [event for event in document["traceEvents"] if event.get("cat") == "run"]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda d: d.pop("otherData"), "not a trace of onekernel's"),
        (lambda d: d["otherData"].update(onekernel_trace_version=3), "another version"),
        (lambda d: d["otherData"].update(onekernel_trace_version=[]), "another version"),
        (lambda d: d["otherData"].pop("target"), "another version"),
        (lambda d: d["otherData"].update(workers=10**12), "workers is 1000000000000"),
        (lambda d: d["otherData"].update(position="7"), "position is '7'"),
        (lambda d: d["otherData"].update(target="sm_1"), "sm_1"),
        (lambda d: d.update(traceEvents=[1]), "damaged"),
        (lambda d: d["traceEvents"].remove(runs_of(d)[0]), "is missing"),
        (lambda d: d["traceEvents"].append(dict(runs_of(d)[0])), "occurs twice"),
        (lambda d: runs_of(d)[0].pop("dur"), "lacks 'dur'"),
        (lambda d: runs_of(d)[0].update(dur=float("nan")), "a time is nan"),
        (lambda d: runs_of(d)[0].update(dur=1e9), "before its worker is free"),
        (lambda d: runs_of(d)[0].update(tid=2), "worker: 1, and here 0"),
        (lambda d: runs_of(d)[0]["args"].update(columns=[0, 1]), "columns: [0, 1]"),
        (lambda d: runs_of(d)[0]["args"].update(stage="a\nb"), r"stage: 'a\nb'"),
    ],
)
def test_a_damaged_trace_is_refused(traced, explain_with, damage, words):
    document = json.loads((traced / "trace.json").read_text())
    damage(document)
    explain_with(json.dumps(document)).assert_refused(words)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("explain MODEL --trace HERE/a", "give --html too"),
        ("explain MODEL --html HERE/absent/a", "cannot write"),
        ("explain MODEL --html HERE/a --trace HERE/absent", "cannot read"),
        ("explain MODEL --html HERE/a --trace HERE", "cannot read"),
        ("explain MODEL --html HERE/a --trace MODEL/model.safetensors", "not UTF-8"),
        ("explain MODEL --html HERE/a --trace HERE/cut", "not valid JSON"),
        ("explain MODEL --html HERE/a --trace HERE/huge", "more than 500 MB"),
        ("explain MODEL --html HERE/cut --trace HERE/./cut", "its own file"),
        ("trace MODEL --html HERE/a -o HERE/a", "its own file"),
    ],
)
def test_unusable_files_are_refused(cli, tiny, tmp_path, arguments, words):
    (tmp_path / "cut").write_text('{"traceEvents": [')
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(10**9)
    given = [word.replace("MODEL", str(tiny)).replace("HERE", str(tmp_path)) for word in arguments.split()]
    cli(*given).assert_refused(words)
