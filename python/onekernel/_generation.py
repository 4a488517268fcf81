"""Requests, from their checks to their completions."""

import contextlib
import dataclasses
from collections.abc import Generator, Iterator, Sequence

from onekernel import _core
from onekernel._errors import Error
from onekernel._sampling import SamplingParams, core_params, stop_strings
from onekernel._source import Source
from onekernel._text import Detokenizer, StopStrings


@dataclasses.dataclass(frozen=True, kw_only=True)
class Completion:
    """What was generated for one prompt.

    Attributes:
        text: Without special tokens, a stop token or a stop string. Empty if there is no tokenizer.
        token_ids: New tokens only. A final EOS id is included.
        finish_reason: "stop" for an EOS id, a stop id or a stop string, and otherwise "length".
        prompt_token_ids: What the model read.
        logprobs: If asked for, log probabilities by token id, for each new token.
        prompt_logprobs: The same for each token of the prompt. The first has None.
        num_cached_tokens: Tokens of the prompt that the KV cache held already.
        num_draft_tokens: Tokens that drafts proposed, and the model verified.
        num_accepted_tokens: Those of them that it accepted, each of which saved a step.
    """

    text: str
    token_ids: list[int]
    finish_reason: str
    prompt_token_ids: list[int] = dataclasses.field(repr=False)
    logprobs: list[dict[int, float]] | None = None
    prompt_logprobs: list[dict[int, float] | None] | None = None
    num_cached_tokens: int = dataclasses.field(default=0, compare=False)
    num_draft_tokens: int = dataclasses.field(default=0, compare=False)
    num_accepted_tokens: int = dataclasses.field(default=0, compare=False)


class Request:
    """It is checked when it is made, and starts when it is read."""

    completion: Completion
    # The engine's last update and its count of new tokens, which after a stop string can be a few too many.
    ran: _core.Update
    chosen: int

    def __init__(
        self, source: Source, prompt: list[int], params: SamplingParams, *, is_reply: bool = False
    ) -> None:
        self._params = core_params(params)
        self._prompt = source.checkpoint.checked_prompt(prompt, self._params)
        self._stop_ids = set(source.checkpoint.stop_ids(self._params))
        self._stop_strings = stop_strings(params)
        self._tokenizer = (
            source.require_tokenizer("a stop string") if self._stop_strings else source.tokenizer
        )
        # A reply starts afresh, so its first word has no space before it.
        self._context = [] if is_reply else self._prompt

    def stream(self, engine: _core.Engine) -> Generator[str, None, None]:
        """Yields the text in pieces, and then sets `completion`. Closing it cancels the request."""
        return _follow([self], engine)

    def run(self, engine: _core.Engine) -> Completion:
        return run_together([self], engine)[0]

    def submit(self, queue: _core.Queue) -> int:
        self._detokenizer = Detokenizer(self._tokenizer, self._context) if self._tokenizer else None
        self._stops = StopStrings(self._stop_strings)
        self._ids: list[int] = []
        self._text: list[str] = []
        self._logprobs: list[dict[int, float]] = []
        self._prompt_logprobs: list[dict[int, float] | None] = [None]
        self.chosen = 0
        return queue.submit(self._prompt, self._params)

    def read(self, update: _core.Update, queue: _core.Queue) -> Iterator[str]:
        token_ids = update.token_ids
        self.chosen += len(token_ids)
        self._logprobs += update.logprobs
        self._prompt_logprobs += update.prompt_logprobs
        for token_id in token_ids:
            if self._stops.found:
                break
            self._ids.append(token_id)
            if self._detokenizer is None:
                yield ""  # so that the reader can still follow the tokens, and end them
            elif token_id not in self._stop_ids:
                piece = self._stops.add(self._detokenizer.add(token_id))
                if self._stops.found:
                    queue.cancel(update.request)  # without waiting for the reader to come back
                if piece:
                    self._text.append(piece)
                    yield piece
        if update.error is not None and not self._stops.found:
            raise Error(update.error)
        if update.finish_reason is not None and (rest := self._finish(update, update.finish_reason)):
            yield rest

    def _finish(self, update: _core.Update, reason: _core.FinishReason) -> str:
        """Returns the text that was held back."""
        stops, detokenizer = self._stops, self._detokenizer
        rest = stops.add(detokenizer.held()) + stops.held if detokenizer and not stops.found else ""
        self.ran = update
        self.completion = Completion(
            text="".join(self._text) + rest,
            token_ids=self._ids,
            finish_reason="stop" if stops.found else reason.name,
            prompt_token_ids=self._prompt,
            logprobs=None if self._params.logprobs is None else self._logprobs[: len(self._ids)],
            prompt_logprobs=None if self._params.prompt_logprobs is None else self._prompt_logprobs,
            num_cached_tokens=update.cached_tokens,
            num_draft_tokens=update.draft_tokens,
            num_accepted_tokens=update.accepted_tokens,
        )
        return rest


def _follow(requests: Sequence[Request], engine: _core.Engine) -> Generator[str, None, None]:
    queue = engine.queue()
    running: dict[int, Request] = {}
    try:
        for request in requests:
            running[request.submit(queue)] = request
        while running:
            queue.wait()
            for update in queue.take():
                yield from running[update.request].read(update, queue)
                if update.finish_reason is not None:
                    del running[update.request]
    finally:
        # A traceback can keep the queue alive.
        for number in running:
            queue.cancel(number)


def run_together(requests: Sequence[Request], engine: _core.Engine) -> list[Completion]:
    with contextlib.closing(_follow(requests, engine)) as pieces:
        for _ in pieces:
            pass
    return [request.completion for request in requests]
