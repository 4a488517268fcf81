"""The command that times decoding."""

from typing import Annotated

import typer

from onekernel import _core, _values
from onekernel._options import Options
from onekernel._progress import size
from onekernel._source import Source
from onekernel.cli._arguments import AsJson, Model
from onekernel.cli._output import describe_device, device_fields, print_json, print_table

PromptTokens = Annotated[int, typer.Option(help="The length of the made-up prompt.")]
NewTokens = Annotated[int, typer.Option(help="How many tokens to generate after it.")]


def workload_of(prompt_tokens: int, new_tokens: int) -> _core.Workload:
    workload = _core.Workload()
    workload.prompt_tokens = _values.integer("prompt_tokens", prompt_tokens)
    workload.new_tokens = _values.integer("new_tokens", new_tokens)
    return workload


def start_for_timing(source: Source, workload: _core.Workload) -> _core.Engine:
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
    workload = workload_of(prompt_tokens, new_tokens)
    workload.batch = _values.integer("batch", batch)
    workload.temperature = float(top_p < 1) if temperature is None else temperature
    workload.top_p = top_p
    engine = start_for_timing(Source(model, options), workload)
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
