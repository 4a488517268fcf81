"""The command that compares a model with transformers."""

import random
from typing import Annotated

import typer

from onekernel._errors import InputError
from onekernel._options import Options
from onekernel._progress import log
from onekernel._source import Source
from onekernel.cli._arguments import AsJson, Model, TokenIds, parse_token_ids
from onekernel.cli._output import describe_device, device_fields, print_json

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
