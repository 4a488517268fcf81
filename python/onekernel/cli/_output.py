"""How commands write their results."""

import json
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path

from onekernel import _core
from onekernel._core.tuning import Tuned
from onekernel._errors import InputError, one_line

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def print_json(result: Mapping[str, object]) -> None:
    # JSON has no infinity or NaN.
    finite = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in result.items()}
    print(json.dumps(finite), flush=True)


def print_table(rows: Mapping[str, object]) -> None:
    width = max(map(len, rows))
    print("\n".join(f"{name:<{width}}  {value}" for name, value in rows.items()), flush=True)


def for_terminal(text: str) -> str:
    """A model's words must not move the cursor or retitle the window."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text.replace("\r", ""))


def device_fields(engine: _core.Engine | Tuned) -> dict[str, object]:
    info = engine.info
    return {
        "device": info.device.name,
        "device_name": info.device_name,
        "workers": info.workers,
        "dtype": info.dtype.name,
    }


def describe_device(engine: _core.Engine | Tuned) -> str:
    info = engine.info
    return f"{info.device.name} ({info.device_name}) in {info.dtype.name}"


def check_writable(path: Path) -> None:
    """For refusing before the work, without touching a file that is there."""
    place = path if os.access(path, os.F_OK) else path.parent
    if not os.access(place, os.W_OK) or place.is_dir() == (place == path):
        raise InputError(
            f"cannot write {one_line(path)}: name a file in a folder that exists and is writable"
        )
