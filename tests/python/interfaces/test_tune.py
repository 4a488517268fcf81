"""`onekernel tune`, and what uses its result. Who wins depends on the clock, so tests write the entries."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest

from onekernel import LLM
from onekernel._core.plans import Planned
from onekernel._options import Options
from onekernel._source import Source
from presets import PRESETS
from support.interfaces import finish, start_python
from support.page import Page

CPU = ["--device", "cpu", "--threads", 2]
CHOICES = "balances_workers=0 tasks.3=1 tasks.5=1"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ONEKERNEL_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def entry(cli, tiny):
    path = Path(cli("tune", tiny, *CPU, "--budget", 1e-6, "--json").json()["entry"])
    path.write_text(json.dumps({"version": 1, "device": "this one", "choices": CHOICES}))
    return path


def test_no_candidate_fails_and_a_winner_is_stored(cli, tiny, device):
    budget = 0.5 if device == "cpu" else 60
    found = cli("tune", tiny, "--device", device, "--threads", 2, "--budget", budget, "--json").json()
    assert found["device"] == device
    assert found["attempts"]
    assert [attempt for attempt in found["attempts"] if attempt["fault"]] == []
    kept = {attempt["change"] for attempt in found["attempts"] if attempt["verdict"] == "kept"}
    assert set(found["choices"].split()) <= kept
    assert Path(found["entry"]).exists() == bool(found["choices"])
    assert (found["tuned_us"] < found["default_us"] * (1 - found["noise"])) == bool(found["choices"])


def test_a_budget_that_runs_out_says_so(cli, tiny):
    outcome = cli("tune", tiny, *CPU, "--budget", 1e-6)
    assert "none is stored" in outcome.out
    assert ("larger --budget" in outcome.err) == ("untried" in outcome.out)


def test_a_search_that_ignores_the_entry_and_has_no_winner_keeps_it(cli, tiny, entry):
    before = entry.read_text()
    assert cli("tune", tiny, *CPU, "--budget", 1e-6, "--no-tuned", "--json").json()["choices"] == ""
    assert entry.read_text() == before


@pytest.mark.usefixtures("entry")
def test_an_engine_uses_it_with_a_notice_and_has_the_same_bits(tiny, caplog):
    usual = LLM(tiny, device="cpu", threads=2, tuned=False).logits(range(20))
    assert "tuning" not in caplog.text
    np.testing.assert_array_equal(LLM(tiny, device="cpu", threads=2).logits(range(20)), usual)
    assert f"using the tuning for this one: {CHOICES}" in caplog.text


def test_explain_shows_it_and_a_trace_fits_its_page_even_once_it_is_forgotten(cli, tiny, entry, tmp_path):
    def tasks(*options):
        return cli("explain", tiny, *CPU, "--json", *options).json()["tasks"]

    tuned, usual = tasks(), tasks("--no-tuned")
    assert tuned < usual
    trace, page = tmp_path / "trace.json", tmp_path / "page.html"
    assert cli("trace", tiny, *CPU, "-o", trace, "--html", page).status == 0
    assert len(Page(page).data["tasks"]) == tuned

    assert cli("tune", tiny, *CPU, "--forget", "--json").json() == {"removed": str(entry)}
    assert "no tuning is stored" in cli("tune", tiny, *CPU, "--forget").out
    assert (tasks(), tasks("--trace", trace, "--html", page)) == (usual, tuned)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--budget", 0], "the budget is 0 seconds"),
        (["--budget", "nan"], "the budget is nan seconds"),
        (["--draft", "ngram"], "leave out the draft"),
        (["--max-model-len", 63], "needs a context of 64 tokens"),
    ],
)
def test_bad_input_is_refused_before_the_model_is_loaded(cli, tiny, options, words):
    cli("tune", tiny, *CPU, *options).assert_refused(words)


def test_so_is_a_cache_that_cannot_be_written(cli, tiny, tmp_path):
    (tmp_path / "cache").touch()
    cli("tune", tiny, *CPU).assert_refused("set ONEKERNEL_CACHE_DIR")


def test_ctrl_c_ends_the_search_and_changes_nothing(tiny, entry):
    before = entry.read_text()
    # The signal comes from the log record that the search begins with.
    script = f"""
import logging, signal, sys
from onekernel.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(record):
    return "searching" not in record.msg or signal.raise_signal({signal.SIGINT.value})
logging.getLogger("onekernel").addFilter(interrupt)
sys.exit(main())
"""
    outcome = finish(start_python("-c", script, "tune", tiny, *CPU))
    assert (outcome.status, outcome.out) == (130, "")
    assert "Traceback" not in outcome.err
    assert (list(entry.parent.iterdir()), entry.read_text()) == ([entry], before)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["sm_90", "sm_86"])
@pytest.mark.parametrize(
    "choices",
    [
        "ring_slots=2",
        "scout_slots=12",
        "poll_limit_bytes=0",
        "poll_limit_bytes=1048576",
        "members.4=4",
        "tasks.3=64 tasks.5=43 tasks.6=132 tasks.7=64 tasks.8=66",
    ],
)
def test_each_kind_of_candidate_with_a_kernel_of_its_own_compiles(target, choices, tmp_path):
    # With a KV cache that is sized, the batch kernel is compiled too.
    sized = Options(random_weights=True, max_model_len=4096, kv_cache_tokens=4096)
    source = Source(PRESETS["Qwen3-0.6B"].write(tmp_path), sized)
    options = source.core_options()
    assert Planned(source.checkpoint, target, options, choices=choices).explain(options).registers > 0
