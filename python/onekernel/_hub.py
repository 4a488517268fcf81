"""Finds a model's folder, and downloads what is needed of it from the Hugging Face hub."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from onekernel._errors import Error, InputError, one_line
from onekernel._files import read_json, read_text
from onekernel._progress import log, size

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_SINGLE_FILE = "model.safetensors"
_INDEX_FILE = "model.safetensors.index.json"
_SMALL_FILES = [
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
]


def _can_be_a_path(name: str) -> bool:
    try:
        return bool(name) and b"\0" not in os.fsencode(name)
    except UnicodeEncodeError:
        return False


def find_model(model: str | os.PathLike[str], check_config: Callable[[Path], None] | None) -> Path:
    """`check_config` may refuse a model before its weights are fetched. Without it, only config.json is."""
    return _find(model, lambda repo_id: _download(repo_id, check_config))


def find_tokenizer(model: str | os.PathLike[str], commit: str | None = None) -> Path:
    return find_without_weights(model, "tokenizer.json", commit)


def find_without_weights(
    model: str | os.PathLike[str], required: str = "config.json", commit: str | None = None
) -> Path:
    def download(repo_id: str) -> Path:
        repo = _Repo(repo_id, commit)
        folder = repo.require(required).parent
        for name in _SMALL_FILES:
            repo.fetch(name)
        return folder

    return _find(model, download)


def _find(model: str | os.PathLike[str], download: Callable[[str], Path]) -> Path:
    name = os.fsdecode(model)
    if not _can_be_a_path(name):
        raise InputError(f"the model is {name!r}, but must be a Hugging Face id or a folder")
    # Unlike Path's methods, these never raise.
    folder = os.path.expanduser(name)  # noqa: PTH111
    if isinstance(model, str) and _HUB_ID.fullmatch(name) and not os.path.exists(folder):  # noqa: PTH110
        return download(name)
    if os.path.isdir(Path(folder, "snapshots")) and (commit := read_text(Path(folder, "refs", "main"))):  # noqa: PTH112
        return Path(folder, "snapshots", commit.strip())
    return Path(folder)


def _download(repo_id: str, check_config: Callable[[Path], None] | None) -> Path:
    repo = _Repo(repo_id)
    folder = repo.require("config.json").parent
    if check_config is None:
        return folder
    check_config(folder)

    for name in _SMALL_FILES:
        repo.fetch(name)
    if repo.fetch(_SINGLE_FILE) is None:
        index = repo.fetch(_INDEX_FILE)
        if index is None and repo.offline:
            raise InputError(f"the weights of {repo_id} are not in the cache, and the hub cannot be reached")
        if index is None:
            raise InputError(f"{repo_id} has no {_SINGLE_FILE} or {_INDEX_FILE}: use a safetensors release")
        # The core says what is wrong with an index that names anything else.
        shards = read_json(index).get("weight_map")
        names = shards.values() if isinstance(shards, dict) else []
        for name in sorted({name for name in names if isinstance(name, str)}):
            if not name.startswith("/") and ".." not in name:
                repo.require(name)
    if repo.offline:
        log.warning("the hub cannot be reached, so only the cached files of %s are used", repo_id)
    return folder


def _announcing_bar(name: str) -> Any:
    """The hub's bar only shows on a terminal, so a download of weights is also logged as it starts."""
    from huggingface_hub.utils.tqdm import tqdm

    class Bar(tqdm):
        announced = not name.endswith(".safetensors")

        def __init__(self, *arguments: Any, **options: Any) -> None:
            if not Bar.announced:
                Bar.announced = True
                total = options.get("total")
                log.info("downloading %s%s", one_line(name), f" ({size(total)})" if total else "")
            super().__init__(*arguments, **options)  # type: ignore[no-untyped-call]

    return Bar


class _Repo:
    """The files of one commit, which the first fetch settles."""

    def __init__(self, repo_id: str, commit: str | None = None) -> None:
        self.repo_id = repo_id
        self.commit = commit
        self.offline = False

    def require(self, name: str) -> Path:
        if path := self.fetch(name):
            return path
        if self.offline:
            raise InputError(
                f"{self.repo_id} is not a folder, the hub cannot be reached, and {name!r} is not cached"
            )
        raise InputError(f"{self.repo_id} is not a folder, and the hub has no {name!r} for it")

    def fetch(self, name: str) -> Path | None:
        """None if the repository has no such file, or the hub is out of reach and the cache lacks it."""
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        if self.commit and (known := try_to_load_from_cache(self.repo_id, name, revision=self.commit)):
            return Path(known) if isinstance(known, str) else None  # the cache also remembers absence
        try:
            path = Path(
                hf_hub_download(
                    self.repo_id,
                    name,
                    revision=self.commit,
                    local_files_only=self.offline,
                    tqdm_class=_announcing_bar(name),
                )
            )
        except errors.LocalEntryNotFoundError as error:
            # A mirror answers with a bare status, which the library takes for a lost connection.
            status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
            if status == 404:
                return None
            if status == 403:
                raise InputError(
                    f"{self.repo_id} is not a folder, and the hub refuses access to it (403)"
                ) from None
            self.offline = True
            return None
        except errors.EntryNotFoundError:
            return None
        except errors.GatedRepoError:
            raise InputError(
                f"{self.repo_id} is gated: accept its terms on the hub, and run `hf auth login`"
            ) from None
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            raise InputError(
                f"{self.repo_id} is neither a folder nor a model on the hub that you can read"
            ) from None
        except Exception as error:  # the hub's transports each have errors of their own
            raise Error(f"downloading {name!r} of {self.repo_id} failed: {one_line(error)}") from error
        self.commit = self.commit or path.parent.name
        return path
