"""What the scripts share that measure one row of a table at a time."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from presets import ALL_PRESETS

FORMAT_VERSION = 1

# "device", and a figure or a text for each column.
Row = dict[str, Any]


def run_afresh(command: str, preset: str, *options: str, times: int = 1) -> list[dict[str, Any]]:
    """The JSON of each run of a command of onekernel's. They share a cache of their own, empty at first."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = ALL_PRESETS[preset].write(Path(scratch, preset))
        words = [sys.executable, "-m", "onekernel", command, str(folder), "--json", *options]
        environment = {**os.environ, "ONEKERNEL_CACHE_DIR": str(Path(scratch, "cache"))}
        try:
            return [json.loads(subprocess.check_output(words, env=environment)) for _ in range(times)]
        except subprocess.CalledProcessError as error:
            sys.exit(error.returncode)  # it has said why


def table(rows: dict[str, Row]) -> str:
    def cell(value: object) -> str:
        return f"{value:.5g}" if isinstance(value, float) else str(value)

    titles = list(dict.fromkeys(title for row in rows.values() for title in row if title != "device"))
    device = next(iter(rows.values()))["device"]
    lines = [f"{device}:", "", f"| | {' | '.join(titles)} |", "|---|" + "---:|" * len(titles)]
    for name, row in rows.items():
        lines.append(f"| {name} | {' | '.join(cell(row.get(title, '')) for title in titles)} |")
    return "\n".join(lines)


def report(measured: Iterable[tuple[str, Row]], output: Path | None) -> None:
    """Logs and keeps each row as it comes, and then prints them all in Markdown."""
    rows: dict[str, Row] = {}
    for name, row in measured:
        rows[name] = row
        print(f"{name}: {json.dumps(row, ensure_ascii=False)}", file=sys.stderr, flush=True)
        if output is not None:
            output.write_text(json.dumps({"version": FORMAT_VERSION, "results": rows}, indent=2) + "\n")
    print(table(rows))
