"""`explain` and the compile cache, which need NVRTC but no GPU."""

import shutil

import pytest

from support.interfaces import finish, start_python


@pytest.fixture
def config_only(tiny, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    shutil.copy(tiny / "config.json", folder)
    return folder


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ONEKERNEL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_explain_compiles_for_sm_90_from_config_json_alone(cli, config_only, tmp_path):
    result = cli("explain", config_only, "--json", "--source", tmp_path / "kernel.cu").json()
    assert (result["target"], result["workers"], result["spill_bytes"]) == ("sm_90", 132, 0)
    assert 0 < result["stages"] <= result["tasks"]
    assert 0 < result["events"] <= result["dependencies"]
    assert min(result["registers"], result["compile_seconds"]) > 0
    assert (tmp_path / "kernel.cu").read_text().count("__global__") == 1


def test_a_plan_for_the_cpu_has_no_kernel(cli, config_only):
    result = cli("explain", config_only, "--device", "cpu", "--threads", 3, "--json").json()
    assert (result["target"], result["workers"], result["registers"]) == ("cpu", 3, None)


@pytest.mark.parametrize(("what", "words"), [("graph", "matmul"), ("stages", "stage"), ("plan", "worker")])
def test_explain_shows_each_form_of_the_model(cli, config_only, what, words):
    assert words in cli("explain", config_only, "--target", "cpu", "--show", what).out


@pytest.mark.slow
def test_two_processes_leave_one_entry_a_kernel_and_a_damaged_one_is_rebuilt(cli, config_only, empty_cache):
    processes = [start_python("-m", "onekernel", "explain", config_only, "--json") for _ in range(2)]
    outcomes = [finish(process) for process in processes]
    assert outcomes[0].json()["registers"] == outcomes[1].json()["registers"]
    entries = [path for path in empty_cache.rglob("*") if path.is_file()]
    assert len(entries) == 2  # the step kernel and the wide one
    assert cli("explain", config_only, "--json").json()["from_cache"]

    for entry in entries:
        damaged = bytearray(entry.read_bytes())
        damaged[-100] ^= 1
        entry.write_bytes(damaged)
        rebuilt = cli("explain", config_only, "--json")
        assert not rebuilt.json()["from_cache"]
        assert rebuilt.err.count("damaged") == 1
        assert cli("explain", config_only, "--json").json()["from_cache"]


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_is_done_without(cli, config_only, empty_cache):
    empty_cache.touch()
    outcome = cli("explain", config_only, "--json")
    assert outcome.json()["registers"] > 0
    assert "ONEKERNEL_CACHE_DIR" in outcome.err


@pytest.mark.parametrize(
    ("variable", "inside"), [("XDG_CACHE_HOME", "onekernel"), ("HOME", ".cache/onekernel")]
)
def test_the_cache_follows_xdg_by_default(
    cli, config_only, cache_dir, tmp_path, monkeypatch, variable, inside
):
    cli("explain", config_only)
    shutil.copytree(cache_dir, tmp_path / inside, ignore=shutil.ignore_patterns("*.kernel.*"))
    monkeypatch.delenv("ONEKERNEL_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv(variable, str(tmp_path))
    assert cli("explain", config_only, "--json").json()["from_cache"]
