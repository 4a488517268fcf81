"""How tokens are chosen, and where generation ends."""

import dataclasses
import reprlib
import sys
from collections.abc import Mapping, Sequence

from onekernel import _core, _values
from onekernel._errors import InputError


@dataclasses.dataclass(kw_only=True)
class SamplingParams:
    """The names and defaults are vLLM's.

    Attributes:
        max_tokens: The most new tokens, or None for the rest of the context.
        temperature: 0 is greedy.
        top_k: Keep this many of the likeliest tokens; 0 keeps all.
        top_p: Then keep the fewest tokens that have this share of the probability.
        min_p: Then drop tokens less likely than this share of the likeliest.
        seed: Gives the same tokens on every run.
        stop: Strings that end generation, and are left out of the text.
        stop_token_ids: Ids that end generation, besides the model's EOS ids.
        ignore_eos: Go on past the model's EOS ids.
        logprobs: Report each chosen token's log probability, and those of this many of the likeliest.
        prompt_logprobs: The same for the prompt's tokens. With it, `max_tokens` may be 0.
        presence_penalty: Taken from the logit of each token that has been chosen; -2 to 2.
        frequency_penalty: The same, for each time that it has been chosen.
        repetition_penalty: Above 1, makes the tokens of the prompt and of the completion less likely.
        logit_bias: Added to the logits of at most 1024 token ids.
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
    prompt_logprobs: int | None = None
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: Mapping[int, float] | None = None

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
    if params.prompt_logprobs is not None:
        core.prompt_logprobs = _values.integer("prompt_logprobs", params.prompt_logprobs, bits=32)
    core.presence_penalty = _values.real("presence_penalty", params.presence_penalty)
    core.frequency_penalty = _values.real("frequency_penalty", params.frequency_penalty)
    core.repetition_penalty = _values.real("repetition_penalty", params.repetition_penalty)
    if params.logit_bias is not None:
        core.logit_bias = _biases(params.logit_bias)
    core.check()
    return core


def _biases(given: object) -> dict[int, float]:
    if not isinstance(given, Mapping):
        raise InputError(f"logit_bias is {reprlib.repr(given)}, but must be a dict from token id to number")
    return {
        _values.integer("a token id in logit_bias", key, bits=32): _values.real(
            "a value in logit_bias", value
        )
        for key, value in given.items()
    }


def stop_strings(params: SamplingParams) -> list[str]:
    if params.stop is None:
        return []
    stops = [params.stop] if isinstance(params.stop, str) else params.stop
    if not isinstance(stops, Sequence) or not all(isinstance(stop, str) and stop for stop in stops):
        raise InputError(f"stop is {reprlib.repr(params.stop)}, but must be one or more non-empty strings")
    return list(stops)
