import io
import itertools
import json
import os
import shutil

import pytest

import onekernel
from onekernel import LLM, _generation, _verify
from onekernel.cli._output import for_terminal
from support.interfaces import BOS, EOS, SCRIPT, finish, greedy, start_python
from support.tiny import edit_tensors, make_checkpoint


def test_run_streams_text_on_stdout_and_the_speed_on_stderr(cli, reciter, device):
    outcome = cli("run", reciter, "--prompt", "Hi", "--device", device)
    assert (outcome.status, outcome.out) == (0, SCRIPT + "\n")
    for words in ["loading", "tokens/s", "GB/s", f"1 launch on {device}"]:
        assert words in outcome.err


def test_run_uses_the_chat_template_unless_raw(cli, reciter, device):
    command = ["run", reciter, "--prompt", "O", "--device", device, "--json"]
    assert cli(*command).json()["text"] == SCRIPT
    want = {"text": "P!", "token_ids": [*b"P!", EOS], "finish_reason": "stop", "device": device}
    assert cli(*command, "--raw").json().items() >= want.items()


def test_run_takes_several_stop_strings(cli, reciter):
    assert (
        cli("run", reciter, "--prompt", "", "--stop", "!", "--stop", " S", "--device", "cpu").out
        == "a😀中é\n"
    )


@pytest.mark.parametrize(
    ("flags", "params"),
    [
        ("", {}),
        ("--top-k 9 --seed 3", {"temperature": 1, "top_k": 9, "seed": 3}),
        (
            "--temperature 2 --top-p 0.5 --min-p 0.7 --seed 0",
            {"temperature": 2, "top_p": 0.5, "min_p": 0.7, "seed": 0},
        ),
    ],
)
def test_run_samples_as_the_library_does(cli, tiny, flags, params):
    outcome = cli(
        "run", tiny, *f"--token-ids 5,6 --max-tokens 20 --ignore-eos --device cpu --json {flags}".split()
    )
    [want] = LLM(tiny, device="cpu").generate([[5, 6]], greedy(20, **params))
    assert outcome.json()["token_ids"] == want.token_ids


@pytest.mark.parametrize("ids", ["5,6", "5, 6,", "[5, 6]", " 5 6\r\n"])
def test_without_a_tokenizer_run_prints_ids(cli, tmp_path, ids):
    [want] = LLM(make_checkpoint(tmp_path), device="cpu").generate([[5, 6]], greedy(3))
    outcome = cli("run", tmp_path, "--token-ids", ids, "--max-tokens", 3, "--device", "cpu")
    assert outcome.out == ",".join(map(str, want.token_ids)) + "\n"


def test_without_a_gpu_auto_says_why_the_cpu_ran_and_cuda_is_refused(reciter):
    command = ["-m", "onekernel", "run", reciter, "--prompt", "Hi", "--json"]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": "-1"}
    refused = finish(start_python(*command, "--device", "cuda", env=hidden))
    refused.assert_refused("NVIDIA")
    outcome = finish(start_python(*command, env=hidden))
    assert outcome.json()["device"] == "cpu"
    [notice] = [line for line in outcome.err.splitlines() if line.startswith("running on the CPU")]
    assert notice.endswith(refused.err.removeprefix("error: ").strip())


def test_a_models_control_characters_do_not_reach_the_terminal():
    assert for_terminal("a\x1b[2J\tb\r\n😀") == "a\\x1b[2J\tb\n😀"


def test_chat_keeps_the_conversation_until_it_is_cleared(cli, reciter, monkeypatch):
    prompts = []
    make_request = _generation.Request.__init__

    def record(self, source, prompt, *others, **named):
        prompts.append(bytes(prompt).decode())
        make_request(self, source, prompt, *others, **named)

    monkeypatch.setattr(_generation.Request, "__init__", record)
    monkeypatch.setattr("sys.stdin", io.StringIO("one\r\n\ntwo\n/clear\nthree\n/exit\nfour\n"))
    outcome = cli("chat", reciter, "--system", "s", "--device", "cpu")
    assert (outcome.status, outcome.out) == (0, f"{SCRIPT}\n" * 3)
    start, end = f"{BOS:c}[system]s{EOS:c}", f"{EOS:c}"
    assert prompts == [
        f"{start}[user]one{end}>",
        f"{start}[user]one{end}[assistant]{SCRIPT}{end}[user]two{end}>",
        f"{start}[user]three{end}>",
    ]


def test_verify_passes_a_right_engine(cli, tiny, device):
    result = cli("verify", tiny, "--device", device, "--json").json()
    assert (result["ok"], result["first_mismatch"]) == (True, None)
    assert 0 < result["error"] <= result["allowed_error"] < 0.1


def test_verify_holds_float32_to_a_fixed_bound_on_gpt2_without_a_tokenizer(cli, tmp_path):
    result = cli("verify", make_checkpoint(tmp_path, "gpt2", "float32"), "--device", "cpu", "--json").json()
    assert (result["ok"], result["allowed_error"], result["dtype"]) == (True, 2e-4, "float32")


@pytest.mark.parametrize(
    ("tensor", "first"),
    [("layers.0.mlp.up_proj", "layers.0"), ("layers.1.self_attn.k_proj", "layers.1"), ("norm", "logits")],
)
def test_verify_names_the_first_layer_that_differs(cli, tiny, tmp_path, monkeypatch, tensor, first):
    altered = shutil.copytree(tiny, tmp_path / "altered")
    with edit_tensors(altered) as tensors:
        tensors[f"model.{tensor}.weight"] *= 1.5
    oracle = _verify._oracle
    monkeypatch.setattr(_verify, "_oracle", lambda _folder, *others: oracle(altered, *others))
    outcome = cli("verify", tiny, "--device", "cpu", "--json")
    result = json.loads(outcome.out)
    assert (outcome.status, result["ok"], result["first_mismatch"]) == (1, False, first)
    assert f"{first} is the first to differ" in outcome.err


def test_bench_counts_each_needed_byte_once_from_config_json_alone(cli, tiny, device, tmp_path):
    shutil.copy(tiny / "config.json", tmp_path)
    command = [
        "bench",
        tmp_path,
        "--random-weights",
        "--prompt-tokens",
        10,
        "--new-tokens",
        22,
        "--device",
        device,
    ]
    result = cli(*command, "--json").json()
    layer = 2 * 64 * 64 + 2 * 64 * 32 + 3 * 64 * 160 + 2 * 64
    weights = 2 * layer + 64 + 256 * 64 + 64  # the layers, a norm, the head and one row of the embedding
    cache = 2 * 2 * 32 * 21  # positions 0 to 20, the mean of 10 to 30
    assert result["bytes_per_step"] == pytest.approx(2 * (weights + cache), abs=256)
    assert (result["launches"], result["device"]) == (1, device)
    assert min(result["us_per_step"], result["plain_read_us"], result["prefill_ms"]) > 0
    assert "plain read" in cli(*command).out


def test_trace_has_every_task_once_and_no_overlap_on_a_worker(cli, tiny, device, tmp_path):
    path = tmp_path / "trace.json"
    workers = cli("trace", tiny, "-o", path, "--device", device, "--json").json()["workers"]
    events = json.loads(path.read_text())["traceEvents"]
    assert len({event["tid"] for event in events if event["name"] == "thread_name"}) == workers
    slices = [event for event in events if event["ph"] == "X"]
    tasks = sorted(event["args"]["task"] for event in slices if event["cat"] == "run")
    assert tasks == list(range(len(tasks)))
    assert len({event["args"]["stage"] for event in slices}) >= 2 * 5
    assert {event["cat"] for event in slices} == {"run", "wait"}
    assert all(event["dur"] >= 0 and event["ts"] >= 0 for event in slices)
    for before, after in itertools.pairwise(slices):
        assert before["tid"] != after["tid"] or before["ts"] + before["dur"] <= after["ts"] + 1e-4


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("frobnicate", "frobnicate"),
        ("run", "MODEL"),
        ("run MODEL", "--prompt or --token-ids"),
        ("run MODEL --prompt a --token-ids 1", "--prompt or --token-ids"),
        ("run MODEL --prompt a --colour", "--colour"),
        ("run MODEL --prompt a --max-tokens many", "--max-tokens"),
        ("run MODEL --prompt a --top-p 0", "top_p"),
        ("run MODEL --token-ids 1,,2", "--token-ids"),
        ("run MODEL --token-ids 1.5", "'1.5'"),
        ("run MODEL --token-ids 1,256", "token id 256"),
        ("run MODEL --token-ids 1,2,3 --max-model-len 3", "no room"),
        ("run MODEL --prompt a --no-draft-adapts", "there is no draft"),
        ("run MODEL --prompt a --draft ngram --draft-nodes 33", "nodes is 33"),
        ("run MODEL --prompt a --draft MODEL/absent", "absent"),
        ("run MODEL/absent --prompt a", "absent"),
        ("chat MODEL --quantization int3", "one of auto, none, lossless, fp8, int4"),
        ("verify MODEL --token-ids 999", "token id 999"),
        ("verify MODEL --random-weights", "--random-weights"),
        ("bench MODEL --batch 65", "batch is 65"),
        ("bench MODEL --batch 3 --max-num-seqs 2", "must be 1 to 2"),
        ("bench MODEL --top-p 0", "top_p is 0"),
        ("bench MODEL --kv-cache-tokens 16", "kv_cache_tokens is 16"),
        ("bench MODEL --new-tokens 300", "do not fit"),
        ("trace MODEL", "--output"),
        ("trace MODEL -o MODEL/absent/trace.json", "cannot write"),
        ("trace MODEL -o MODEL", "cannot write"),
        ("explain MODEL --target sm_1", "sm_1"),
        ("explain MODEL --target sm_90 --device cpu", "disagree"),
        ("explain MODEL --dtype float32", "float32"),
        ("explain MODEL --show all", "graph, stages, plan"),
        ("explain MODEL --target cpu --source kernel.cu", "GPU target"),
    ],
)
def test_bad_input_exits_2_with_one_line_before_anything_is_loaded(cli, tiny, arguments, words):
    cli(*(word.replace("MODEL", str(tiny)) for word in arguments.split())).assert_refused(words)


@pytest.mark.parametrize(("stream", "status"), [("stdin", 2), ("stdout", 1)])
def test_a_closed_stream_gives_one_line(cli, reciter, monkeypatch, stream, status):
    with monkeypatch.context() as patch:
        patch.setattr(f"sys.{stream}", None)
        outcome = cli("chat", reciter, "--device", "cpu")
    assert (outcome.status, outcome.err.count("\n")) == (status, 1)
    assert "is closed" in outcome.err


def test_a_full_disk_exits_1_with_one_line(tiny):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        outcome = finish(start_python("-m", "onekernel", "explain", tiny, "--target", "cpu", stdout=full))
    assert (outcome.status, outcome.err.count("\n")) == (1, 1)
    assert "No space left" in outcome.err


@pytest.mark.parametrize("command", ["run", "chat", "verify", "bench", "explain", "trace"])
def test_every_command_has_the_engine_options(cli, command):
    outcome = cli(command, "--help")
    assert outcome.status == 0
    assert all(option in outcome.out for option in ["device", "dtype", "draft", "frontend"])


def test_the_version_is_printed(cli):
    assert cli("--version").out == f"onekernel {onekernel.__version__}\n"


def test_explain_imports_nothing_heavy(tiny):
    script = "import sys; from onekernel.cli import main; main(); print(*sys.modules, file=sys.stderr)"
    modules = set(finish(start_python("-c", script, "explain", tiny, "--target", "cpu")).err.split())
    assert "typer" in modules
    assert not modules & {"numpy", "torch", "tokenizers", "jinja2", "huggingface_hub", "rich"}
