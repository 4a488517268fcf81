"""The commands that show a model's plan, and one traced step of it."""

import dataclasses
import os
from pathlib import Path
from typing import Annotated

import typer

from onekernel import _values, page
from onekernel._core.plans import Planned
from onekernel._errors import InputError, one_line
from onekernel._options import Options
from onekernel._progress import log, reporting
from onekernel._source import Source
from onekernel.cli._arguments import AsJson, Model
from onekernel.cli._bench import NewTokens, PromptTokens, start_for_timing, workload_of
from onekernel.cli._output import check_writable, device_fields, print_json, print_table

Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a self-contained page to this file.")]


def trace(
    model: Model,
    options: Options,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="The JSON file to write, for Perfetto."),
    ] = None,
    html: Html = None,
    prompt_tokens: PromptTokens = 32,
    new_tokens: NewTokens = 8,
    as_json: AsJson = False,
) -> None:
    """Time each task of the last decode step, for Perfetto or as a page."""
    if output is None and html is None:
        raise InputError("give --output, --html or both")
    _check_files({"--output": output, "--html": html})
    workload = workload_of(prompt_tokens, new_tokens)
    source = Source(model, options)
    engine = start_for_timing(source, workload)
    text = engine.trace(prompt_tokens, new_tokens).json
    if output is not None:
        output.write_text(text, encoding="utf-8")
        log.info("wrote %s: open it at https://ui.perfetto.dev", one_line(output))
    if html is not None:
        traced = page.parse_trace(text, "the trace")
        facts = traced.facts
        with reporting(source.core_options()) as core_options:
            planned = Planned(
                source.checkpoint,
                facts["target"],
                core_options,
                facts["workers"],
                reads_weights=True,
                choices=facts["tuning"],
            )
        _write_page(html, page.render(one_line(model), planned, traced))
    if as_json:
        print_json({"output": output and str(output), "html": html and str(html), **device_fields(engine)})


def explain(
    model: Model,
    options: Options,
    target: Annotated[str | None, typer.Option(help="A GPU architecture or cpu; by default sm_90.")] = None,
    source: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the generated CUDA source to this file.")
    ] = None,
    html: Html = None,
    trace: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Add this trace's times to the page, and take its target."),
    ] = None,
    show: Annotated[str | None, typer.Option(help="Print the graph, the stages or the plan instead.")] = None,
    as_json: AsJson = False,
) -> None:
    """Plan, verify and compile, with only config.json and no GPU."""
    if show is not None:
        _values.choice("--show", show, ["graph", "stages", "plan"])
    if trace is not None and html is None:
        raise InputError("--trace adds to a page: give --html too")
    _check_files({"--source": source, "--html": html}, reads=trace)
    traced = None if trace is None else page.read_trace(trace)
    target, workers = _choose_target(target, options, traced)
    on_gpu = target != "cpu"
    if source is not None and not on_gpu:
        raise InputError("--source needs a GPU target: no source is generated for the CPU")

    if traced is not None and options.quantization == "auto":
        options = dataclasses.replace(
            options, quantization="lossless" if traced.facts["lossless"] else "none"
        )

    def plan(*, reads_weights: bool) -> tuple[Source, Planned, str]:
        checked = Source(
            model, options if reads_weights else dataclasses.replace(options, random_weights=True)
        )
        with reporting(checked.core_options()) as core_options:
            choices = None if traced is None else one_line(traced.facts["tuning"])
            planned = Planned(
                checked.checkpoint, one_line(target), core_options, workers, reads_weights, choices
            )
        # Before the slow part, since it may refuse the trace.
        return checked, planned, "" if html is None else page.render(one_line(model), planned, traced)

    try:
        checked, planned, drawn = plan(reads_weights=False)
    except InputError:
        # Lossless weights that need an unusual room for patches have a plan of their own.
        if traced is None or not traced.facts["lossless"] or options.quantization != "lossless":
            raise
        checked, planned, drawn = plan(reads_weights=True)
    with reporting(checked.core_options()) as core_options:
        found = planned.explain(core_options)
    if source is not None:
        source.write_text(found.source, encoding="utf-8")
    if html is not None:
        _write_page(html, drawn)

    result: dict[str, object] = {
        "architecture": found.architecture,
        "target": target,
        "dtype": found.dtype.name,
    }
    for key in [
        "max_model_len",
        "workers",
        "stages",
        "tasks",
        "dependencies",
        "events",
        "memory_bytes",
        "bytes_per_step",
    ]:
        result[key] = getattr(found, key)
    for key in ["registers", "spill_bytes", "from_cache"]:
        result[key] = getattr(found, key) if on_gpu else None
    result["compile_seconds"] = round(found.compile_seconds, 4)
    text = None if show is None else getattr(found, f"print_{show}")()
    if as_json:
        print_json(result | ({show: text} if show else {}))
    elif text is not None:
        print(text.rstrip("\n"), flush=True)
    else:
        print_table({key.replace("_", " "): value for key, value in result.items() if value is not None})


def _choose_target(target: str | None, options: Options, traced: page.Trace | None) -> tuple[str, int | None]:
    """With its workers, unless they are the usual ones. A trace decides what the options leave open."""

    def fits_device(name: str) -> bool:
        return options.device != ("cuda" if name == "cpu" else "cpu")

    if target is None:
        target = next(filter(fits_device, [*([traced.facts["target"]] if traced else []), "sm_90", "cpu"]))
    if not fits_device(target):
        raise InputError(f"--target {one_line(target)} and --device {options.device} disagree")
    if not traced or traced.facts["target"] != target or (target == "cpu" and options.threads is not None):
        return target, None
    return target, traced.facts["workers"]


def _check_files(written: dict[str, Path | None], reads: Path | None = None) -> None:
    options = {} if reads is None else {os.path.realpath(reads): "--trace"}
    for option, path in written.items():
        if path is not None:
            check_writable(path)
            if (other := options.setdefault(os.path.realpath(path), option)) != option:
                raise InputError(f"{other} and {option} are both {one_line(path)}: give each its own file")


def _write_page(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8")
    log.info("wrote %s: open it in a browser", one_line(path))
