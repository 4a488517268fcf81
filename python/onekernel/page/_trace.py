"""Reads what `onekernel trace` writes, and matches it with a plan."""

import dataclasses
import json
import reprlib
from pathlib import Path
from typing import Any, NamedTuple

from onekernel._errors import InputError, one_line
from onekernel._files import read_text

# As src/engine/outline.cpp writes it.
Outline = dict[str, Any]

# For each version, the choices that make a plan as it did by default.
_DEFAULT_CHOICES = {1: "free_members=0 ", 2: ""}
# A task takes about 300.
_MOST_BYTES = 500_000_000
_FACTS: dict[str, type] = {
    "architecture": str,
    "device_name": str,
    "target": str,
    "dtype": str,
    "tuning": str,
    "lossless": bool,
    "position": int,
    "workers": int,
    "ranks": int,
    "events": int,
    "dependencies": int,
    "bytes_per_step": int,
}
_MOST_POSITION = 2**31 - 1
_MOST_WORKERS = 1024
# A step's workers give up after seconds.
_MOST_MICROSECONDS = 1e12


class Times(NamedTuple):
    """Of one task, in nanoseconds since the step's first task started."""

    started: int
    ready: int  # when it had its inputs
    finished: int


class _Record(NamedTuple):
    stage: object
    columns: object
    worker: object
    times: Times


@dataclasses.dataclass(frozen=True)
class Trace:
    name: str
    facts: dict[str, Any]
    records: list[_Record]  # for each task

    def times_for(self, outline: Outline) -> list[Times]:
        """Of each task of that plan, which must be the one that ran."""
        own = outline | {key: len(outline[key]) for key in ("workers", "events")}
        for key in ("architecture", "target", "dtype", "ranks", "workers"):
            self._expect(key, self.facts[key], own[key])
        self._expect("tasks", len(self.records), len(outline["tasks"]))
        for key in ("events", "dependencies", "bytes_per_step"):
            self._expect(key, self.facts[key], own[key])
        for worker, tasks in enumerate(outline["workers"]):
            free = 0
            for index in tasks:
                task, record = outline["tasks"][index], self.records[index]
                self._expect(f"task {index}'s stage", record.stage, outline["stages"][task["stage"]]["name"])
                self._expect(f"task {index}'s columns", record.columns, task["columns"])
                self._expect(f"task {index}'s worker", record.worker, worker)
                if record.times.started < free:
                    raise InputError(f"{self.name} is damaged: task {index} starts before its worker is free")
                free = record.times.finished
        return [record.times for record in self.records]

    def _expect(self, what: str, traced: object, planned: object) -> None:
        if traced != planned:
            raise InputError(
                f"{self.name} is a trace of another plan ({what}: {reprlib.repr(traced)}, and here "
                f"{reprlib.repr(planned)}): give the model and the options that it was made with"
            )


def read_trace(path: Path) -> Trace:
    name = one_line(path)
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{name} is not a trace: it has more than {_MOST_BYTES // 10**6} MB")
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None
    return parse_trace(read_text(path) or "", name)


def parse_trace(text: str, name: str) -> Trace:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON: {one_line(error)}") from None
    facts = document.get("otherData") if isinstance(document, dict) else None
    if not isinstance(facts, dict) or "onekernel_trace_version" not in facts:
        raise InputError(f"{name} is not a trace of onekernel's: make one with `onekernel trace`")
    version = facts["onekernel_trace_version"]
    if version not in list(_DEFAULT_CHOICES) or "target" not in facts:
        raise InputError(f"{name} is from another version of onekernel: make the trace again")
    facts.setdefault("tuning", "")
    facts.setdefault("lossless", False)
    try:
        _check_facts(facts)
        facts["tuning"] = _DEFAULT_CHOICES[version] + facts["tuning"]
        return Trace(name, facts, _records(document["traceEvents"]))
    except KeyError as error:
        raise InputError(f"{name} is damaged: it lacks {one_line(error)}") from None
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{name} is damaged: {one_line(error)}") from None


def _check_facts(facts: dict[str, Any]) -> None:
    limits = {"position": range(_MOST_POSITION), "workers": range(1, _MOST_WORKERS + 1)}
    for key, kind in _FACTS.items():
        if type(facts[key]) is not kind or (key in limits and facts[key] not in limits[key]):
            raise ValueError(f"{key} is {reprlib.repr(facts[key])}")


def _records(events: list[dict[str, Any]]) -> list[_Record]:
    slices: dict[str, dict[int, dict[str, Any]]] = {"run": {}, "wait": {}}
    for event in events:
        if (of_tasks := slices.get(event.get("cat", ""))) is not None:
            task = event["args"]["task"]
            if of_tasks.setdefault(task, event) is not event:
                raise ValueError(f"task {reprlib.repr(task)} occurs twice")
    records = []
    for task in range(len(slices["run"])):
        if (run := slices["run"].get(task)) is None:
            raise ValueError(f"task {task} is missing")
        ready = _nanoseconds(run["ts"])
        started = _nanoseconds(slices["wait"].get(task, run)["ts"])
        if started > ready:
            raise ValueError(f"task {task} runs before it waits")
        times = Times(started, ready, ready + _nanoseconds(run["dur"]))
        records.append(_Record(run["args"]["stage"], run["args"]["columns"], run["tid"] - 1, times))
    return records


def _nanoseconds(microseconds: object) -> int:
    if not isinstance(microseconds, int | float) or not 0 <= microseconds < _MOST_MICROSECONDS:
        raise ValueError(f"a time is {reprlib.repr(microseconds)}")
    return round(microseconds * 1000)
