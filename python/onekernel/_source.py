"""A model that has been found and checked, but not loaded."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from onekernel import _core, _values
from onekernel._errors import InputError, one_line
from onekernel._hub import find_model
from onekernel._options import Options
from onekernel._progress import reporting
from onekernel._tokenizer import Tokenizer, load_tokenizer

if TYPE_CHECKING:
    from onekernel._chat import ChatTemplate

Prompt = str | Sequence[int]


class Source:
    """Everything about a request can be checked against this, before the slow work of `start`."""

    def __init__(self, model: object, options: Options) -> None:
        self._options = options
        folder = find_model(model, options.to_core())
        self.checkpoint = _core.Checkpoint(folder, options.to_core())
        # The chat template is read on first use, when the working directory may be another.
        self.folder = folder.absolute()

    def start(self, tuning: _core.Tuning | None = None) -> _core.Engine:
        with reporting(self._options.to_core()) as options:
            return _core.Engine(self.checkpoint, options, tuning or _core.Tuning())

    @functools.cached_property
    def tokenizer(self) -> Tokenizer | None:
        return load_tokenizer(self.folder)

    @functools.cached_property
    def chat_template(self) -> "ChatTemplate | None":
        from onekernel._chat import load_chat_template

        return load_chat_template(self.folder)

    def require_tokenizer(self, purpose: str) -> Tokenizer:
        if self.tokenizer is None:
            raise InputError(
                f"{purpose} needs a tokenizer, and {one_line(self.folder)} has no tokenizer.json: use token "
                "ids, or save one there with transformers' AutoTokenizer"
            )
        return self.tokenizer

    def require_chat_template(self) -> "ChatTemplate":
        if self.chat_template is None:
            raise InputError(
                f"{one_line(self.folder)} has no chat template: use a chat model, or a raw prompt"
            )
        return self.chat_template

    def encode(self, prompt: Prompt) -> list[int]:
        if isinstance(prompt, str):
            return self.require_tokenizer("a text prompt").encode(prompt)
        return _values.token_ids("the prompt", prompt)

    def encode_chat(
        self, messages: Sequence[Mapping[str, Any]], variables: Mapping[str, Any] | None = None
    ) -> list[int]:
        text = self.require_chat_template().render(messages, variables)
        # The template writes BOS itself.
        return self.require_tokenizer("a conversation").encode(text, add_special_tokens=False)
