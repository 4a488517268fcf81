"""Text to token ids and back, by a folder's tokenizer.json."""

from collections.abc import Sequence
from pathlib import Path

from onekernel._errors import InputError, one_line
from onekernel._files import read_text


class Tokenizer:
    def __init__(self, definition: str) -> None:
        import tokenizers

        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(definition)
        except Exception as error:  # the library raises no narrower kind
            raise InputError(f"tokenizer.json cannot be read: {one_line(error)}") from None
        # A file saved during training may still ask for these, and they would change a prompt.
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        added = self._tokenizer.get_added_tokens_decoder()
        self._special = {token_id for token_id, token in added.items() if token.special}

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"the prompt is not valid Unicode at character {error.start}") from None
        try:
            return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)
        except Exception as error:
            raise InputError(f"tokenizer.json cannot encode the prompt: {one_line(error)}") from None

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(ids))

    def has_text(self, token_id: int) -> bool:
        """False for special tokens, and for the rows that pad an embedding table."""
        return token_id not in self._special and self._tokenizer.id_to_token(token_id) is not None


def load_tokenizer(folder: Path) -> Tokenizer | None:
    definition = read_text(folder / "tokenizer.json")
    return None if definition is None else Tokenizer(definition)
