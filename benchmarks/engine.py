"""Times one model's batches, long contexts, sampling and prefill, and prints Markdown tables.

All share one engine with random weights. Prefill stands beside transformers' forward pass, in the same run.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import decode
import onekernel
from onekernel import _core
from presets import ALL_PRESETS

FORMAT_VERSION = 1
TIMED_RUNS = 5


class Case(NamedTuple):
    batch: int = 1
    prompt_tokens: int = 32
    new_tokens: int = 128
    temperature: float = 0
    top_p: float = 1


PREFILL = "prefill"
CASES = {
    "greedy": Case(),
    "temperature": Case(temperature=0.8),
    "top-p": Case(temperature=0.8, top_p=0.9),
    # Greedy sequences of a random model may all say the same, and would then share their experts.
    "batch-8-sampled": Case(8, temperature=1.0),
    "1k": Case(1, 1024, 33),
    "4k": Case(1, 4096, 33),
    "32k": Case(1, 32768, 33),
    "batch-8": Case(8, 1024, 33),
    "batch-16": Case(16, 1024, 33),
    "batch-64": Case(64, 1024, 33),
    PREFILL: Case(1, 2048, 2),
}


def time_case(llm: onekernel.LLM, case: Case) -> dict[str, Any]:
    workload = _core.Workload()
    for name, value in case._asdict().items():
        setattr(workload, name, value)
    result = llm._engine.bench(workload)
    keys = ["us_per_step", "plain_read_us", "bytes_per_step", "prefill_ms", "launches"]
    return case._asdict() | {key: getattr(result, key) for key in keys}


def forward_ms(folder: Path, tokens: int, device: str) -> float:
    """It fills a KV cache and gives the last token's logits, as a prefill does."""
    import torch
    import transformers

    with torch.device(device), torch.inference_mode():
        config = transformers.AutoConfig.from_pretrained(folder)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
        ids = torch.randint(config.vocab_size, (1, tokens))
        times = []
        for _ in range(1 + TIMED_RUNS):
            start = time.perf_counter()
            model(input_ids=ids, use_cache=True, logits_to_keep=1).logits.argmax().item()
            times.append(time.perf_counter() - start)
    return statistics.median(times[1:]) * 1e3


def report(results: dict[str, dict[str, Any]]) -> str:
    lines = [
        "| Case | Batch | Prompt | µs a step | Plain read, µs | Share of the plain read | Prompts, ms |",
        "|---|" + "---:|" * 6,
    ]
    for name, row in results.items():
        step, read = row["us_per_step"], row["plain_read_us"]
        cells = f"{step:.0f} | {read:.0f} | {read / step:.1%} | {row['prefill_ms']:.1f}"
        if name != PREFILL:
            lines.append(f"| {name} | {row['batch']} | {row['prompt_tokens']} | {cells} |")
    if row := results.get(PREFILL, {}):
        lines += ["", f"The first token after {row['prompt_tokens']} takes {row['prefill_ms']:.1f} ms."]
        if theirs := row.get("forward_ms"):
            lines[-1] += (
                f" PyTorch takes {theirs:.1f} ms, so that is {row['prefill_ms'] / theirs:.2f}x its time."
            )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"by default all: {', '.join(CASES)}")
    parser.add_argument("--preset", choices=ALL_PRESETS, default="Qwen3-8B")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--quantization", choices=["none", "lossless", "fp8", "int4"], default="none")
    parser.add_argument("--no-baseline", action="store_true", help="leave out PyTorch")
    arguments = decode.parse_with_output(parser)
    for name in arguments.cases:
        if name not in CASES:
            parser.error(f"there is no case {name!r} (there are: {', '.join(CASES)})")
    cases = {name: CASES[name] for name in arguments.cases or CASES}
    # A page more for each sequence, whose last one is partly filled.
    lengths = {name: case.prompt_tokens + case.new_tokens + 16 for name, case in cases.items()}

    results: dict[str, dict[str, Any]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = ALL_PRESETS[arguments.preset].write(Path(scratch))
        llm = onekernel.LLM(
            folder,
            device=arguments.device,
            random_weights=True,
            tuned=False,
            quantization=arguments.quantization,
            max_model_len=max(lengths.values()),
            kv_cache_tokens=max(case.batch * lengths[name] for name, case in cases.items()),
        )
        for name, case in cases.items():
            results[name] = time_case(llm, case)
            if name == PREFILL and not arguments.no_baseline:
                results[name]["forward_ms"] = forward_ms(folder, case.prompt_tokens, arguments.device)
            print(f"{name}: {json.dumps(results[name])}", file=sys.stderr, flush=True)
            if arguments.output is not None:
                document = {
                    "version": FORMAT_VERSION,
                    "preset": arguments.preset,
                    "quantization": arguments.quantization,
                    "cases": results,
                }
                arguments.output.write_text(json.dumps(document, indent=2) + "\n")
    kind = "bf16" if arguments.quantization == "none" else arguments.quantization
    print(f"{llm._engine.info.device_name}: {arguments.preset}, {kind}, random weights.\n\n{report(results)}")


if __name__ == "__main__":
    main()
