"""How tokens are chosen, and where generation ends."""

import dataclasses
import reprlib
import sys
from collections.abc import Sequence

from onekernel import _core, _values
from onekernel._errors import InputError


@dataclasses.dataclass(kw_only=True)
class SamplingParams:
    """The names and defaults are vLLM's.

    Attributes:
        max_tokens: The most new tokens, or None for the rest of the context.
        temperature: 0 is greedy, which runs as one launch.
        top_k: Keep this many of the likeliest tokens; 0 keeps all.
        top_p: Then keep the fewest tokens that have this share of the probability.
        min_p: Then drop tokens less likely than this share of the likeliest.
        seed: Gives the same tokens on every run.
        stop: Strings that end generation, and are left out of the text.
        stop_token_ids: Ids that end generation, besides the model's EOS ids.
        ignore_eos: Go on past the model's EOS ids.
        logprobs: Report each chosen token's log probability, and those of this many of the likeliest.
    """

    max_tokens: int | None = 16
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    seed: int | None = None
    stop: str | Sequence[str] | None = None
    stop_token_ids: Sequence[int] | None = None
    ignore_eos: bool = False
    logprobs: int | None = None

    def __post_init__(self) -> None:
        core_params(self)
        stop_strings(self)


def core_params(params: SamplingParams) -> _core.SamplingParams:
    if not isinstance(params, SamplingParams):
        raise InputError(f"the sampling parameters are {reprlib.repr(params)}, but must be a SamplingParams")
    core = _core.SamplingParams()
    core.max_tokens = _values.integer(
        "max_tokens", sys.maxsize if params.max_tokens is None else params.max_tokens
    )
    core.temperature = _values.real("temperature", params.temperature)
    core.top_k = _values.integer("top_k", params.top_k)
    core.top_p = _values.real("top_p", params.top_p)
    core.min_p = _values.real("min_p", params.min_p)
    core.ignore_eos = _values.flag("ignore_eos", params.ignore_eos)
    if params.seed is not None:
        core.seed = _values.integer("seed", params.seed, bits=65) % 2**64
    if params.stop_token_ids is not None:
        core.stop_token_ids = _values.token_ids("stop_token_ids", params.stop_token_ids)
    if params.logprobs is not None:
        core.logprobs = _values.integer("logprobs", params.logprobs, bits=32)
    core.check()
    return core


def stop_strings(params: SamplingParams) -> list[str]:
    if params.stop is None:
        return []
    stops = [params.stop] if isinstance(params.stop, str) else params.stop
    if not isinstance(stops, Sequence) or not all(isinstance(stop, str) and stop for stop in stops):
        raise InputError(f"stop is {reprlib.repr(params.stop)}, but must be one or more non-empty strings")
    return list(stops)
