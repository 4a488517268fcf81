"""What `torch.compile` passes on as `mode` and `options`."""

import dataclasses
from collections.abc import Mapping

from onekernel._errors import InputError

# They choose between launch costs and tuning that one kernel does not have, so they all mean the same.
MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


@dataclasses.dataclass(frozen=True)
class Options:
    strict: bool = False
    freeze: bool = False


def parse_options(mode: str | None, options: Mapping[str, object] | None) -> Options:
    if mode is not None and mode not in MODES:
        raise InputError(f"mode {mode!r} is not supported (supported: {', '.join(MODES)})")
    if not isinstance(options, Mapping | None):
        raise InputError(f"options must be a dict, not {type(options).__name__}")
    known = [field.name for field in dataclasses.fields(Options)]
    values = {}
    for name, value in (options or {}).items():
        if name not in known:
            raise InputError(f"option {name!r} is not supported (supported: {', '.join(known)})")
        if not isinstance(value, bool):
            raise InputError(f"option {name!r} must be True or False, not {value!r}")
        values[name] = value
    return Options(**values)
