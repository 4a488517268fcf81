"""Turns a stream of token ids into pieces of text that never have to be taken back."""

from collections.abc import Sequence

from onekernel._tokenizer import Tokenizer

_BROKEN = "\N{REPLACEMENT CHARACTER}"
# A character is at most four tokens.
_MAX_CONTEXT = 4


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
            return ""
        self._context, self._pending = self._pending, []
        return piece

    def held(self) -> str:
        before = self._tokenizer.decode(self._context)
        after = self._tokenizer.decode(self._context + self._pending)
        # With byte fallback, a stray byte spoils the whole run of bytes that it joins.
        return after[len(before) :] if after.startswith(before) else self._tokenizer.decode(self._pending)


class StopStrings:
    """Passes text on up to the first stop string, and holds back what may be the start of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self.held = ""
        self.found = False

    def add(self, piece: str) -> str:
        text = self.held + piece
        if starts := [text.index(stop) for stop in self._stops if stop in text]:
            self.held, self.found = "", True
            return text[: min(starts)]
        safe = next(
            (i for i in range(len(text)) if any(s.startswith(text[i:]) for s in self._stops)), len(text)
        )
        self.held = text[safe:]
        return text[:safe]
