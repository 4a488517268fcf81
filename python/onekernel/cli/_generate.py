"""The commands that generate text."""

import contextlib
import sys
from typing import Annotated

import typer

from onekernel import _core
from onekernel._errors import InputError
from onekernel._generation import Request
from onekernel._options import Options
from onekernel._progress import log
from onekernel._sampling import SamplingParams
from onekernel._source import Source
from onekernel.cli._arguments import AsJson, Model, TokenIds, parse_token_ids
from onekernel.cli._output import describe_device, device_fields, for_terminal, print_json


def run(
    model: Model,
    params: SamplingParams,
    options: Options,
    prompt: Annotated[str | None, typer.Option(help="The prompt, as text.")] = None,
    token_ids: TokenIds = None,
    raw: Annotated[bool, typer.Option("--raw", help="Leave out the model's chat template.")] = False,
    as_json: AsJson = False,
) -> None:
    """Stream a completion."""
    if (prompt is None) == (token_ids is None):
        raise InputError("give either --prompt or --token-ids")
    ids = parse_token_ids(token_ids or "")
    source = Source(model, options)
    is_reply = prompt is not None and not raw and source.chat_template is not None
    if prompt is not None:
        ids = source.encode_chat([{"role": "user", "content": prompt}]) if is_reply else source.encode(prompt)
    request = Request(source, ids, params, is_reply=is_reply)

    engine = source.start()
    if as_json:
        done = request.run(engine)
        print_json(
            {
                "text": done.text,
                "token_ids": done.token_ids,
                "finish_reason": done.finish_reason,
                "prompt_tokens": len(done.prompt_token_ids),
                "launches": request.ran.launches,
                "draft_tokens": done.num_draft_tokens,
                "accepted_tokens": done.num_accepted_tokens,
                **device_fields(engine),
            }
        )
    elif source.tokenizer is None:
        print(",".join(map(str, request.run(engine).token_ids)), flush=True)
    else:
        _print_stream(request, engine)
    log.info("%s", _summary(request, engine, has_draft=bool(source.drafts)))


def chat(
    model: Model,
    params: SamplingParams,
    options: Options,
    system: Annotated[str | None, typer.Option(help="The system message.")] = None,
) -> None:
    """Hold a conversation, a line for each message."""
    if sys.stdin is None:
        raise InputError("standard input is closed, and chat reads its messages there")
    source = Source(model, options)
    source.require_chat_template()
    source.require_tokenizer("a conversation")
    engine = source.start()
    interactive = sys.stdin.isatty()
    if interactive:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401 (importing it gives input() line editing)
        log.info("/clear starts over, Ctrl-C ends a reply, and Ctrl-D or /exit leaves.")

    opening = [] if system is None else [{"role": "system", "content": system}]
    messages = opening
    while (line := _read_line(interactive)) not in (None, "/exit"):
        if line == "/clear":
            messages = opening
        elif line:
            asked = [*messages, {"role": "user", "content": line}]
            try:
                request = Request(source, source.encode_chat(asked), params, is_reply=True)
                _print_stream(request, engine)
            except (InputError, KeyboardInterrupt) as error:
                if not interactive:
                    raise
                log.info("%s; that message is dropped, and /clear starts over", str(error) or "interrupted")
                continue
            if request.completion.finish_reason == "length":
                log.info("the reply was cut off by --max-tokens or the end of the context")
            messages = [*asked, {"role": "assistant", "content": request.completion.text}]


def _read_line(interactive: bool) -> str | None:
    try:
        if interactive and not sys.stdout.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        return input("> " if interactive and sys.stdout.isatty() else "").removeprefix("\ufeff").strip()
    except EOFError:
        if interactive:
            print(file=sys.stderr)
        return None
    except UnicodeDecodeError as error:
        raise InputError(f"standard input is not valid {error.encoding}") from None


def _print_stream(request: Request, engine: _core.Engine) -> None:
    terminal = sys.stdout.isatty()
    try:
        with contextlib.closing(request.stream(engine)) as pieces:
            for piece in pieces:
                print(for_terminal(piece) if terminal else piece, end="", flush=True)
    finally:
        print(flush=True)


def _summary(request: Request, engine: _core.Engine, *, has_draft: bool) -> str:
    prompt, ran = len(request.completion.prompt_token_ids), request.ran
    parts = [
        f"{prompt} prompt tokens in {ran.prefill_seconds * 1e3:.1f} ms",
        f"{len(request.completion.token_ids)} new",
    ]
    if tokens := request.chosen - 1:
        steps = max(tokens - ran.accepted_tokens, 1)
        gigabytes = steps * engine.bytes_per_step(prompt + tokens // 2) / 1e9
        seconds = ran.decode_seconds
        parts[-1] += f" at {tokens / seconds:.1f} tokens/s and {gigabytes / seconds:.1f} GB/s"
        if has_draft:
            accepted = f"{ran.accepted_tokens} of {ran.draft_tokens} draft tokens accepted"
            parts.append(f"{accepted} ({tokens / steps:.2f} tokens a round)")
    parts.append(f"{ran.launches} launch{'' if ran.launches == 1 else 'es'} on {describe_device(engine)}")
    return ", ".join(parts)
