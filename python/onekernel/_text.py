"""Turns a stream of token ids into pieces of text that never have to be taken back."""

from collections.abc import Sequence

from onekernel._tokenizer import Tokenizer

_BROKEN = "\N{REPLACEMENT CHARACTER}"
# A character is at most four tokens.
_MAX_CONTEXT = 4
# Each token decodes all that is held, so a run of stray bytes is given up in parts of about this many.
_MAX_PENDING = 16


class Detokenizer:
    """Holds back a character until its last token arrives.

    A token's text can depend on what precedes it (SentencePiece drops a leading space), so new tokens are
    decoded after the last complete piece. The library's DecodeStream does that too, but cannot give up what
    it holds when generation ends.
    """

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int]) -> None:
        self._tokenizer = tokenizer
        self._pending: list[int] = []
        self._context: list[int] = []
        for count in range(1, min(len(prompt), _MAX_CONTEXT) + 1):
            if not tokenizer.has_text(prompt[-count]):
                break
            if _BROKEN not in tokenizer.decode(prompt[-count:]):
                self._context = list(prompt[-count:])
                break

    def add(self, token_id: int) -> str:
        if not self._tokenizer.has_text(token_id):
            return ""
        self._pending.append(token_id)
        piece = self.held()
        if piece.endswith(_BROKEN):
            return self._give_up_start(piece) if len(self._pending) > _MAX_PENDING else ""
        self._context, self._pending = self._pending, []
        return piece

    def _give_up_start(self, held: str) -> str:
        for kept in range(_MAX_CONTEXT, _MAX_PENDING):
            start, end = self._pending[:-kept], self._pending[-kept:]
            piece = self._decode_after(self._context, start)
            if piece + self._tokenizer.decode(end) == held:
                self._context, self._pending = [], end
                return piece
        return ""

    def held(self) -> str:
        return self._decode_after(self._context, self._pending)

    def _decode_after(self, context: list[int], ids: list[int]) -> str:
        before = self._tokenizer.decode(context)
        after = self._tokenizer.decode(context + ids)
        # With byte fallback, a stray byte spoils the whole run of bytes that it joins.
        return after[len(before) :] if after.startswith(before) else self._tokenizer.decode(ids)


class StopStrings:
    """Passes text on up to the first stop string, and holds back what may be the start of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self.held = ""
        self.match: str | None = None

    @property
    def found(self) -> bool:
        return self.match is not None

    def add(self, piece: str) -> str:
        text = self.held + piece
        if starts := [(text.index(stop), stop) for stop in self._stops if stop in text]:
            start, self.match = min(starts)
            self.held = ""
            return text[:start]
        safe = next(
            (i for i in range(len(text)) if any(s.startswith(text[i:]) for s in self._stops)), len(text)
        )
        self.held = text[safe:]
        return text[:safe]
