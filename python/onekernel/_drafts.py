"""Finds the drafts' folders, and refuses a draft that does not suit the model."""

import contextlib
import os
import reprlib
from collections.abc import Iterator
from pathlib import Path

from onekernel import _core
from onekernel._errors import InputError, one_line
from onekernel._hub import find_model, find_without_weights
from onekernel._options import Draft, Options
from onekernel._tokenizer import Tokenizer, load_tokenizer


def check_tokenizers(model: Draft | None, options: Options) -> None:
    """Fetches no weights. If either has no tokenizer, as an EAGLE-3 head has none, it is taken on trust."""

    def tokenizer_of(name: Draft) -> Tokenizer | None:
        folder = find_model(name, None) if options.random_weights else find_without_weights(name)
        return load_tokenizer(folder) if os.path.isdir(folder) else None  # noqa: PTH112 (it never raises)

    drafts = [draft for draft in options.drafts if draft != _core.NGRAM]
    ours = tokenizer_of(model) if drafts and model is not None else None
    for draft in drafts:
        with _naming(draft):
            if (theirs := tokenizer_of(draft)) and ours:
                _compare(ours, theirs)


def _compare(model: Tokenizer, draft: Tokenizer) -> None:
    ours, theirs = model.vocabulary(), draft.vocabulary()
    added = model.added_tokens().keys() | draft.added_tokens().keys()
    excused = added - (ours.keys() & theirs.keys())
    different = [(i, token) for token, i in ours.items() ^ theirs.items() if token not in excused]
    if different:
        _, token = min(different)
        here, there = (f"id {ids[token]}" if token in ids else "no id" for ids in (theirs, ours))
        raise InputError(
            f"it has another tokenizer, in which {reprlib.repr(token)} has {here}, and in the model's "
            f"{there}: use a draft with the model's tokenizer, or {_core.NGRAM}"
        )


def find_draft(draft: Draft, target: _core.Checkpoint, options: Options) -> Path | str:
    """What the engine takes for it."""
    if draft == _core.NGRAM:
        return _core.NGRAM

    def check_config(folder: Path) -> None:
        target.check_draft(folder, random_weights=True)

    with _naming(draft):
        folder = find_model(draft, None if options.random_weights else check_config)
        target.check_draft(folder, options.random_weights)
    return folder.absolute()  # so that ./ngram stays a folder


@contextlib.contextmanager
def _naming(draft: Draft) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        hint = "; a draft is never captured, so it must be built in" if "model_type" in str(error) else ""
        raise InputError(f"draft {one_line(os.fsdecode(draft))}: {error}{hint}") from None
