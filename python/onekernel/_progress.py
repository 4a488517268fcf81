"""What the core reports while it compiles and loads, shown on stderr."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator

from onekernel import _core
from onekernel._nvrtc import preload_nvrtc

log = logging.getLogger("onekernel")


@contextlib.contextmanager
def reporting(options: _core.EngineOptions) -> Iterator[_core.EngineOptions]:
    """Hooks `options` up: a bar for each phase on a terminal, and a log record elsewhere."""
    with contextlib.ExitStack() as bars:
        update: Callable[[int], None] | None = None
        current: _core.Phase | None = None

        def on_progress(phase: _core.Phase, done: int, total: int) -> None:
            nonlocal current, update
            if phase != current:
                current = phase
                bars.close()
                compiling = phase == _core.Phase.compile
                if compiling:
                    preload_nvrtc()
                title = _title(phase, total)
                if sys.stderr is not None and sys.stderr.isatty():
                    update = bars.enter_context(_bar(title, None if compiling else total))
                else:
                    log.info(title)
            if update:
                update(done)
            if done == total:
                bars.close()

        options.report_to(on_progress, lambda line: log.warning("%s", line))
        yield options


def _title(phase: _core.Phase, total: int) -> str:
    return {
        _core.Phase.compile: "preparing the kernel",
        _core.Phase.load: f"loading {size(total)} of weights",
        _core.Phase.survey: f"looking through {size(total)} of weights",
        _core.Phase.tune: f"searching for up to {total / 1e3:g} s",
    }[phase]


@contextlib.contextmanager
def busy(title: str) -> Iterator[None]:
    """A bar on a terminal. Elsewhere it is silent, so that a refusal is the only line."""
    with _bar(title, None) if sys.stderr is not None and sys.stderr.isatty() else contextlib.nullcontext():
        yield


def size(count: int) -> str:
    for unit, scale in [("GB", 1e9), ("MB", 1e6)]:
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count / 1e3:.1f} kB"


@contextlib.contextmanager
def _bar(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(title, total=total)
        yield lambda done: progress.update(task, completed=done)
