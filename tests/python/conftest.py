"""Fixtures that every test file shares: devices, the compile cache and real models."""

import ctypes
import functools
import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REAL_MODEL_OVERRIDE = "ONEKERNEL_TEST_MODEL"


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail the GPU tests if there is no GPU")


@functools.cache
def why_no_gpu():
    """Asks the driver itself, so that a fault in onekernel cannot make its own tests skip."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "there is no NVIDIA driver"
    count = ctypes.c_int()
    if status := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return f"the NVIDIA driver reports error {status}"
    return None if count.value else "the NVIDIA driver finds no GPU"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_no_gpu()):
        if item.config.getoption("--require-gpu"):
            pytest.fail(f"--require-gpu was given, but {reason}", pytrace=False)
        pytest.skip(reason)


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def on_ranks(monkeypatch):
    """Gives the option for so many ranks, which share a GPU if they must."""
    import torch

    def options(size):
        monkeypatch.setenv("ONEKERNEL_VIRTUAL_RANKS", "1" if torch.cuda.device_count() < size else "0")
        return {"tensor_parallel_size": size}

    return options


@pytest.fixture(scope="session", autouse=True)
def cache_dir(tmp_path_factory):
    """One compile cache for the run, xdist's workers included, which leaves the user's own alone."""
    root = tmp_path_factory.getbasetemp()
    folder = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "compile-cache"
    folder.mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONEKERNEL_CACHE_DIR", str(folder))
        yield folder


def download(repo_id):
    from onekernel._hub import find_model

    return find_model(repo_id, check_config=lambda _: None)


def skip_if_overridden(what):
    if os.environ.get(REAL_MODEL_OVERRIDE):
        pytest.skip(f"needs {what}, and {REAL_MODEL_OVERRIDE} stands in for downloads")


@pytest.fixture(scope="session")
def real_model():
    """A folder of trained weights. Under the override it may be a cut, with no tokenizer."""
    override = os.environ.get(REAL_MODEL_OVERRIDE)
    return Path(override).resolve() if override else download(REAL_MODEL)


@pytest.fixture(scope="session")
def whole_real_model():
    """All of SmolLM2-135M-Instruct, with its tokenizer and chat template."""
    skip_if_overridden(f"the whole of {REAL_MODEL}")
    return download(REAL_MODEL)


@pytest.fixture(scope="session")
def real_gpt2():
    skip_if_overridden("GPT-2")
    return download("openai-community/gpt2")
