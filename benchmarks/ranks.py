"""Times virtual ranks on one GPU, and projects large models onto several from one rank's traced stages."""

import argparse
import dataclasses
import json
import os

import decode
from onekernel import _core
from presets import LARGE_PRESETS, PRESETS, Preset
from stages import Stages, start, traced_stages

FORMAT_VERSION = 1
LINK_DELAY_NS = 2000
# Of a projected model, so many are run.
TRACED_LAYERS = 8


def time_ranks(preset: Preset, device: str) -> dict[str, Stages]:
    rows = {}
    for name, ranks, delay_ns in [
        ("1 rank", 1, 0),
        ("2 ranks", 2, 0),
        ("2 ranks, slow link", 2, LINK_DELAY_NS),
    ]:
        engine = start(preset, device, ranks, delay_ns)
        workload = _core.Workload()
        workload.prompt_tokens, workload.new_tokens = decode.PROMPT_TOKENS, decode.NEW_TOKENS
        rows[name] = {"step": engine.bench(workload).us_per_step} | traced_stages(engine)[0]
        del engine  # before the next takes its memory
    return rows


def project(preset: Preset, ranks: int, device: str, sums_us: float) -> float:
    """One rank's shapes run alone, and each layer then pays for its two sums in full."""
    own = dataclasses.replace(
        preset,
        layers=TRACED_LAYERS,
        heads=preset.heads // ranks,
        kv_heads=max(preset.kv_heads // ranks, 1),
        inner=preset.inner // ranks,
        vocabulary=preset.vocabulary // ranks,
    )
    stages, step = traced_stages(start(own, device))
    return step + (preset.layers - TRACED_LAYERS) * sum(stages.values()) + preset.layers * sums_us


def table(rows: dict[str, Stages], digits: int) -> str:
    longest = max(rows.values(), key=len)
    columns = list(longest)
    lines = [f"| µs | {' | '.join(columns)} |", "|---|" + "---:|" * len(columns)]
    for name, row in rows.items():
        lines.append(
            f"| {name} | {' | '.join(f'{row[c]:.{digits}f}' if c in row else '' for c in columns)} |"
        )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", choices=PRESETS, default="Qwen3-8B")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--no-projection", action="store_true", help="time only the virtual ranks")
    arguments = decode.parse_with_output(parser)
    os.environ["ONEKERNEL_VIRTUAL_RANKS"] = "1"

    measured = time_ranks(PRESETS[arguments.preset], arguments.device)
    print(f"Measured: {arguments.preset}, bf16, random weights.\n\n{table(measured, 1)}\n", flush=True)
    sums_us = sum(us for name, us in measured["2 ranks, slow link"].items() if name.endswith(".collect"))
    projected = {
        name: {f"{ranks} GPUs": project(preset, ranks, arguments.device, sums_us) for ranks in (2, 4, 8)}
        for name, preset in ({} if arguments.no_projection else LARGE_PRESETS).items()
    }
    if projected:
        print(f"Projected, and not measured:\n\n{table(projected, 0)}")
    if arguments.output is not None:
        document = {"version": FORMAT_VERSION, "measured": measured, "projected": projected}
        arguments.output.write_text(json.dumps(document, indent=2) + "\n")


if __name__ == "__main__":
    main()
