"""Measures the memory that an engine takes on the GPU and on the host, each model in a process of its own."""

import argparse
import concurrent.futures
import ctypes
import multiprocessing
import resource
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import decode
from onekernel import LLM, SamplingParams, _core
from onekernel._options import Options
from onekernel._source import Source
from presets import ALL_PRESETS
from rows import Row, report

POSITIONS = 4096


def call_driver(name: str, *arguments: object) -> None:
    if status := getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments):
        raise OSError(f"{name} failed with status {status}")


def open_gpu() -> None:
    """The engine then shares this context, whose own memory is left out."""
    context = ctypes.c_void_p()
    call_driver("cuInit", 0)
    call_driver("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call_driver("cuCtxPushCurrent_v2", context)


def free_bytes() -> int:
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    call_driver("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    return free.value


def measure_one(folder: Path, quantization: str) -> Row:
    open_gpu()
    before = free_bytes()
    options: dict[str, Any] = {
        "device": "cuda",
        "random_weights": True,
        "tuned": False,
        "quantization": quantization,
        "max_model_len": POSITIONS,
    }
    llm = LLM(folder, **options)
    llm.generate([list(range(decode.PROMPT_TOKENS))], SamplingParams(max_tokens=decode.NEW_TOKENS))
    taken = before - free_bytes()
    peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    source = Source(folder, Options(**options))
    planned = _core.explain(source.checkpoint, "sm_90", source.core_options()).memory_bytes
    return {
        "device": llm._engine.info.device_name,
        "GPU, GB": taken / 1e9,
        "Weights and KV cache, GB": planned / 1e9,
        "The rest, GB": (taken - planned) / 1e9,
        "Host peak, MiB": peak_kib >> 10,
    }


def measure(presets: list[str]) -> Iterator[tuple[str, Row]]:
    for name in presets:
        for kind in ["none", "lossless"]:
            with (
                tempfile.TemporaryDirectory() as scratch,
                concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
            ):
                row = process.submit(measure_one, ALL_PRESETS[name].write(Path(scratch)), kind).result()
            yield f"{name}, {kind}", row


def main() -> None:
    arguments = decode.parse_with_presets(
        argparse.ArgumentParser(description=__doc__), ["Llama-3.2-1B", "Qwen3-8B"]
    )
    try:
        report(measure(arguments.presets), arguments.output)
    except OSError as error:
        sys.exit(f"the GPU's memory cannot be measured: {error}")


if __name__ == "__main__":
    main()
