"""Measures speculation in two halves: acceptance belongs to the models, and a round's time to the device.

Results are printed as they come.
"""

import argparse
import dataclasses
import json
import math
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import decode
from onekernel import LLM, Completion, SamplingParams, _core
from onekernel._generation import Request
from presets import HEAD_PRESETS, PRESETS, Preset

FORMAT_VERSION = 1
PROMPTS = Path(__file__).with_name("speculation_prompts.toml")
DEPTH = 5
TARGET = "Qwen3-8B"
# The draft's preset, and the nodes of a tree.
CASES = {
    "eagle": ("Qwen3-8B-EAGLE3", 16),
    "eagle-32": ("Qwen3-8B-EAGLE3", 32),
    "Qwen3-0.6B": ("Qwen3-0.6B", 16),
}
TIMED_TOKENS = 256
# Of the synthetic pair.
WANTED_TOKENS_A_ROUND = 4
TEMPERATURES = (0.1, 100.0)
BISECTIONS = 6

# A name and its figures.
Results = Iterator[tuple[str, dict[str, Any]]]


def tokens_a_round(completions: Sequence[Completion]) -> float:
    """A request's first token comes with its prompt, and is left out."""
    tokens = sum(len(done.token_ids) - 1 for done in completions)
    rounds = tokens - sum(done.num_accepted_tokens for done in completions)
    return tokens / rounds if rounds else math.nan


def acceptance(arguments: argparse.Namespace) -> Results:
    """Tokens a round with real weights: greedy, one request at a time, and with adaptation off."""
    prompts: dict[str, list[str]] = tomllib.loads(PROMPTS.read_text(encoding="utf-8"))
    params = SamplingParams(max_tokens=arguments.new_tokens, temperature=0)

    def complete(**options: Any) -> dict[str, list[Completion]]:
        llm = LLM(
            arguments.model, device=arguments.device, threads=arguments.threads, max_model_len=1024, **options
        )

        def answer(text: str) -> Completion:
            if llm._source.chat_template is None:
                return llm.generate(text, params)[0]
            return llm.chat([{"role": "user", "content": text}], params)[0]

        return {kind: [answer(text) for text in texts] for kind, texts in prompts.items()}

    drafts = {
        "tree": {"draft": arguments.draft},
        "chain": {"draft": arguments.draft, "draft_branches": 1},
        "ngram": {"draft": "ngram"},
    }
    count = sum(map(len, prompts.values()))
    print(
        f"{arguments.model} with {arguments.draft}: tokens a round on {count} model-written prompts, greedy, "
        f"up to {arguments.new_tokens} new tokens, 16 nodes, depth {DEPTH}.\n\n"
        f"| Draft | {' | '.join(prompts)} | all |\n|---|{'---:|' * (len(prompts) + 1)}",
        flush=True,
    )
    answers = {}
    for name, options in drafts.items():
        done = answers[name] = complete(draft_nodes=16, draft_depth=DEPTH, draft_adapts=False, **options)
        row = {kind: tokens_a_round(of_kind) for kind, of_kind in done.items()}
        row["all"] = tokens_a_round([each for of_kind in done.values() for each in of_kind])
        print(f"| {name} | {' | '.join(f'{value:.2f}' for value in row.values())} |", flush=True)
        yield name, row
    plain = complete()
    if different := [name for name, done in answers.items() if done != plain]:
        sys.exit(f"the tokens differ from those without a draft for: {', '.join(different)}")
    print("\nAll give the same tokens as no draft.")


def bench(llm: LLM, *, speculates: bool) -> _core.Benchmark:
    workload = _core.Workload()
    workload.prompt_tokens, workload.new_tokens = decode.PROMPT_TOKENS, decode.NEW_TOKENS
    workload.speculates = speculates
    return llm._engine.bench(workload)


def generate(llm: LLM, tokens: int, *, first_id: int = 1, **sampling: Any) -> tuple[float, float]:
    """The tokens a round, and the wall time in µs a token, less the prompt's as in `bench`."""
    prompt = list(range(first_id, first_id + decode.PROMPT_TOKENS))
    request = Request(llm._source, prompt, SamplingParams(max_tokens=tokens, ignore_eos=True, **sampling))
    start = time.perf_counter()
    done = request.run(llm._engine)
    seconds = time.perf_counter() - start - request.ran.prefill_seconds
    return tokens_a_round([done]), seconds * 1e6 / (tokens - 1)


def synthetic(temperature: float) -> dict[str, Any]:
    """Sampling under which two random models agree, more often as the temperature rises.

    Both draw with the same random numbers, and the bias keeps them to ids that an EAGLE-3 head has too.
    """
    bias = max(100, 25 * temperature)
    return {"temperature": temperature, "seed": 0, "logit_bias": dict.fromkeys(range(1024), bias)}


def find_temperature(llm: LLM) -> float:
    low, high = TEMPERATURES
    for _ in range(BISECTIONS):
        middle = math.sqrt(low * high)
        found, _ = generate(llm, TIMED_TOKENS // 2, **synthetic(middle))
        low, high = (middle, high) if found < WANTED_TOKENS_A_ROUND else (low, middle)
    return math.sqrt(low * high)


def time_case(name: str, options: dict[str, Any], *, end_to_end: bool) -> Results:
    def result(part: str, text: str, **figures: object) -> tuple[str, dict[str, Any]]:
        print(f"{name}, {part}: {text.format(**figures)}", flush=True)
        return f"{name}, {part}", figures

    llm = LLM(**options, draft_adapts=False)
    plain = bench(llm, speculates=False).us_per_step
    yield result("plain step", "{us:.0f} µs on {device}", us=plain, device=llm._engine.info.device_name)
    whole = bench(llm, speculates=True)
    cost = whole.us_per_step / plain
    against_plain = "{us:.0f} µs, {cost:.3f}x the plain step"
    yield result("verifying", against_plain, us=whole.verify_us, cost=whole.verify_us / plain)
    yield result("round", against_plain, us=whole.us_per_step, cost=cost)
    if not end_to_end:
        return

    temperature = find_temperature(llm)
    tokens, us = generate(llm, TIMED_TOKENS, **synthetic(temperature))
    yield result(
        "synthetic pair",
        "{tokens_a_round:.2f} tokens a round at temperature {temperature:.2f}, {us:.0f} µs a token, "
        "{speed_up:.2f}x faster, {share:.1%} of tokens a round ÷ cost of a round",
        tokens_a_round=tokens,
        temperature=temperature,
        us=us,
        speed_up=plain / us,
        share=plain / us / (tokens / cost),
    )

    del llm  # before the next takes its memory
    llm = LLM(**options)
    for which, first_id in [("first", 1), ("later", 101)]:
        tokens, us = generate(llm, TIMED_TOKENS, first_id=first_id, temperature=0)
        yield result(
            f"useless draft, {which} request",
            against_plain + ", {tokens_a_round:.2f} tokens a round",
            us=us,
            cost=us / plain,
            tokens_a_round=tokens,
        )


def shrunk(preset: Preset) -> Preset:
    return dataclasses.replace(
        preset,
        layers=math.ceil(preset.layers / 5),
        hidden=preset.hidden // 32,
        heads=preset.heads // 8,
        kv_heads=preset.kv_heads // 8,
        head_size=32,
        inner=preset.inner // 32,
        vocabulary=2048,
        draft_vocabulary=preset.draft_vocabulary and 1024,
    )


def rounds(arguments: argparse.Namespace) -> Results:
    """The time of a round beside a plain step, and end to end with a synthetic pair and a useless draft."""
    print(
        f"{TARGET}{', shrunk' if arguments.small else ''}: bf16, batch 1, random weights, depth {DEPTH}.",
        flush=True,
    )
    with tempfile.TemporaryDirectory() as scratch:

        def folder_of(name: str) -> Path:
            preset = (PRESETS | HEAD_PRESETS)[name]
            return (shrunk(preset) if arguments.small else preset).write(Path(scratch, name))

        for name in arguments.cases:
            draft, nodes = CASES[name]
            options = {
                "model": folder_of(TARGET),
                "device": arguments.device,
                "threads": arguments.threads,
                "random_weights": True,
                "max_model_len": 1024,
                "draft": folder_of(draft),
                "draft_nodes": nodes,
                "draft_depth": DEPTH,
            }
            yield from time_case(name, options, end_to_end=not arguments.no_end_to_end)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True, dest="command")
    real, timed = (commands.add_parser(run.__name__, help=run.__doc__) for run in (acceptance, rounds))
    real.set_defaults(run=acceptance)
    real.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    real.add_argument("--draft", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    real.add_argument("--new-tokens", type=int, default=64)
    real.add_argument("--device", choices=["auto", "cuda", "cpu"], default="auto")
    timed.set_defaults(run=rounds)
    timed.add_argument("cases", nargs="*", metavar="CASE", help=f"by default all: {', '.join(CASES)}")
    timed.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    timed.add_argument("--small", action="store_true", help="shrink the models, to try this on a CPU")
    timed.add_argument("--no-end-to-end", action="store_true", help="time only the step and the round")
    for command in (real, timed):
        command.add_argument("--threads", type=int, help="CPU workers")
    arguments = decode.parse_with_output(parser, real, timed)
    if arguments.run is rounds:
        usable = [name for name, (_, nodes) in CASES.items() if arguments.device == "cuda" or nodes <= 16]
        arguments.cases = arguments.cases or usable
        for name in arguments.cases:
            if name not in usable:
                parser.error(f"there is no case {name!r} for this device (there are: {', '.join(usable)})")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    results = {}
    for name, figures in arguments.run(arguments):
        results[name] = figures
        if arguments.output is not None:
            asked = {key: value for key, value in vars(arguments).items() if key not in ("run", "output")}
            document = {"version": FORMAT_VERSION, **asked, "results": results}
            arguments.output.write_text(json.dumps(document, indent=2) + "\n")


if __name__ == "__main__":
    main()
