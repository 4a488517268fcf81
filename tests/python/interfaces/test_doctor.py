"""`doctor`, on this machine and with stand-ins for the driver."""

import itertools
import json
import os
import platform
import re
import subprocess
import tomllib
from pathlib import Path

import pytest

import onekernel
from support.interfaces import finish, start_python

# A made-up driver with two GPUs, of which the second is too old. MADE_UP_STATUS makes it find none.
DRIVER = r"""
#include <stdio.h>
#include <stdlib.h>
int cuInit(unsigned flags) { return getenv("MADE_UP_STATUS") ? atoi(getenv("MADE_UP_STATUS")) : 0; }
int cuGetErrorString(int status, const char** text) { *text = "no made-up device"; return 0; }
int cuDriverGetVersion(int* version) { *version = 13010; return 0; }
int cuDeviceGetCount(int* count) { *count = 2; return 0; }
int cuDeviceGet(int* device, int index) { *device = index; return 0; }
int cuDeviceGetName(char* name, int size, int device) { snprintf(name, size, "Card %d", device); return 0; }
int cuDeviceTotalMem_v2(size_t* bytes, int device) { *bytes = 80000000000; return 0; }
int cuDeviceGetAttribute(int* value, int which, int device) {
  *value = which == 16 ? 114 : which == 75 ? 9 - 2 * device : which == 97 ? 232448 : which == 95;
  return 0;
}
"""


@pytest.fixture(scope="module")
def made_up_driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    calls = re.findall(r'find\("(cu\w+)"\)', (Path(__file__).parents[3] / "src/cuda/driver.cpp").read_text())
    others = "".join(f"int {name}(void) {{ abort(); }}\n" for name in calls if f" {name}(" not in DRIVER)
    library = folder / "libcuda.so.590.1.02"
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", library]
    subprocess.run(command, input=DRIVER + others, text=True, check=True)
    (folder / "libcuda.so.1").symlink_to(library)
    return {"LD_LIBRARY_PATH": str(folder)}


def doctor(*arguments, **variables):
    outcome = finish(start_python("-m", "onekernel", "doctor", *arguments, env=os.environ | variables))
    assert (outcome.status, outcome.err) == (0, "")
    return outcome.out


def test_it_reports_this_installation_and_counts_the_cache(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("ONEKERNEL_CACHE_DIR", str(tmp_path))
    (tmp_path / "0.kernel").write_bytes(b"12345")
    report = cli("doctor", "--json").json()
    assert report["onekernel"] == onekernel.__version__
    assert platform.python_version() in report["python"]
    assert report["packages"]["nvidia-cuda-nvrtc"].startswith(report["nvrtc"]["version"] + ".")
    assert "libnvrtc" in report["nvrtc"]["path"]
    assert 1 <= report["cpu"]["threads"] <= os.cpu_count()
    assert (report["cache"]["kernels"], report["cache"]["bytes"], report["cache"]["writable"]) == (1, 5, True)
    assert report["cpu"]["name"] in cli("doctor").out


def test_it_reports_every_dependency_and_extra(cli):
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    requirements = itertools.chain(project["dependencies"], *project["optional-dependencies"].values())
    names = {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
    assert set(cli("doctor", "--json").json()["packages"]) == names


def test_it_lists_each_gpu_and_says_which_cannot_be_used(made_up_driver):
    report = json.loads(doctor("--json", **made_up_driver))
    assert report["driver"] == {"cuda": "13.1", "release": "590.1.02", "error": None}
    good, old = report["gpus"]["devices"]
    assert (good["name"], good["architecture"], good["sms"], good["error"]) == ("Card 0", "sm_90", 114, None)
    assert "sm_70, which is not supported" in old["error"]
    assert re.search(r"GPU 1 +Card 1, sm_70, 114 SMs, 80.0 GB; .* not supported", doctor(**made_up_driver))


def test_a_driver_without_a_gpu_still_has_its_version(made_up_driver):
    text = doctor(**made_up_driver, MADE_UP_STATUS="100")
    assert "590.1.02 for CUDA 13.1" in text
    assert re.search(r"GPU +.*no made-up device", text)


def test_it_says_what_is_missing_and_goes_on(cli, monkeypatch):
    def no_nvrtc():
        raise onekernel.InputError("NVRTC 13 is not installed")

    for variable in ["HOME", "XDG_CACHE_HOME", "ONEKERNEL_CACHE_DIR"]:
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr("onekernel._core.machine.nvrtc_version", no_nvrtc)
    monkeypatch.setattr("onekernel.cli._doctor._PACKAGES", ["onekernel-absent-package"])
    outcome = cli("doctor")
    assert outcome.status == 0
    for row in ["NVRTC +NVRTC 13 is not installed", "cache +.*set HOME", "absent-package +not installed"]:
        assert re.search(row, outcome.out)


def test_a_cache_under_a_file_is_not_writable(cli, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ONEKERNEL_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert "not writable" in cli("doctor").out


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_it_prints_no_secret_and_no_home_and_keeps_text_on_its_line(cli, tmp_path, monkeypatch, form):
    home = tmp_path / "someone"
    for variable in ["HF_TOKEN", "ONEKERNEL_API_KEY", "VLLM_API_KEY", "HTTPS_PROXY"]:
        monkeypatch.setenv(variable, "made-up-secret")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("ONEKERNEL_CACHE_DIR", f"{home}/a\x1b[2J\n\udcffb")
    text = cli("doctor", *form).out
    assert text.count("~/a") == 2
    assert not any(word in text for word in ["made-up-secret", "someone", "\x1b", "\nb"])
    assert not home.exists()
