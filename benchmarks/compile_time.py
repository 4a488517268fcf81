"""Times planning, verifying and compiling a model's kernels for an H100. It needs no GPU."""

import argparse
import os
from collections.abc import Iterator

import decode
from rows import Row, report, run_afresh


def measure(presets: list[str]) -> Iterator[tuple[str, Row]]:
    for name in presets:
        for kind in ["auto", "none"]:
            first, again = run_afresh("explain", name, "--target", "sm_90", "--quantization", kind, times=2)
            row = {
                "device": f"{len(os.sched_getaffinity(0))} cores",
                "Stages": first["stages"],
                "Tasks": first["tasks"],
                "Compiling, s": first["compile_seconds"],
                "From the cache, s": again["compile_seconds"],
            }
            yield f"{name}, {kind}", row


def main() -> None:
    arguments = decode.parse_with_presets(argparse.ArgumentParser(description=__doc__), ["Qwen3-8B"])
    report(measure(arguments.presets), arguments.output)


if __name__ == "__main__":
    main()
