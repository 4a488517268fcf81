"""Traces a step of one token, and prints the mean µs from the end of one stage of a layer to the next's."""

import argparse
import collections
import json
import statistics
import tempfile
from pathlib import Path

import decode
from onekernel import _core
from onekernel._options import Options
from onekernel._source import Source
from presets import ALL_PRESETS, Preset
from rows import Row, report

# The mean µs from the end of one stage to the end of the next, by the last parts of its name.
Stages = dict[str, float]


def start(preset: Preset, device: str, ranks: int = 1, delay_ns: int = 0) -> _core.Engine:
    tuning = _core.Tuning()
    tuning.link_delay_ns = delay_ns
    options = Options(
        device=device,
        random_weights=True,
        tuned=False,
        quantization="none",
        max_model_len=1024,
        max_num_seqs=1,
        tensor_parallel_size=ranks,
    )
    with tempfile.TemporaryDirectory() as scratch:
        return Source(preset.write(Path(scratch)), options).start(tuning)


def traced_stages(engine: _core.Engine) -> tuple[Stages, float]:
    """Those of a layer, and the µs of the whole step."""
    events = json.loads(engine.trace(decode.PROMPT_TOKENS, decode.NEW_TOKENS // 2).json)["traceEvents"]
    ends: dict[str, float] = {}
    for event in sorted((e for e in events if e.get("cat") == "run"), key=lambda e: e["args"]["task"]):
        ends[event["name"]] = max(ends.get(event["name"], 0), event["ts"] + event["dur"])
    times = collections.defaultdict(list)
    for (name, end), before in zip(ends.items(), [0.0, *ends.values()], strict=False):
        if name.startswith("layers."):
            times[name.split(".", 2)[2]].append(end - before)
    return {name: statistics.mean(each) for name, each in times.items()}, max(ends.values())


def measure(name: str, device: str) -> Row:
    engine = start(ALL_PRESETS[name], device)
    stages, step = traced_stages(engine)
    return {"device": engine.info.device_name, "Whole step": step} | stages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    arguments = decode.parse_with_presets(parser, ["SmolLM2-135M", "Qwen3-0.6B", "Qwen3-30B-A3B"])
    report(((name, measure(name, arguments.device)) for name in arguments.presets), arguments.output)


if __name__ == "__main__":
    main()
