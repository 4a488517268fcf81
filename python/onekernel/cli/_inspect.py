"""The commands that check, time and show a compiled model."""

import dataclasses
import random
from pathlib import Path
from typing import Annotated

import typer

from onekernel import _core, _values
from onekernel._errors import InputError, one_line
from onekernel._options import Options
from onekernel._progress import log, reporting, size
from onekernel._source import Source
from onekernel.cli._arguments import AsJson, Model, TokenIds, parse_token_ids
from onekernel.cli._output import check_writable, describe_device, device_fields, print_json, print_table

PromptTokens = Annotated[int, typer.Option(help="The length of the made-up prompt.")]
NewTokens = Annotated[int, typer.Option(help="How many tokens to generate after it.")]

_SAMPLE = (
    "The harbour town woke slowly. By six o'clock 14 boats had left, and the baker, who had been up since "
    'three, counted his loaves twice. "If the wind turns west," he said, "they will be back before noon."'
)
_SAMPLE_TOKENS = 48


def verify(
    model: Model,
    options: Options,
    prompt: Annotated[
        str | None, typer.Option(help="The raw text to compare on; by default a sample.")
    ] = None,
    token_ids: TokenIds = None,
    as_json: AsJson = False,
) -> int:
    """Compare the logits with those of transformers."""
    if prompt is not None and token_ids is not None:
        raise InputError("give either --prompt or --token-ids")
    if options.random_weights:
        raise InputError("verify compares a checkpoint's own weights: leave out --random-weights")
    source = Source(model, options)
    if token_ids is not None:
        ids = parse_token_ids(token_ids)
    else:
        ids = _sample_ids(source) if prompt is None else source.encode(prompt)
    source.checkpoint.check_sequence(ids)

    from onekernel import _verify

    engine = source.start()
    log.info("running transformers on %d tokens", len(ids))
    comparisons = _verify.compare(engine, source, ids)
    logits = comparisons[-1]
    first = None if logits.ok else next(comparison for comparison in comparisons if not comparison.ok)
    if as_json:
        print_json(
            {
                "ok": logits.ok,
                "error": logits.error,
                "allowed_error": logits.allowed_error,
                "first_mismatch": first.name if first else None,
                "tokens": len(ids),
                **device_fields(engine),
            }
        )
    else:
        print(
            f"{'ok' if logits.ok else 'mismatch'}: the logits' error is {logits.error:.3g}, and "
            f"{logits.allowed_error:.3g} is allowed, on {describe_device(engine)}",
            flush=True,
        )
    if first:
        log.error(
            "%s is the first to differ: its error is %.3g, and %.3g is allowed",
            first.name,
            first.error,
            first.allowed_error,
        )
    return 0 if logits.ok else 1


def _sample_ids(source: Source) -> list[int]:
    vocabulary = source.checkpoint.vocab_size
    ids = source.encode(_SAMPLE) if source.tokenizer else []
    if not ids or max(ids) >= vocabulary:
        ids = random.Random(0).choices(range(vocabulary), k=_SAMPLE_TOKENS)
    return ids[: min(_SAMPLE_TOKENS, source.checkpoint.max_model_len)]


def _workload(prompt_tokens: int, new_tokens: int) -> _core.Workload:
    workload = _core.Workload()
    workload.prompt_tokens = _values.integer("prompt_tokens", prompt_tokens)
    workload.new_tokens = _values.integer("new_tokens", new_tokens)
    return workload


def _start_for_timing(model: str, options: Options, workload: _core.Workload) -> _core.Engine:
    source = Source(model, options)
    needed = source.checkpoint.cache_for(workload)
    return source.start(cache_tokens=needed if workload.batch > 1 else 0)


def bench(
    model: Model,
    options: Options,
    batch: Annotated[int, typer.Option(help="Sequences that run together, up to 64.")] = 1,
    prompt_tokens: PromptTokens = 32,
    new_tokens: NewTokens = 128,
    temperature: Annotated[
        float | None, typer.Option(help="By default 0, which is greedy, or 1 with --top-p.")
    ] = None,
    top_p: Annotated[float, typer.Option(help="Sample from this share of the probability.")] = 1.0,
    as_json: AsJson = False,
) -> None:
    """Time decoding beside a plain read of the same bytes."""
    workload = _workload(prompt_tokens, new_tokens)
    workload.batch = _values.integer("batch", batch)
    workload.temperature = float(top_p < 1) if temperature is None else temperature
    workload.top_p = top_p
    engine = _start_for_timing(model, options, workload)
    result = engine.bench(workload)
    if as_json:
        keys = ["us_per_step", "plain_read_us", "bytes_per_step", "prefill_ms", "launches"]
        if options.drafts:
            keys += ["tokens_per_step", "verify_us"]
        asked = ["batch", "prompt_tokens", "new_tokens", "temperature", "top_p"]
        shape = {key: getattr(workload, key) for key in asked}
        print_json({key: getattr(result, key) for key in keys} | shape | device_fields(engine))
        return

    def speed(microseconds: float) -> str:
        return f"{microseconds:.1f} us, {result.bytes_per_step / microseconds / 1e3:.1f} GB/s"

    rate = batch * result.tokens_per_step * 1e6 / result.us_per_step
    of_a_round = {"tokens a step": f"{result.tokens_per_step:.2f}", "verifying": f"{result.verify_us:.1f} us"}
    print_table(
        {
            "device": describe_device(engine),
            "bytes a step": size(result.bytes_per_step),
            "step": f"{speed(result.us_per_step)}, {rate:.1f} tokens/s",
            **(of_a_round if options.drafts else {}),
            "plain read": speed(result.plain_read_us),
            "share of its speed": f"{result.plain_read_us / result.us_per_step:.1%}",
            "prompt": f"{result.prefill_ms:.2f} ms for {batch * prompt_tokens} tokens",
            "launches": f"{result.launches} for {batch * new_tokens} tokens",
        }
    )


def trace(
    model: Model,
    options: Options,
    output: Annotated[Path, typer.Option("--output", "-o", help="The JSON file to write.")],
    prompt_tokens: PromptTokens = 32,
    new_tokens: NewTokens = 8,
    as_json: AsJson = False,
) -> None:
    """Write each worker's timeline of the last decode step, for Perfetto."""
    check_writable(output)
    engine = _start_for_timing(model, options, _workload(prompt_tokens, new_tokens))
    output.write_text(engine.trace(prompt_tokens, new_tokens).json, encoding="utf-8")
    if as_json:
        print_json({"output": str(output), **device_fields(engine)})
    log.info("wrote %s: open it at https://ui.perfetto.dev", one_line(output))


def explain(
    model: Model,
    options: Options,
    target: Annotated[str | None, typer.Option(help="A GPU architecture or cpu; by default sm_90.")] = None,
    source: Annotated[Path | None, typer.Option(help="Write the generated CUDA source to this file.")] = None,
    show: Annotated[str | None, typer.Option(help="Print the graph, the stages or the plan instead.")] = None,
    as_json: AsJson = False,
) -> None:
    """Plan, verify and compile, with only config.json and no GPU."""
    if target is None:
        target = "cpu" if options.device == "cpu" else "sm_90"
    on_gpu = target != "cpu"
    if options.device == ("cpu" if on_gpu else "cuda"):
        raise InputError(f"--target {one_line(target)} and --device {options.device} disagree")
    if show is not None:
        _values.choice("--show", show, ["graph", "stages", "plan"])
    if source is not None:
        if not on_gpu:
            raise InputError("--source needs a GPU target: no source is generated for the CPU")
        check_writable(source)

    checked = Source(model, dataclasses.replace(options, random_weights=True))
    with reporting(checked.core_options()) as core_options:
        found = _core.explain(checked.checkpoint, one_line(target), core_options)
    if source is not None:
        source.write_text(found.source, encoding="utf-8")

    result: dict[str, object] = {
        "architecture": found.architecture,
        "target": target,
        "dtype": found.dtype.name,
    }
    for key in [
        "max_model_len",
        "workers",
        "stages",
        "tasks",
        "dependencies",
        "events",
        "memory_bytes",
        "bytes_per_step",
    ]:
        result[key] = getattr(found, key)
    for key in ["registers", "spill_bytes", "from_cache"]:
        result[key] = getattr(found, key) if on_gpu else None
    result["compile_seconds"] = round(found.compile_seconds, 4)
    text = None if show is None else getattr(found, f"print_{show}")()
    if as_json:
        print_json(result | ({show: text} if show else {}))
    elif text is not None:
        print(text.rstrip("\n"), flush=True)
    else:
        print_table({key.replace("_", " "): value for key, value in result.items() if value is not None})
