"""Where a traced step's time went.

A trace has three moments of a task, so it can tell waiting from running, but not reading weights from
multiplying by them. So a task's run counts as streaming if its stage has a matrix, and else as computing.
"""

import dataclasses
import itertools
from collections.abc import Sequence

from onekernel.page._trace import Outline, Times


@dataclasses.dataclass
class Split:
    """In nanoseconds."""

    streaming: float = 0
    computing: float = 0
    waiting: float = 0
    idle: float = 0  # a worker is in no task

    def add(self, streams: bool, *, waiting: float, running: float) -> None:
        self.waiting += waiting
        if streams:
            self.streaming += running
        else:
            self.computing += running


@dataclasses.dataclass(frozen=True)
class Link:
    """The part of a task that is on the critical path. Each begins where the one before ends."""

    task: int
    begin: int
    ready: int
    end: int


def step_time(times: Sequence[Times]) -> int:
    return max(task.finished for task in times)


def critical_path(outline: Outline, times: Sequence[Times]) -> list[Link]:
    """Back from the task that finished last, through whatever each task needed that finished last.

    A task needs the producers of its events, and the task before it on its worker.
    """
    before = {late: early for tasks in outline["workers"] for early, late in itertools.pairwise(tasks)}

    def finished(task: int) -> int:
        return times[task].finished

    path = []
    end = step_time(times)
    task: int | None = max(reversed(range(len(times))), key=finished)
    while task is not None:
        waits = outline["tasks"][task]["waits"]
        needed = [producer for event in waits for producer in outline["events"][event]["producers"]]
        last = max([before[task], *needed] if task in before else needed, key=finished, default=None)
        # Polled data arrives before its producer notes that it has finished.
        begin = 0 if last is None else min(finished(last), end)
        path.append(Link(task, begin, min(max(times[task].ready, begin), end), end))
        task, end = last, begin
    return path[::-1]


def _streams(outline: Outline, task: int) -> bool:
    return bool(outline["stages"][outline["tasks"][task]["stage"]]["streams"])


def split_of_path(outline: Outline, path: Sequence[Link]) -> Split:
    split = Split()
    for link in path:
        split.add(
            _streams(outline, link.task), waiting=link.ready - link.begin, running=link.end - link.ready
        )
    return split


def split_of_mean_worker(outline: Outline, times: Sequence[Times]) -> Split:
    split = Split()
    workers = len(outline["workers"])
    for task, (started, ready, finished) in enumerate(times):
        split.add(
            _streams(outline, task), waiting=(ready - started) / workers, running=(finished - ready) / workers
        )
    split.idle = step_time(times) - sum(task.finished - task.started for task in times) / workers
    return split
