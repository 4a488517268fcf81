"""Measures the weight formats: their speed with random weights, and their quality with trained ones."""

import argparse
import dataclasses
import math
import pydoc_data.topics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import decode
from engine import Case, time_case
from onekernel import LLM
from presets import ALL_PRESETS, LARGE_PRESETS, OTHER_PRESETS, PRESETS, Preset
from rows import Row, report

BATCH = 8
KINDS = ["none", "lossless", "fp8", "int4"]


class Subject(NamedTuple):
    preset: Preset
    quantization: str = "none"


def with_mxfp4_experts(preset: Preset) -> Preset:
    plain = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
    scheme = {"quant_method": "mxfp4", "modules_to_not_convert": plain}
    return dataclasses.replace(preset, settings={**preset.settings, "quantization_config": scheme})


SUBJECTS = {
    **{f"Qwen3-8B-{kind}": Subject(PRESETS["Qwen3-8B"], kind) for kind in KINDS},
    # These decide where lossless is the default.
    **{
        f"{name}-{kind}": Subject(ALL_PRESETS[name], kind)
        for name in ["Qwen3-0.6B", "Llama-3.2-1B", "Qwen3-30B-A3B"]
        for kind in KINDS[:2]
    },
    "gpt-oss-20b-mxfp4": Subject(with_mxfp4_experts(OTHER_PRESETS["gpt-oss-20b"])),
    "Llama-3.1-70B-int4": Subject(LARGE_PRESETS["Llama-3.1-70B"], "int4"),
}


def time_subject(subject: Subject, device: str) -> Row:
    length = decode.PROMPT_TOKENS + decode.NEW_TOKENS + 16
    options: dict[str, Any] = {
        "max_model_len": length,
        "kv_cache_tokens": BATCH * length,
        "max_num_seqs": BATCH,
        "tuned": False,
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = subject.preset.write(Path(scratch))
        start = time.perf_counter()
        llm = LLM(folder, device=device, random_weights=True, quantization=subject.quantization, **options)
        seconds = time.perf_counter() - start
    one, several = (
        time_case(llm, Case(batch, decode.PROMPT_TOKENS, decode.NEW_TOKENS)) for batch in (1, BATCH)
    )
    return {
        "device": llm._engine.info.device_name,
        "GB a token": one["bytes_per_step"] / 1e9,
        "µs a token": one["us_per_step"],
        "Plain read, µs": one["plain_read_us"],
        f"Batch {BATCH}, µs a step": several["us_per_step"],
        "Times a token's": several["us_per_step"] / one["us_per_step"],
        "Start, s": seconds,
    }


def measure_speed(arguments: argparse.Namespace) -> Iterator[tuple[str, Row]]:
    for name in arguments.subjects or SUBJECTS:
        yield name, time_subject(SUBJECTS[name], arguments.device)


def log_probabilities(llm: LLM, ids: list[int]) -> NDArray[np.float32]:
    """Of what follows each token but the last."""
    logits = llm.logits(ids[:-1])
    logits -= logits.max(1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(1, keepdims=True))
    return logits


def measure_quality(arguments: argparse.Namespace) -> Iterator[tuple[str, Row]]:
    window = arguments.window

    def start(kind: str, head: bool = False) -> LLM:
        return LLM(
            arguments.model,
            device=arguments.device,
            max_model_len=window,
            quantization=kind,
            quantize_head=head,
        )

    plain = start("none")
    topics = (text for _, text in sorted(pydoc_data.topics.topics.items()))
    ids = plain._source.encode(
        arguments.text.read_text("utf-8-sig") if arguments.text else "\n\n".join(topics)
    )
    if len(ids) < arguments.windows * window:
        raise SystemExit(f"the text has {len(ids)} tokens, and the windows need {arguments.windows * window}")
    stride = len(ids) // arguments.windows
    windows = [ids[index * stride :][:window] for index in range(arguments.windows)]
    wanted = [log_probabilities(plain, each) for each in windows]

    for kind, head in [*((kind, False) for kind in KINDS), ("fp8", True), ("int4", True)]:
        llm = start(kind, head)
        sums = np.zeros(3)
        for each, want in zip(windows, wanted, strict=True):
            got = log_probabilities(llm, each)
            surprise = -got[np.arange(window - 1), each[1:]].mean()
            divergence = (np.exp(want) * (want - got)).sum(1).mean()
            sums += [surprise, divergence, (got.argmax(1) == want.argmax(1)).mean()]
        surprise, divergence, agreement = sums / len(windows)
        row = {
            "device": llm._engine.info.device_name,
            "MB a token": llm._engine.bytes_per_step(0) / 1e6,
            "Perplexity": math.exp(surprise),
            "KL divergence, nats": divergence,
            "Same top token, %": 100 * agreement,
        }
        yield kind + (", head too" if head else ""), row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    speed = commands.add_parser(
        "speed", help="time steps; the start includes compiling, unless that is cached"
    )
    speed.set_defaults(measure=measure_speed)
    speed.add_argument("subjects", nargs="*", metavar="NAME", help=f"by default all: {', '.join(SUBJECTS)}")
    speed.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    quality = commands.add_parser("quality", help="compare each format's predictions with the model's own")
    quality.set_defaults(measure=measure_quality, subjects=[])
    quality.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    quality.add_argument("--text", type=Path, metavar="FILE", help="by default Python's language reference")
    quality.add_argument("--windows", type=int, default=8, help="how many, spread evenly over the text")
    quality.add_argument("--window", type=int, default=512, help="tokens in each")
    quality.add_argument("--device", choices=["auto", "cuda", "cpu"], default="auto")
    arguments = decode.parse_with_output(parser, speed, quality)
    for name in arguments.subjects:
        if name not in SUBJECTS:
            parser.error(f"there is no subject {name!r} (there are: {', '.join(SUBJECTS)})")
    if arguments.measure is measure_quality and (arguments.windows < 1 or arguments.window < 2):
        parser.error("it takes at least one window of two tokens")

    report(arguments.measure(arguments), arguments.output)


if __name__ == "__main__":
    main()
