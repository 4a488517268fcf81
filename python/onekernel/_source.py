"""A model that has been found and checked, but not loaded."""

import functools
import os
import reprlib
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onekernel import _core, _values
from onekernel._drafts import check_tokenizers, find_draft
from onekernel._errors import Error, InputError, one_line
from onekernel._frontends import check_folder, check_object, find_folder
from onekernel._hub import find_tokenizer
from onekernel._options import Options
from onekernel._progress import reporting
from onekernel._ranks import Peers, rank_of_process
from onekernel._tokenizer import Tokenizer, load_tokenizer

if TYPE_CHECKING:
    from onekernel._chat import ChatTemplate

Prompt = str | Sequence[int]


def _folder_named_by(model: object) -> Path | None:
    """A model of transformers' remembers the folder, or the hub's commit, that it was loaded from."""
    name = getattr(model, "name_or_path", None)
    commit = getattr(getattr(model, "config", None), "_commit_hash", None)
    if not isinstance(name, str) or not (commit or os.path.isdir(name)):  # noqa: PTH112
        return None
    try:
        return find_tokenizer(name, commit)
    except Error:
        return None  # token ids still work, and a text prompt is refused


class Source:
    """Everything about a request can be checked against this, before the slow work of `start`."""

    def __init__(self, model: object, options: Options, tokenizer: object = None) -> None:
        self._options = options
        # Where the tokenizer and the chat template are. That is the model's own folder, unless one is given.
        self.folder = None if tokenizer is None else self._folder_of(tokenizer)
        if isinstance(model, str | os.PathLike):
            check_tokenizers(self.folder or model, options)
            folder = find_folder(model, options)
            self.checkpoint = check_folder(folder, options)
            self.folder = self.folder or folder
        else:
            self.folder = self.folder or _folder_named_by(model)
            check_tokenizers(self.folder, options)
            self.checkpoint = check_object(model, options, tokenizer)
        self.drafts = [find_draft(draft, self.checkpoint, options) for draft in options.drafts]
        # The chat template is read on first use, when the working directory may be another.
        self.folder = self.folder and self.folder.absolute()

    def _folder_of(self, tokenizer: object) -> Path:
        if isinstance(tokenizer, str | os.PathLike):
            folder = find_tokenizer(tokenizer)
        else:
            folder = Path(tempfile.mkdtemp(prefix="onekernel-"))
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            if hasattr(tokenizer, "save_pretrained"):
                tokenizer.save_pretrained(folder)
            elif hasattr(tokenizer, "to_str"):
                (folder / "tokenizer.json").write_text(tokenizer.to_str(), encoding="utf-8")
        if not os.path.exists(folder / "tokenizer.json"):  # noqa: PTH110 (this one never raises)
            raise InputError(
                f"the tokenizer is {reprlib.repr(tokenizer)}, but must be an id or a folder that has a "
                "tokenizer.json, or an object of transformers or tokenizers"
            )
        return folder

    @property
    def options(self) -> Options:
        return self._options

    def core_options(self) -> _core.EngineOptions:
        core = self._options.to_core()
        core.speculation = self._options.speculation()
        for draft in self.drafts:
            core.speculation.add_draft(draft)
        return core

    def start(self, tuning: _core.Tuning | None = None, *, cache_tokens: int = 0) -> _core.Engine:
        """Unless the options size the KV cache, it holds one context or `cache_tokens`, whichever is more.

        Under torchrun it returns only in rank 0.
        """
        core = self.core_options()
        is_sized = core.kv_cache_tokens is not None or core.gpu_memory_utilization is not None
        if not is_sized and cache_tokens > self.checkpoint.max_model_len:
            core.kv_cache_tokens = cache_tokens
        rank = rank_of_process(core.tensor_parallel_size)
        peers = None if rank is None else Peers(rank)
        with reporting(core) as options:
            if peers is None or rank == 0:
                return _core.Engine(self.checkpoint, options, tuning or _core.Tuning(), peers)
            _core.follow(self.checkpoint, options, tuning or _core.Tuning(), peers)
        raise SystemExit(0)

    @functools.cached_property
    def tokenizer(self) -> Tokenizer | None:
        return load_tokenizer(self.folder) if self.folder else None

    @functools.cached_property
    def chat_template(self) -> "ChatTemplate | None":
        from onekernel._chat import load_chat_template

        return load_chat_template(self.folder) if self.folder else None

    def require_tokenizer(self, purpose: str) -> Tokenizer:
        if self.folder is None:
            raise InputError(
                f"{purpose} needs a tokenizer, and the model names none: use token ids, or give LLM a "
                "`tokenizer`"
            )
        if self.tokenizer is None:
            raise InputError(
                f"{purpose} needs a tokenizer, and {one_line(self.folder)} has no tokenizer.json: use token "
                "ids, or save one there with transformers' AutoTokenizer"
            )
        return self.tokenizer

    def require_chat_template(self) -> "ChatTemplate":
        if self.chat_template is None:
            raise InputError(
                f"{one_line(self.folder or 'the model')} has no chat template: "
                "use a chat model, or a raw prompt"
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
