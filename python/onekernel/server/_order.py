"""From the fields of a request to a checked order. Any thread may do this: it leaves the engine alone."""

import dataclasses
import itertools
import re
import reprlib
from typing import Any

from onekernel import _core, _values
from onekernel._errors import InputError
from onekernel._sampling import SamplingParams, core_params, stop_strings
from onekernel._text import Detokenizer
from onekernel.server import _limits
from onekernel.server._body import Fields, parse_json
from onekernel.server._grammar import Guide, json_rule
from onekernel.server._model import ServedModel
from onekernel.server._tools import Tools, read_tools

_SAMPLING = [
    *("temperature", "top_k", "top_p", "min_p", "seed", "stop_token_ids", "ignore_eos"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty"),
]
# Features of OpenAI's or vLLM's that are missing here, and the values that leave them off.
_OFF: dict[str, list[object]] = {
    "suffix": [""],
    "use_beam_search": [False],
    "length_penalty": [1],
    "min_tokens": [0],
    "bad_words": [[]],
    "skip_special_tokens": [True],
    "spaces_between_special_tokens": [True],
    "include_stop_str_in_output": [False],
    "continue_final_message": [False],
    "priority": [0],
    "store": [False],
    "service_tier": ["auto", "default"],
    "modalities": [["text"]],
}
# These label a request, and ask nothing of its answer.
_LABELS = ["user", "metadata", "safety_identifier", "prompt_cache_key"]
_ROLES = ["system", "developer", "user", "assistant", "tool"]


@dataclasses.dataclass
class Prompt:
    ids: list[int]
    # For an echo: its text, and where each token starts there.
    text: str = ""
    offsets: list[int] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(kw_only=True)
class Order:
    is_chat: bool
    model_name: str
    prompts: list[Prompt] = dataclasses.field(default_factory=list)
    n: int
    params: _core.SamplingParams
    stops: list[str]
    stop_ids: frozenset[int]
    echo: bool
    stream: bool
    final_usage: bool
    running_usage: bool
    return_token_ids: bool
    tokens_as_ids: bool
    schema: dict[str, Any] | None
    tools: Tools | None = None
    guides: list[Guide] = dataclasses.field(default_factory=list)

    @property
    def choices(self) -> int:
        return len(self.prompts) * self.n

    @property
    def needs_guides(self) -> bool:
        return self.schema is not None or (self.tools is not None and self.tools.need_grammar)


def read_completion(model: ServedModel, fields: Fields) -> Order:
    max_tokens = fields.get("max_tokens", 16)
    echo = fields.get("echo", False)
    if max_tokens < (0 if echo else 1):
        fields.refuse("max_tokens", f"is {reprlib.repr(max_tokens)}, but must be at least 1, or 0 with echo")
    order = _read_shared(model, fields, max_tokens, fields.take("logprobs", int), is_chat=False, echo=echo)
    add_special_tokens = fields.get("add_special_tokens", True)
    prompts = fields.take_any("prompt")
    if prompts is None:
        fields.refuse("prompt", "is required")
    if not isinstance(prompts, list) or not prompts or not isinstance(prompts[0], str | list):
        prompts = [prompts]
    if len(prompts) * order.n > _limits.CHOICES:
        fields.refuse(
            "prompt", f"has {len(prompts)} entries, but that times n may be at most {_limits.CHOICES}"
        )
    fields.finish()

    for given in prompts:
        ids = model.encode(given, add_special_tokens=add_special_tokens) if isinstance(given, str) else given
        prompt = Prompt(_checked_prompt(model, ids, order.params, max_tokens))
        if echo and model.tokenizer and ids:
            if isinstance(given, str):
                prompt.text = given
                prompt.offsets = model.tokenizer.offsets(given, add_special_tokens=add_special_tokens)
            else:
                detokenizer = Detokenizer(model.tokenizer, [])
                pieces = [detokenizer.add(token_id) for token_id in prompt.ids]
                prompt.text = "".join(pieces) + detokenizer.held()
                prompt.offsets = list(itertools.accumulate(map(len, pieces[:-1]), initial=0))
        elif echo:
            prompt.offsets = [0] * len(prompt.ids)
        order.prompts.append(prompt)
    if echo:
        tokens = order.n * sum(len(prompt.ids) for prompt in order.prompts)
        if (entries := tokens * (2 + (order.params.prompt_logprobs or 0))) > _limits.ANSWER_ENTRIES:
            why = f"would repeat {entries} tokens and logprobs, but the limit is {_limits.ANSWER_ENTRIES}"
            fields.refuse("echo", why)
    return order


def read_chat(model: ServedModel, fields: Fields) -> Order:
    old_name, new_name = fields.take("max_tokens", int), fields.take("max_completion_tokens", int)
    max_tokens = old_name if new_name is None else new_name
    if max_tokens is not None and max_tokens < 1:
        name = "max_tokens" if new_name is None else "max_completion_tokens"
        fields.refuse(name, f"is {reprlib.repr(max_tokens)}, but must be at least 1")
    top, wanted = fields.get("top_logprobs", 0), fields.get("logprobs", False)
    if top and not wanted:
        fields.refuse("top_logprobs", "needs logprobs to be true")
    fields.only("echo", False)
    order = _read_shared(model, fields, max_tokens, top if wanted else None, is_chat=True, echo=False)

    template = model.source.chat_template
    if template is None:
        raise InputError("the model has no chat template: use /v1/completions")
    shown, order.tools = read_tools(fields, model.call_format)
    variables = {"add_generation_prompt": fields.get("add_generation_prompt", True)}
    variables |= fields.get("chat_template_kwargs", {})
    messages = [
        _message(index, m, template.source) for index, m in enumerate(fields.require("messages", list))
    ]
    # The template writes BOS itself.
    add_special_tokens = fields.get("add_special_tokens", False)
    fields.finish()

    text = template.render(messages, variables | {"tools": shown} if shown else variables)
    ids = model.encode(text, add_special_tokens=add_special_tokens)
    order.prompts.append(Prompt(_checked_prompt(model, ids, order.params, max_tokens)))
    return order


def compile_guides(model: ServedModel, order: Order) -> None:
    if order.params.ignore_eos:
        raise InputError("ignore_eos cannot be used with a schema, whose output must end where the JSON does")
    vocabulary = model.require_vocabulary("a schema")
    if order.tools:
        guide = vocabulary.guide(order.tools.grammar(vocabulary.markers(), order.schema))
    else:
        guide = vocabulary.guide(f"start: {json_rule(order.schema or {})}")
    order.guides = [guide, *(guide.copy() for _ in range(order.choices - 1))]


def _read_shared(
    model: ServedModel,
    fields: Fields,
    max_tokens: int | None,
    logprobs: int | None,
    *,
    is_chat: bool,
    echo: bool,
) -> Order:
    model_name = model.check_name(fields.take("model", str))
    n = fields.get("n", 1)
    if not 1 <= n <= _limits.CHOICES:
        fields.refuse("n", f"is {reprlib.repr(n)}, but must be 1 to {_limits.CHOICES}")
    fields.only("best_of", n)
    for name, harmless in _OFF.items():
        fields.only(name, *harmless)
    for name in _LABELS:
        fields.take_any(name)

    values = model.defaults | {name: v for name in _SAMPLING if (v := fields.take_any(name)) is not None}
    if bias := fields.take("logit_bias", dict):
        if not all(re.fullmatch(r"[0-9]{1,10}", key) for key in bias):
            fields.refuse("logit_bias", f"is {reprlib.repr(bias)}, but its keys must be token ids")
        values["logit_bias"] = {int(key): value for key, value in bias.items()}
    if echo and (logprobs is not None or max_tokens == 0):
        values["prompt_logprobs"] = logprobs or 0
    stop = fields.take_any("stop")
    params = SamplingParams(
        max_tokens=max_tokens, logprobs=logprobs, stop=None if stop == "" else stop, **values
    )
    stops = stop_strings(params)
    if len(stops) > _limits.STOP_STRINGS or any(len(stop) > _limits.STOP_CHARACTERS for stop in stops):
        why = f"may have at most {_limits.STOP_STRINGS} strings of {_limits.STOP_CHARACTERS} characters each"
        fields.refuse("stop", why)
    if stops:
        model.require_vocabulary("a stop string")

    stream = fields.get("stream", False)
    options = fields.inner("stream_options")
    if options and not stream:
        fields.refuse("stream_options", "needs stream to be true")
    options = options or Fields({})
    final_usage = options.get("include_usage", False)
    running_usage = options.get("continuous_usage_stats", False)
    options.only("include_obfuscation", False)
    options.finish()

    core = core_params(params)
    return Order(
        is_chat=is_chat,
        model_name=model_name,
        n=n,
        params=core,
        stops=stops,
        stop_ids=frozenset(model.source.checkpoint.stop_ids(core)),
        echo=echo,
        stream=stream,
        final_usage=final_usage,
        running_usage=running_usage,
        return_token_ids=fields.get("return_token_ids", False),
        tokens_as_ids=fields.get("return_tokens_as_token_ids", False),
        schema=_schema(fields.inner("response_format")),
    )


def _schema(form: Fields | None) -> dict[str, Any] | None:
    if form is None:
        return None
    kind = form.require("type", str)
    schema = None
    if kind == "json_object":
        schema = {"type": "object"}
    elif kind == "json_schema":
        described = form.inner("json_schema") or form.refuse("json_schema", "is required")
        schema = described.require("schema", dict)
        # Every schema is followed strictly, and the other two are labels.
        for name in ("strict", "name", "description"):
            described.take_any(name)
        described.finish()
    elif kind != "text":
        form.refuse("type", f"is {reprlib.repr(kind)}, but must be text, json_object or json_schema")
    form.finish()
    return schema


def _checked_prompt(
    model: ServedModel, given: object, params: _core.SamplingParams, max_tokens: int | None
) -> list[int]:
    if isinstance(given, list) and len(given) + (1 if max_tokens is None else max_tokens) > model.context:
        wanted = "needs room for one more" if max_tokens is None else f"max_tokens is {max_tokens}"
        raise model.too_long(f"the prompt has {len(given)} tokens and {wanted}")
    return model.source.checkpoint.checked_prompt(_values.token_ids("the prompt", given), params)


def _message(index: int, given: object, template: str) -> dict[str, Any]:
    """As templates expect it. Fields that the server does not know are theirs to read."""
    fields = Fields(given, f"messages[{index}]")
    assert isinstance(given, dict)
    message = {name: value for name, value in given.items() if value is not None}
    role = fields.require("role", str)
    # Many templates drop a message whose role they do not know.
    is_quoted = f'"{role}"' in template or f"'{role}'" in template
    if not is_quoted or role in ("role", "content"):
        if role not in _ROLES:
            fields.refuse("role", f"is {reprlib.repr(role)}, but must be one of {', '.join(_ROLES)}")
        message["role"] = "system" if role == "developer" else role
    if role == "assistant":
        message.setdefault("content", "")
    message.pop("tool_calls", None)
    for number, call in enumerate(fields.take("tool_calls", list) or []):
        path = f"messages[{index}].tool_calls[{number}]"
        function = Fields(Fields(call, path).take_any("function"), f"{path}.function")
        name, arguments = function.require("name", str), function.take_any("arguments") or {}
        if isinstance(arguments, str):
            arguments = parse_json(f"{path}.function.arguments", arguments)
        message.setdefault("tool_calls", []).append(
            call | {"function": {"name": name, "arguments": arguments}}
        )
    return message
