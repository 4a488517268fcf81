"""Reads the small text files of a model's folder."""

import json
from pathlib import Path
from typing import Any

from onekernel._errors import InputError, one_line


def read_text(path: Path) -> str | None:
    """None if there is no such file. A BOM and CRLF read like a clean file."""
    if not path.exists() and not path.is_symlink():
        return None
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {one_line(path)}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path.name}: byte {error.start} is not UTF-8; save the file as UTF-8") from None
    if text.startswith("version https://git-lfs"):
        raise InputError(f"{path.name} is a Git LFS pointer: run `git lfs pull` in the model's folder")
    return text


def read_json(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    text = read_text(path)
    try:
        contents = {} if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path.name} is not valid JSON: {one_line(error)}") from None
    if not isinstance(contents, dict):
        raise InputError(f"{path.name} must hold a JSON object")
    return contents
