"""The command that describes this installation, for bug reports. Nothing that is missing stops it."""

import contextlib
import importlib.metadata
import os
import platform
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from onekernel import _core
from onekernel._core import machine
from onekernel._errors import Error, one_line
from onekernel._nvrtc import preload_nvrtc
from onekernel._progress import size
from onekernel.cli._arguments import AsJson
from onekernel.cli._output import print_json, print_table

Facts = dict[str, Any]

_PACKAGES = [
    "aiohttp",
    "cuda-pathfinder",
    "huggingface-hub",
    "jinja2",
    "llguidance",
    "numpy",
    "nvidia-cuda-nvrtc",
    "prometheus-client",
    "ray",
    "rich",
    "tokenizers",
    "torch",
    "transformers",
    "typer",
]
# By name, and never by prefix: ONEKERNEL_API_KEY and HF_TOKEN are secrets.
_VARIABLES = [
    "CUDA_VISIBLE_DEVICES",
    "HF_HUB_OFFLINE",
    "ONEKERNEL_CACHE_DIR",
    "ONEKERNEL_TARGET",
    "ONEKERNEL_VIRTUAL_RANKS",
]


def doctor(as_json: AsJson = False) -> None:
    """Print the versions, devices and cache that a bug report needs."""
    report = {
        "onekernel": _core.__version__,
        "compiler": machine.COMPILER.strip(),
        "python": f"{platform.python_implementation()} {platform.python_version()}",
        "system": platform.platform(),
        "cpu": _ask(_cpu),
        "driver": _ask(_driver),
        "gpus": _ask(_gpus),
        "nvrtc": _ask(_nvrtc),
        "cache": _ask(_cache),
        "packages": {name: _version_of(name) for name in _PACKAGES},
        "environment": {name: _private(os.environ[name]) for name in _VARIABLES if name in os.environ},
    }
    if as_json:
        print_json(report)
    else:
        print_table(_rows(report))


def _ask(probe: Callable[[], Facts]) -> Facts:
    try:
        return probe() | {"error": None}
    except (Error, OSError, UnicodeError) as error:
        return {"error": _private(error)}


def _private(text: object) -> str:
    """On one line, and without the user's name, which their home has."""
    line = one_line(text)
    home = one_line(os.environ.get("HOME", "")).rstrip("/")
    return re.sub(rf"(?<![\w/.-]){re.escape(home)}(?![\w.-])", "~", line) if home else line


def _cpu() -> Facts:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return {"name": machine.processor(), "threads": machine.threads(), "memory_bytes": memory}


def _driver() -> Facts:
    major, rest = divmod(machine.driver_version(), 1000)
    # Its library is named after its release, as libcuda.so.580.65.06 is.
    release = re.search(r"\.so\.([0-9]+\.[0-9.]+)$", _loaded("libcuda.so") or "")
    return {"cuda": f"{major}.{rest // 10}", "release": release and release[1]}


def _gpus() -> Facts:
    return {"devices": [_gpu(index) for index in range(machine.gpu_count())]}


def _gpu(index: int) -> Facts:
    """Its error says why onekernel cannot use it."""
    facts: Facts = {}

    def probe() -> Facts:
        gpu = machine.Gpu(index)
        facts.update(
            name=one_line(gpu.name),
            architecture=f"sm_{gpu.major}{gpu.minor}",
            sms=gpu.multiprocessors,
            shared_bytes=gpu.shared_bytes,
            memory_bytes=machine.gpu_bytes(index),
        )
        machine.check_gpu(index)
        return {}

    outcome = _ask(probe)
    return facts | outcome


def _nvrtc() -> Facts:
    preload_nvrtc()
    version = machine.nvrtc_version()
    path = _loaded("libnvrtc.so")
    return {"version": version, "path": path and _private(path)}


def _loaded(library: str) -> str | None:
    """The file that this process has it from, which may not be the one that its user expects."""
    with contextlib.suppress(OSError):
        for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines():
            path = line.split(maxsplit=5)[-1]
            if Path(path).name.startswith(library):
                return path
    return None


def _cache() -> Facts:
    folder = machine.cache_dir().absolute()
    sizes = [entry.stat().st_size for entry in folder.glob("*.kernel")]
    nearest = next(place for place in [folder, *folder.parents] if place.exists())
    is_writable = nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)
    return {"path": _private(folder), "writable": is_writable, "kernels": len(sizes), "bytes": sum(sizes)}


def _version_of(package: str) -> str | None:
    """Without importing it, which is slow and may be what fails."""
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _rows(report: Facts) -> dict[str, object]:
    def line(facts: Facts, describe: Callable[[Facts], str]) -> str:
        known = [describe(facts)] if len(facts) > 1 else []
        return "; ".join(known + ([facts["error"]] if facts["error"] else []))

    def gpu(f: Facts) -> str:
        return f"{f['name']}, {f['architecture']}, {f['sms']} SMs, {size(f['memory_bytes'])}"

    def cache(f: Facts) -> str:
        return f"{f['path']}, {f['kernels']} kernels, {size(f['bytes'])}" + ", not writable" * (
            not f["writable"]
        )

    gpus = {f"GPU {index}": line(facts, gpu) for index, facts in enumerate(report["gpus"].get("devices", []))}
    return {
        "onekernel": f"{report['onekernel']}, built with {report['compiler']}",
        "Python": report["python"],
        "system": report["system"],
        "CPU": line(
            report["cpu"], lambda f: f"{f['name']}, {f['threads']} threads, {size(f['memory_bytes'])}"
        ),
        "driver": line(report["driver"], lambda f: f"{f['release'] or 'one'} for CUDA {f['cuda']}"),
        **(gpus or {"GPU": report["gpus"]["error"] or "none"}),
        "NVRTC": line(report["nvrtc"], lambda f: f"{f['version']}, from {f['path'] or 'an unknown file'}"),
        "cache": line(report["cache"], cache),
        **{name: version or "not installed" for name, version in report["packages"].items()},
        **report["environment"],
    }
