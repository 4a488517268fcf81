"""One request, from its checks to its completion."""

import dataclasses
from collections.abc import Generator

from onekernel import _core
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
    """

    text: str
    token_ids: list[int]
    finish_reason: str
    prompt_token_ids: list[int] = dataclasses.field(repr=False)
    logprobs: list[dict[int, float]] | None = None


class Request:
    """It is checked when it is made, and starts when it is read."""

    completion: Completion
    # What the engine ran, which after a stop string can be a few tokens more than the completion.
    ran: _core.Completion

    def __init__(
        self, source: Source, prompt: list[int], params: SamplingParams, *, is_reply: bool = False
    ) -> None:
        self._params = core_params(params)
        self._prompt = source.checkpoint.checked_prompt(prompt)
        self._stop_ids = set(source.checkpoint.stop_ids(self._params))
        self._stops = stop_strings(params)
        self._tokenizer = source.require_tokenizer("a stop string") if self._stops else source.tokenizer
        # A reply starts afresh, so its first word has no space before it.
        self._context = [] if is_reply else self._prompt

    def stream(self, engine: _core.Engine) -> Generator[str, None, None]:
        """Yields the text in pieces, and then sets `completion`. Closing it ends the launch."""
        detokenizer = Detokenizer(self._tokenizer, self._context) if self._tokenizer else None
        stops = StopStrings(self._stops)
        ids: list[int] = []
        text: list[str] = []

        generation = engine.generate(self._prompt, self._params)
        try:
            while not stops.found and (token_id := generation.next_token()) is not None:
                ids.append(token_id)
                if detokenizer is None:
                    yield ""  # so that the reader can still follow the tokens, and end them
                elif token_id not in self._stop_ids and (piece := stops.add(detokenizer.add(token_id))):
                    text.append(piece)
                    if stops.found:
                        generation.stop()  # without waiting for the reader to come back
                    yield piece
        finally:
            generation.stop()
        self.ran = generation.result()

        rest = stops.add(detokenizer.held()) + stops.held if detokenizer and not stops.found else ""
        self.completion = Completion(
            text="".join(text) + rest,
            token_ids=ids,
            finish_reason="stop" if stops.found else self.ran.finish_reason.name,
            prompt_token_ids=self._prompt,
            logprobs=None if self._params.logprobs is None else self.ran.logprobs[: len(ids)],
        )
        if rest:
            yield rest

    def run(self, engine: _core.Engine) -> Completion:
        pieces = self.stream(engine)
        try:
            for _ in pieces:
                pass
        finally:
            pieces.close()
        return self.completion
