"""Text to token ids and back, by a folder's tokenizer.json."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from onekernel._errors import InputError, one_line
from onekernel._files import read_json, read_text

_TOKEN_FLAGS = ["single_word", "lstrip", "rstrip", "normalized", "special"]


class Tokenizer:
    def __init__(self, definition: str, added_tokens: object = None) -> None:
        """`added_tokens` is tokenizer_config.json's added_tokens_decoder."""
        import tokenizers

        with _blaming_the_file("be read"):
            self._tokenizer = tokenizers.Tokenizer.from_str(definition)
        # A file saved during training may still ask for these, and they would change a prompt.
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._add_missing(added_tokens or {})
        added = self._tokenizer.get_added_tokens_decoder()
        self._special = {token_id for token_id, token in added.items() if token.special}

    def _add_missing(self, added_tokens: Any) -> None:
        """Some folders list tokens in tokenizer_config.json alone, and transformers adds them."""
        import tokenizers

        present = {token.content for token in self._tokenizer.get_added_tokens_decoder().values()}
        try:
            for key in sorted(added_tokens, key=int):
                entry = added_tokens[key]
                if entry["content"] not in present:
                    flags = {flag: entry[flag] for flag in _TOKEN_FLAGS if flag in entry}
                    self._tokenizer.add_tokens([tokenizers.AddedToken(entry["content"], **flags)])
        except (TypeError, ValueError, LookupError):
            raise InputError(
                'tokenizer_config.json: added_tokens_decoder must map ids to tokens with a "content"'
            ) from None

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        return list(self._encoding(self._tokenizer.encode_batch_fast, text, add_special_tokens).ids)

    def offsets(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        """Where each token of `encode` starts in the text."""
        spans = self._encoding(self._tokenizer.encode_batch, text, add_special_tokens).offsets
        # A token's span may leave out its leading space, and one that the tokenizer adds has none.
        ends = itertools.accumulate((end for _, end in spans), max, initial=0)
        return [
            min(start, before) if end else before for (start, end), before in zip(spans, ends, strict=False)
        ]

    def _encoding(self, encode_batch: Callable[..., Any], text: str, add_special_tokens: bool) -> Any:
        """Only the library's functions for batches let other threads run."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"the prompt is not valid Unicode at character {error.start}") from None
        with _blaming_the_file("encode the prompt"):
            return encode_batch([text], add_special_tokens=add_special_tokens)[0]

    def decode(self, ids: Sequence[int], *, skip_special_tokens: bool = True) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens))

    def added_tokens(self) -> dict[str, int]:
        added = self._tokenizer.get_added_tokens_decoder()
        return {token.content: token_id for token_id, token in added.items()}

    def vocabulary(self) -> dict[str, int]:
        return dict(self._tokenizer.get_vocab(with_added_tokens=True))

    def to_json(self) -> str:
        return str(self._tokenizer.to_str())

    def has_text(self, token_id: int) -> bool:
        """False for special tokens, and for the rows that pad an embedding table."""
        return token_id not in self._special and self._tokenizer.id_to_token(token_id) is not None


@contextlib.contextmanager
def _blaming_the_file(action: str) -> Iterator[None]:
    """The library raises a bare Exception, or for a panic a BaseException that cannot be imported."""
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise InputError(f"tokenizer.json cannot {action}: {one_line(error)}") from None


def load_tokenizer(folder: Path) -> Tokenizer | None:
    definition = read_text(folder / "tokenizer.json")
    if definition is None:
        return None
    return Tokenizer(definition, read_json(folder / "tokenizer_config.json").get("added_tokens_decoder"))
