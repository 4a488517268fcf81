"""The arguments that several commands share."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any

import typer

from onekernel import _values
from onekernel._errors import InputError
from onekernel._options import Options
from onekernel._sampling import SamplingParams

Model = Annotated[str, typer.Argument(metavar="MODEL", help="A Hugging Face id or a folder.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
TokenIds = Annotated[str | None, typer.Option(metavar="1,2,3", help="The prompt, as token ids.")]


def parse_token_ids(text: str) -> list[int]:
    """Also takes a list as Python or `--json` prints it."""
    inside = text.strip().removeprefix("[").removesuffix("]").strip().removesuffix(",")
    words = re.split(r"\s*,\s*|\s+", inside) if inside else []
    for word in words:
        if not re.fullmatch(r"-?[0-9]{1,20}", word):
            raise InputError(f"--token-ids has {word[:30]!r}, but must be integers such as 1,2,3")
    return _values.token_ids("--token-ids", map(int, words))


def _engine(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel="Engine")


def _speculation(help: str, metavar: str | None = None) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel="Speculation")


def _sampling(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel="Sampling")


def _engine_options(
    device: Annotated[str, _engine("auto, cuda or cpu.")] = "auto",
    dtype: Annotated[str, _engine("auto, bfloat16, float16, or on the CPU float32.")] = "auto",
    max_model_len: Annotated[int | None, _engine("The context in tokens; by default the model's.")] = None,
    max_num_seqs: Annotated[int | None, _engine("The most requests that run at once, up to 64.")] = None,
    kv_cache_tokens: Annotated[
        int | None, _engine("The positions in the KV cache, for all requests.")
    ] = None,
    gpu_memory_utilization: Annotated[
        float | None, _engine("Or let it fill this share of the free GPU memory.")
    ] = None,
    enable_prefix_caching: Annotated[bool, _engine("Reuse the cache of a prompt's beginning.")] = True,
    threads: Annotated[int | None, _engine("CPU workers; by default one a core.")] = None,
    random_weights: Annotated[
        bool, _engine("Use random weights, and read only config.json.", "--random-weights")
    ] = False,
    draft: Annotated[
        list[str] | None, _speculation("What proposes tokens. May be repeated.", metavar="MODEL|ngram")
    ] = None,
    draft_nodes: Annotated[
        int | None, _speculation("The most tokens in a tree; by default 16, or 8 on the CPU.")
    ] = None,
    draft_depth: Annotated[int | None, _speculation("The most proposed on a path; by default 5.")] = None,
    draft_branches: Annotated[
        int | None, _speculation("The most proposed after one token; by default 4.")
    ] = None,
    draft_adapts: Annotated[bool, _speculation("Let the depth follow acceptance and times.")] = True,
    draft_sampling: Annotated[
        str, _speculation("identical keeps the tokens, and multi-step their distribution.")
    ] = "identical",
    quantization: Annotated[str, _engine("auto, none, lossless, fp8 or int4: for 16-bit weights.")] = "auto",
    quantize_head: Annotated[
        bool, _engine("Make the output head fp8 or int4 too.", "--quantize-head")
    ] = False,
    tensor_parallel_size: Annotated[int, _engine("The GPUs to divide the model among, up to 8.")] = 1,
    frontend: Annotated[str, _engine("auto, builtin, or torch to capture the model.")] = "auto",
    tuned: Annotated[bool, _engine("Use the plan that tune has stored, if any.")] = True,
) -> Options:
    return Options(**locals())


def _sampling_params(
    max_tokens: Annotated[int, _sampling("The most new tokens.")] = 512,
    temperature: Annotated[
        float | None, _sampling("By default 0, which is greedy, or 1 if a filter below is set.")
    ] = None,
    top_k: Annotated[int, _sampling("Keep this many of the likeliest tokens; 0 keeps all.")] = 0,
    top_p: Annotated[float, _sampling("Keep the fewest tokens with this share of the probability.")] = 1.0,
    min_p: Annotated[float, _sampling("Drop tokens less likely than this share of the likeliest.")] = 0.0,
    seed: Annotated[int | None, _sampling("Sample the same tokens on every run.")] = None,
    stop: Annotated[list[str] | None, _sampling("End before this text. May be repeated.")] = None,
    ignore_eos: Annotated[bool, _sampling("Go on past the model's EOS tokens.", "--ignore-eos")] = False,
) -> SamplingParams:
    if temperature is None:
        temperature = 1.0 if top_k > 0 or top_p < 1 or min_p > 0 else 0.0
    return SamplingParams(**locals())


_GROUPS: dict[type, Callable[..., object]] = {Options: _engine_options, SamplingParams: _sampling_params}


def with_option_groups(command: Callable[..., int | None]) -> Callable[..., int | None]:
    """Shows typer a parameter of type Options or SamplingParams as the flags that make one."""
    own: list[inspect.Parameter] = []
    groups: dict[str, Callable[..., object]] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        if parameter.annotation in tuple(_GROUPS):
            groups[name] = _GROUPS[parameter.annotation]
        else:
            own.append(parameter)
    flags = {name: inspect.signature(make).parameters for name, make in groups.items()}

    @functools.wraps(command)
    def wrapper(**values: Any) -> int | None:
        made = {
            name: make(**{flag: values.pop(flag) for flag in flags[name]}) for name, make in groups.items()
        }
        return command(**values, **made)

    parameters = own + [flag for group in flags.values() for flag in group.values()]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
