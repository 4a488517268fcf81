"""What `torch.compile` passes on as `mode` and `options`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from onekernel._errors import InputError
from onekernel.backend._launch import Settings

# They choose between launch costs and tuning that one kernel does not have, so they all mean the same.
MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


@dataclasses.dataclass(frozen=True)
class Options:
    strict: bool = False
    freeze: bool = False
    kernel: Settings = ()


def parse_options(mode: str | None, options: Mapping[str, object] | None) -> Options:
    if mode is not None and mode not in MODES:
        raise InputError(f"mode {mode!r} is not supported (supported: {', '.join(MODES)})")
    if not isinstance(options, Mapping | None):
        raise InputError(f"options must be a dict, not {type(options).__name__}")
    known = [field.name for field in dataclasses.fields(Options)]
    values: dict[str, Any] = {}
    for name, value in (options or {}).items():
        if name not in known:
            raise InputError(f"option {name!r} is not supported (supported: {', '.join(known)})")
        values[name] = _settings(value) if name == "kernel" else _switch(name, value)
    return Options(**values)


def _switch(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"option {name!r} must be True or False, not {value!r}")
    return value


def _settings(value: object) -> Settings:
    """The core knows their names and ranges."""
    if not isinstance(value, Mapping) or not all(
        isinstance(name, str) and isinstance(number, int) and 0 <= number < 2**31
        for name, number in value.items()
    ):
        raise InputError(f"option 'kernel' must be a dict of names and counts, not {value!r}")
    return tuple(value.items())
