"""What the server knows of its model, apart from the engine."""

import dataclasses
import math
import reprlib
from collections.abc import Sequence
from typing import Any

from onekernel import _core, _values
from onekernel._errors import InputError
from onekernel._files import read_json
from onekernel._sampling import SamplingParams
from onekernel._source import Source
from onekernel.server._calls import FORMATS, format_of
from onekernel.server._errors import ApiError
from onekernel.server._grammar import Vocabulary

_MODEL_DEFAULTS = ["temperature", "top_k", "top_p", "min_p", "repetition_penalty"]
# Cutting a text changes its tokens only near the cut, and by fewer than this.
_CUT_MARGIN = 256


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `onekernel serve` that are not the engine's or the socket's."""

    served_model_name: Sequence[str] = ()
    api_key: Sequence[str] = ()
    max_requests: int = 1024
    shutdown_timeout: float = 10.0
    generation_config: str = "auto"
    tool_call_parser: str = "auto"

    def __post_init__(self) -> None:
        for name in ("served_model_name", "api_key"):
            values = getattr(self, name)
            values = [values] if isinstance(values, str) else values
            if not isinstance(values, Sequence) or not all(isinstance(v, str) and v.strip() for v in values):
                raise InputError(f"{name} must be one or more strings that are not empty")
            object.__setattr__(self, name, values)
        if _values.integer("max_requests", self.max_requests) < 1:
            raise InputError(f"max_requests is {self.max_requests}, but must be at least 1")
        if not 0 <= _values.real("shutdown_timeout", self.shutdown_timeout) < math.inf:
            raise InputError(f"shutdown_timeout is {self.shutdown_timeout}, but must be seconds from 0 up")
        _values.choice("generation_config", self.generation_config, ["auto", "vllm"])
        _values.choice("tool_call_parser", self.tool_call_parser, ["auto", *FORMATS])


class ServedModel:
    """Reads every file when it is made, so that a damaged one is refused at the start."""

    def __init__(self, source: Source, name: str, settings: Settings) -> None:
        self.source = source
        self.names = list(settings.served_model_name) or [name]
        self.context = source.checkpoint.max_model_len
        self.tokenizer = source.tokenizer
        self._vocabulary: Vocabulary | None = None
        if self.tokenizer:
            eos_ids = source.checkpoint.stop_ids(_core.SamplingParams())
            self._vocabulary = Vocabulary(self.tokenizer, source.checkpoint.vocab_size, eos_ids)

        template = source.chat_template
        self.call_format = FORMATS.get(settings.tool_call_parser) or format_of(
            template.source if template else ""
        )
        # A call's markers are text to its parser even where the tokenizer calls them special.
        self.call_markers: dict[int, str] = {}
        if self.tokenizer and (form := self.call_format):
            for text, token_id in self.tokenizer.added_tokens().items():
                if text in (form.opener, form.closer) and not self.tokenizer.has_text(token_id):
                    self.call_markers[token_id] = text

        self.defaults: dict[str, Any] = {}
        if settings.generation_config == "auto" and source.folder:
            config = read_json(source.folder / "generation_config.json")
            self.defaults = {name: config[name] for name in _MODEL_DEFAULTS if config.get(name) is not None}
            try:
                SamplingParams(**self.defaults)
            except InputError as error:
                raise InputError(f"generation_config.json: {error}") from None

    def check_name(self, name: str | None) -> str:
        if name and name not in self.names:
            message = f"there is no model {reprlib.repr(name)}: /v1/models lists what is served"
            raise ApiError(404, message, param="model", code="model_not_found")
        return name or self.names[0]

    def require_vocabulary(self, purpose: str) -> Vocabulary:
        if self._vocabulary is None:
            raise InputError(f"{purpose} needs a tokenizer, and the model has no tokenizer.json")
        return self._vocabulary

    def token_bytes(self, token_id: int) -> bytes | None:
        return self._vocabulary.bytes_of(token_id) if self._vocabulary else None

    def encode(self, text: str, *, add_special_tokens: bool) -> list[int]:
        """Tries the start of a long text first, so that the work of a refusal follows the context's size."""
        if self.tokenizer is None:
            raise InputError("a text prompt needs a tokenizer, and the model has none: send token ids")
        size = 8 * (self.context + _CUT_MARGIN)
        while size < len(text):
            if len(self.tokenizer.encode(text[:size])) > self.context + _CUT_MARGIN:
                raise self.too_long(f"the prompt has over {self.context} tokens")
            size *= 2
        return self.tokenizer.encode(text, add_special_tokens=add_special_tokens)

    def too_long(self, what: str) -> ApiError:
        # Clients look for these words to know that they must shorten a conversation.
        message = f"{what}, but this model's maximum context length is {self.context} tokens"
        return ApiError(400, message, code="context_length_exceeded")
