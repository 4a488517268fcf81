"""Runs every benchmark of docs/benchmarks.md that needs only onekernel's own tools, one after the other.

Each leaves NAME.md, NAME.json and NAME.log in the folder. One that fails does not stop the others, but the
exit status is then 1.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple


class Run(NamedTuple):
    command: str
    target: str | None = None  # another architecture, whose code runs by proxy
    without_baseline: str = ""  # the options that leave out PyTorch


RUNS = {
    "decode": Run("decode.py", without_baseline="--no-baseline"),
    "captured": Run("decode.py Llama-3.2-1B Qwen3-8B --frontend torch --no-baseline"),
    "experts": Run("engine.py --preset Qwen3-30B-A3B greedy batch-8-sampled prefill --no-baseline"),
    "engine": Run("engine.py", without_baseline="--no-baseline"),
    "stages": Run("stages.py"),
    "serve": Run("serve.py"),
    "serve-default": Run("serve.py --serve-options=--quantization=auto"),
    "acceptance": Run("speculation.py acceptance"),
    "rounds": Run("speculation.py rounds"),
    "formats": Run("quantization.py speed"),
    "lossless": Run("engine.py --quantization lossless --no-baseline"),
    "quality": Run("quantization.py quality"),
    "tuning": Run("tuning.py"),
    "ranks": Run("ranks.py"),
    "sm_80": Run("decode.py Qwen3-8B --no-baseline", "sm_80:132"),
    "sm_89": Run("decode.py Qwen3-8B --no-baseline", "sm_89:128"),
    "memory": Run("memory.py"),
    "cpu": Run("decode.py SmolLM2-135M --device cpu"),
    "compile-time": Run("compile_time.py"),
    "compiled": Run("compiled.py", without_baseline="--skip inductor --skip eager"),
    "compiled-cpu": Run(
        "compiled.py MLP MiniLM-L6 Whisper-tiny T5-small ViT-base ResNet-18 training "
        "--device cpu --skip inductor",
        without_baseline="--skip eager",
    ),
}


def succeeds(run: Run, stem: Path, *, baseline: bool) -> bool:
    script, *words = run.command.split() + ([] if baseline else run.without_baseline.split())
    with stem.with_suffix(".md").open("w") as table, stem.with_suffix(".log").open("w") as log:
        done = subprocess.run(
            [sys.executable, Path(__file__).with_name(script), *words, "--output", stem.with_suffix(".json")],
            stdout=table,
            stderr=log,
            env={**os.environ, **({"ONEKERNEL_TARGET": run.target} if run.target else {})},
        )
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the results, which replace any of the same name")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(RUNS)}")
    parser.add_argument("--no-baseline", action="store_true", help="leave out PyTorch, which takes longest")
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in RUNS:
            parser.error(f"there is no benchmark {name!r} (there are: {', '.join(RUNS)})")
    arguments.folder.mkdir(parents=True, exist_ok=True)

    status = 0
    for name in arguments.names or RUNS:
        start = time.perf_counter()
        stem = arguments.folder / name
        if succeeds(RUNS[name], stem, baseline=not arguments.no_baseline):
            print(f"{name}: {stem}.md, after {time.perf_counter() - start:.0f} s", flush=True)
        else:
            print(f"{name}: failed, see {stem}.log", flush=True)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
