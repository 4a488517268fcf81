"""The command that searches for a faster plan."""

import collections
from typing import Annotated

import typer

from onekernel._core import tuning
from onekernel._errors import InputError, one_line
from onekernel._options import Options
from onekernel._progress import log, reporting
from onekernel._ranks import rank_of_process
from onekernel._source import Source
from onekernel.cli._arguments import AsJson, Model
from onekernel.cli._output import describe_device, device_fields, print_json, print_table


def tune(
    model: Model,
    options: Options,
    budget: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long to search, once the model is loaded.")
    ] = tuning.BUDGET_SECONDS,
    forget: Annotated[bool, typer.Option("--forget", help="Remove the stored plan instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """Search for a faster plan on this device, and keep it for later runs."""
    if rank_of_process(options.tensor_parallel_size) is not None:
        raise InputError("tune runs all ranks in one process: start it without torchrun")
    source = Source(model, options)
    with reporting(source.core_options()) as core_options:
        if forget:
            removed = tuning.forget(source.checkpoint, core_options)
            if as_json:
                print_json({"removed": removed and str(removed)})
            else:
                print(f"removed {one_line(removed)}" if removed else "no tuning is stored for these options")
            return
        found = tuning.tune(source.checkpoint, core_options, budget)
    if any(attempt.verdict == tuning.Verdict.untried for attempt in found.attempts):
        log.warning("there was no time to try every candidate: give a larger --budget")
    if as_json:
        print_json(_fields(found))
    else:
        print_table(_rows(found))


def _tuned_us(found: tuning.Tuned) -> float:
    return found.default_us * (1 - found.gain)


def _fields(found: tuning.Tuned) -> dict[str, object]:
    attempts = [
        {
            "change": attempt.change,
            "stage": attempt.stage or None,
            "verdict": attempt.verdict.name,
            "predicted_gain": attempt.predicted_gain,
            "measured_gain": attempt.measured_gain,
            "fault": attempt.fault or None,
        }
        for attempt in found.attempts
    ]
    return {
        "choices": found.choices,
        "entry": str(found.entry),
        "default_us": found.default_us,
        "tuned_us": _tuned_us(found),
        "noise": found.noise,
        "seconds": found.seconds,
        "attempts": attempts,
        **device_fields(found),
    }


def _rows(found: tuning.Tuned) -> dict[str, object]:
    counts = collections.Counter(attempt.verdict for attempt in found.attempts)
    verdicts = [f"{counts[kind]} {kind.name.replace('_', ' ')}" for kind in tuning.Verdict if counts[kind]]
    rows: dict[str, object] = {
        "device": describe_device(found),
        "candidates": f"{', '.join(verdicts) or 'none'}, in {found.seconds:.1f} s",
        "default": f"{found.default_us:.1f} us a step",
    }
    if not found.choices:
        return rows | {"tuned": "no plan beat it by more than the noise, so none is stored"}
    return rows | {
        "tuned": f"{_tuned_us(found):.1f} us a step: {found.gain:.1%} less, with noise of {found.noise:.1%}",
        "choices": found.choices,
        "stored as": one_line(found.entry),
    }
