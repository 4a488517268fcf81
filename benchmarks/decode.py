"""Times decoding beside a plain read of the same bytes and a PyTorch baseline, and prints a Markdown table.

Each measurement is a process of its own, so one that fails costs only its own cells. The exit status is
then 1.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from presets import ALL_PRESETS, PRESETS

PROMPT_TOKENS = 32
NEW_TOKENS = 128
FORMAT_VERSION = 1

# What a measurement printed, or {"error": why it printed nothing}.
Result = dict[str, Any]
# For each preset, the results of "onekernel" and of "baseline".
Results = dict[str, dict[str, Result]]


def measure(python_arguments: list[str], timeout: float) -> Result:
    lengths = ["--prompt-tokens", str(PROMPT_TOKENS), "--new-tokens", str(NEW_TOKENS)]
    try:
        done = subprocess.run(
            [sys.executable, *python_arguments, *lengths],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        return {"error": f"no result after {timeout:g} s"}
    if done.returncode != 0:
        sys.stderr.write(done.stderr)
        return {"error": (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1]}
    try:
        return dict(json.loads(done.stdout))
    except ValueError:
        return {"error": f"printed {done.stdout[:80]!r}, which is not JSON"}


def cells(ours: Result, baseline: Result | None) -> list[str]:
    time = ours.get("us_per_step")
    row = ["", "failed", "", ""]
    if time is not None:
        read = ours["plain_read_us"]
        row = [f"{ours['bytes_per_step'] / 1e9:.3f}", f"{time:.0f}", f"{read:.0f}", f"{read / time:.1%}"]
    if baseline is None:
        return row
    theirs = baseline.get("us_per_step")
    if theirs is None:
        return [*row, "failed", ""]
    return [*row, f"{theirs:.0f}", "" if time is None else f"{theirs / time:.2f}x"]


def report(results: Results, baseline_title: str | None) -> str:
    ours = [row["onekernel"] for row in results.values()]
    devices = sorted({result["device_name"] for result in ours if "error" not in result})
    titles = ["Model", "GB a token", "onekernel", "Plain read", "Share of the plain read"]
    if baseline_title is not None:
        titles += [baseline_title, "Speed-up"]
    table = [titles, ["---"] + ["---:"] * (len(titles) - 1)]
    for name, row in results.items():
        filled = [name, *cells(row["onekernel"], row.get("baseline"))]
        table.append(filled + [""] * (len(titles) - len(filled)))
    lines = [
        f"{', '.join(devices) or 'No device'}: bf16, batch 1, random weights, "
        f"{PROMPT_TOKENS} + {NEW_TOKENS} tokens. Times are in µs a token.",
        "",
        *(f"| {' | '.join(row)} |" for row in table),
    ]
    return "\n".join(lines)


def parse_with_output(
    parser: argparse.ArgumentParser, *commands: argparse.ArgumentParser
) -> argparse.Namespace:
    """Adds --output, to the commands if there are any, and checks it before anything is measured."""
    for each in commands or [parser]:
        each.add_argument(
            "--output", type=Path, metavar="FILE", help="keep the results as JSON, as they come"
        )
    arguments = parser.parse_args()
    if arguments.output is not None and (arguments.output.is_dir() or not arguments.output.parent.is_dir()):
        parser.error(f"--output {arguments.output} must name a file in a folder that exists")
    return arguments


def parse_with_presets(parser: argparse.ArgumentParser, usual: list[str]) -> argparse.Namespace:
    parser.add_argument("presets", nargs="*", metavar="PRESET", help=f"by default: {', '.join(usual)}")
    arguments = parse_with_output(parser)
    for name in arguments.presets:
        if name not in ALL_PRESETS:
            parser.error(f"there is no preset {name!r} (there are: {', '.join(ALL_PRESETS)})")
    arguments.presets = arguments.presets or usual
    return arguments


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="the CPU has no baseline")
    parser.add_argument(
        "--frontend", choices=["auto", "builtin", "torch"], default="auto", help="torch captures every model"
    )
    parser.add_argument("--no-baseline", action="store_true", help="leave out PyTorch")
    parser.add_argument("--untuned", action="store_true", help="leave the baseline's matmuls to cuBLAS")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for one measurement")
    return parse_with_presets(parser, list(ALL_PRESETS))


def main() -> int:
    arguments = parse_arguments()
    results: Results = {name: {} for name in arguments.presets}

    def record(name: str, system: str, python_arguments: list[str]) -> None:
        result = results[name][system] = measure(python_arguments, arguments.timeout)
        print(f"{name}, {system}: {json.dumps(result)}", file=sys.stderr, flush=True)
        if arguments.output is not None:
            document = {
                "version": FORMAT_VERSION,
                "prompt_tokens": PROMPT_TOKENS,
                "new_tokens": NEW_TOKENS,
                "frontend": arguments.frontend,
                "models": results,
            }
            arguments.output.write_text(json.dumps(document, indent=2) + "\n")

    with tempfile.TemporaryDirectory() as scratch:
        for name in results:
            folder = ALL_PRESETS[name].write(Path(scratch) / name)
            options = [
                "--random-weights",
                "--no-tuned",
                "--quantization=none",
                "--json",
                "--device",
                arguments.device,
                "--frontend",
                arguments.frontend,
            ]
            record(name, "onekernel", ["-m", "onekernel", "bench", str(folder), *options])

    # These take far longer, so they come last: a run that is cut short has the other figures by then.
    title = None
    if arguments.device == "cuda" and not arguments.no_baseline:
        title = f"Inductor + CUDA graph, {'cuBLAS' if arguments.untuned else 'tuned Triton'}"
        script = str(Path(__file__).with_name("torch_baseline.py"))
        for name in filter(PRESETS.__contains__, results):
            record(name, "baseline", [script, name, *(["--untuned"] if arguments.untuned else [])])

    print(report(results, title))
    return int(any("error" in result for row in results.values() for result in row.values()))


if __name__ == "__main__":
    sys.exit(main())
