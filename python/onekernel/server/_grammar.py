"""Holds output to a grammar, through llguidance."""

import json
from collections.abc import Sequence
from typing import Any

import llguidance

from onekernel._errors import InputError, one_line
from onekernel._tokenizer import Tokenizer
from onekernel.server import _limits

# Unbounded white space lets a weak model fill its whole answer with it.
_JSON_OPTIONS = {"whitespace_pattern": r"[\x20\x0A\x0D\x09]{1,40}"}


def json_rule(schema: dict[str, Any]) -> str:
    """The body of a Lark rule for the JSON that fits a schema."""
    own = schema.get("x-guidance")
    options = _JSON_OPTIONS | (own if isinstance(own, dict) else {})
    return "%json " + json.dumps(schema | {"x-guidance": options}, ensure_ascii=False, separators=(",", ":"))


class Guide:
    """Where one choice stands in its grammar."""

    def __init__(self, matcher: llguidance.LLMatcher, vocab_size: int) -> None:
        self._matcher = matcher
        self._vocab_size = vocab_size
        self._compute_mask()

    def copy(self) -> "Guide":
        return Guide(self._matcher.deep_copy(), self._vocab_size)

    def advance(self, token_id: int) -> None:
        self._matcher.consume_token(token_id)
        self._compute_mask()

    def _compute_mask(self) -> None:
        # The library makes room for one id more.
        self.mask = self._matcher.compute_bitmask()[: (self._vocab_size + 31) // 32 * 4]
        if self._matcher.is_error():
            raise InputError(f"the schema cannot be followed: {one_line(self._matcher.get_error()[:300])}")


class Vocabulary:
    """The bytes of each token. It is made at the start, since that holds the interpreter's lock for long."""

    def __init__(self, tokenizer: Tokenizer, size: int, eos_ids: Sequence[int]) -> None:
        self._tokenizer = tokenizer
        self._table: llguidance.LLTokenizer | None = None
        self._obstacle = None if eos_ids else "the model has no EOS token to end with"
        try:
            self._table = llguidance.LLTokenizer(tokenizer.to_json(), size, list(eos_ids) or None)
        except ValueError as error:
            self._obstacle = f"llguidance cannot use the tokenizer: {one_line(error)}"

    def bytes_of(self, token_id: int) -> bytes:
        if self._table is None:
            return self._tokenizer.decode([token_id], skip_special_tokens=False).encode()
        return self._table.decode_bytes([token_id])

    def markers(self) -> dict[str, int]:
        """The tokens such as <think>, which a grammar must name by id since no text matches them."""
        table = self._require_table()
        added = self._tokenizer.added_tokens()
        return {text: token_id for text, token_id in added.items() if table.is_special_token(token_id)}

    def guide(self, lark: str) -> Guide:
        """This can take a second, and lets other threads run."""
        if (size := len(lark.encode())) > _limits.SCHEMA_BYTES:
            raise InputError(f"the schemas have {size} bytes, but may have at most {_limits.SCHEMA_BYTES}")
        grammar = llguidance.LLMatcher.grammar_from_lark(lark)
        limits = llguidance.LLParserLimits(verbose_errors=False)
        table = self._require_table()
        return Guide(llguidance.LLMatcher(table, grammar, log_level=0, limits=limits), table.vocab_size)

    def _require_table(self) -> llguidance.LLTokenizer:
        if self._table is None or self._obstacle:
            raise InputError(f"output cannot be held to a schema, since {self._obstacle}")
        return self._table
