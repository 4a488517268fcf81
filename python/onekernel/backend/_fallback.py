"""What runs outside the kernels, and how the user hears of it."""

import dataclasses
import re
import warnings
from collections.abc import Sequence
from typing import Any

from onekernel._errors import FallbackWarning, InputError, one_line

# How many different fallbacks one message lists.
_LISTED = 3


@dataclasses.dataclass(frozen=True)
class Fallback:
    operator: str  # such as "aten.sort.default", or "graph break"
    reason: str
    location: str = ""  # in the user's source, if PyTorch knows it

    def __str__(self) -> str:
        return f"{self.operator}{self.location and f' at {self.location}'}: {self.reason}"


def fallback_of(node: Any, reason: str) -> Fallback:
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    name = str(node.target) if hasattr(node.target, "_schema") else node.target.__name__
    return Fallback(one_line(name), one_line(reason), one_line(":".join(frames[-1])) if frames else "")


def graph_break(cause: Any) -> Fallback:
    """`cause` is Dynamo's GraphCompileReason. Its first line is the cause, and the rest is advice."""
    frames = [f"{frame.filename}:{frame.lineno}" for frame in cause.user_stack]
    reason = cause.reason.strip().partition("\n")[0]
    if reason.startswith("generic_jump"):
        reason = "a branch depends on a tensor's values"
    return Fallback("graph break", one_line(reason), one_line(frames[-1]) if frames else "")


def announce(fallbacks: Sequence[Fallback], strict: bool) -> None:
    """One warning for all of them, or an InputError."""
    kinds = list({(it.operator, it.reason): it for it in fallbacks}.values())
    if not kinds:
        return
    listed = "; ".join(map(str, kinds[:_LISTED]))
    if len(kinds) > _LISTED:
        listed += f"; and {len(kinds) - _LISTED} more"
    if strict:
        raise InputError(f"strict is set, and this would run in PyTorch: {listed}")
    message = f"this runs in PyTorch, outside the kernel: {listed} (onekernel.explain lists everything)"
    warnings.warn(message, FallbackWarning, stacklevel=2)
