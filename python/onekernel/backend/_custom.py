"""What a graph's custom operators need when it is compiled for a GPU, and when it runs on the CPU."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from onekernel._core import tensor
from onekernel._errors import Error, InputError
from onekernel.capture import GraphWithCalls, TiledCall

_NOT_COMPILED = "NVRTC could not compile the kernel: "


class _Running(threading.local):
    operator: str | None = None  # whose CPU version this thread is in


_running = _Running()


def _calls_of(graph: tensor.Graph) -> list[TiledCall]:
    return list(graph.calls.values()) if isinstance(graph, GraphWithCalls) else []


def tile_runner(graph: tensor.Graph) -> Callable[[int, int, list[bytearray], bytearray], None]:
    calls = _calls_of(graph)

    def run(call: int, tile: int, regions: list[bytearray], out: bytearray) -> None:
        _running.operator = calls[call].name
        try:
            calls[call].run(tile, regions, out)
        finally:
            _running.operator = None

    return run


def check_not_nested() -> None:
    """Calls on the CPU take turns, so one inside another would wait for ever."""
    if _running.operator is not None:
        raise InputError(f"{_running.operator}: its CPU version calls a function that onekernel compiled")


@contextlib.contextmanager
def blaming_custom_source(graph: tensor.Graph) -> Iterator[None]:
    """Generated source always compiles, so a failure is in the users' part of it."""
    try:
        yield
    except Error as error:
        names = list(dict.fromkeys(call.name for call in _calls_of(graph)))
        if not names or not str(error).startswith(_NOT_COMPILED):
            raise
        message = str(error).removeprefix(_NOT_COMPILED)
        # Unbalanced braces and the assembler's errors have no line in the user's source.
        blamed = [name for name in names if f"{name}(" in message] or names
        raise InputError(f"the CUDA source of {' or '.join(blamed)} does not compile: {message}") from None
