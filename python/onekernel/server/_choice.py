"""One of an order's sequences: from its tokens to the pieces of its answer."""

import dataclasses
from collections.abc import Sequence

from onekernel import _core
from onekernel._text import Detokenizer, StopStrings
from onekernel.server._calls import CallParser, CallPiece
from onekernel.server._model import ServedModel
from onekernel.server._order import Order


@dataclasses.dataclass(slots=True)
class Piece:
    """A stretch of a choice: one token in a stream, an echoed prompt, or all of it."""

    index: int
    text: str
    token_ids: list[int]
    # For each token, if they were asked for. The first of a prompt has none.
    logprobs: list[dict[int, float] | None]
    # Where each token starts in the choice's text.
    offsets: list[int]
    calls: Sequence[CallPiece] = ()
    # How many of the tokens are the prompt's.
    echoed: int = 0
    finish_reason: str | None = None
    stop_reason: str | int | None = None

    @property
    def entries(self) -> int:
        return len(self.token_ids) + sum(len(found) for found in self.logprobs if found)

    def extend(self, later: "Piece") -> None:
        self.text += later.text
        self.token_ids += later.token_ids
        self.logprobs += later.logprobs
        self.offsets += later.offsets
        self.finish_reason, self.stop_reason = later.finish_reason, later.stop_reason
        for call in later.calls:
            if call.id:
                self.calls = [*self.calls, call]
            else:
                self.calls[-1].arguments += call.arguments


class Choice:
    def __init__(self, model: ServedModel, order: Order, index: int) -> None:
        self.index = index
        self.prompt = order.prompts[index // order.n]
        self.guide = order.guides[index] if order.guides else None
        self.tokens = 0
        self.cached_tokens = 0
        self.finish_reason: str | None = None
        self._order = order
        self._must_echo = order.echo
        self._offset = len(self.prompt.text)
        # A reply starts afresh, so its first word has no space before it.
        context = [] if order.is_chat else self.prompt.ids
        self._detokenizer = model.tokenizer and Detokenizer(model.tokenizer, context)
        self._stops = StopStrings(order.stops)
        self._parser = order.tools and CallParser(order.tools.form, order.tools.schemas)
        self._markers = model.call_markers if order.tools else {}

    def read(self, update: _core.Update, token_ids: list[int]) -> list[Piece]:
        """A piece for each token. A stop string ends the choice before the engine knows of it."""
        reason = update.finish_reason
        pieces = []
        if not self.tokens:
            self.cached_tokens = update.cached_tokens
        if self._must_echo and (token_ids or reason is not None):
            self._must_echo = False
            pieces.append(self._echo(update))
        logprobs = update.logprobs
        for number, token_id in enumerate(token_ids):
            piece = Piece(self.index, "", [token_id], [logprobs[number]] if logprobs else [], [self._offset])
            pieces.append(piece)
            self.tokens += 1
            if token_id not in self._order.stop_ids:
                self._add_text(piece, self._text_of(token_id))
            elif token_id in self._order.params.stop_token_ids:
                piece.stop_reason = token_id
            if self._stops.found:
                break
        if reason is not None or self._stops.found:
            pieces = pieces or [Piece(self.index, "", [], [], [])]
            self._finish(pieces[-1], "stop" if reason is None else reason.name)
        return pieces

    def _echo(self, update: _core.Update) -> Piece:
        prompt = self.prompt
        logprobs = [] if self._order.params.logprobs is None else [None, *update.prompt_logprobs]
        return Piece(
            self.index, prompt.text, [*prompt.ids], logprobs, [*prompt.offsets], echoed=len(prompt.ids)
        )

    def _text_of(self, token_id: int) -> str:
        return self._markers.get(token_id) or (self._detokenizer.add(token_id) if self._detokenizer else "")

    def _add_text(self, piece: Piece, text: str, *, last: bool = False) -> None:
        self._offset += len(text)
        if self._order.stops and not self._stops.found:
            text = self._stops.add(text)
            if last:
                text += self._stops.held
        if self._parser:
            text, calls = self._parser.add(text, last=last)
            piece.calls = [*piece.calls, *calls]
        piece.text += text

    def _finish(self, piece: Piece, reason: str) -> None:
        rest = self._detokenizer.held() if self._detokenizer and not self._stops.found else ""
        self._add_text(piece, rest, last=True)
        if self._stops.found:
            reason, piece.stop_reason = "stop", self._stops.match
        self.finish_reason = piece.finish_reason = reason
        if reason == "stop" and self._order.tools and self._parser and self._parser.count:
            piece.finish_reason = self._order.tools.finish_reason
