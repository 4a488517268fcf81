"""The tools of a chat request, and the grammar that holds a reply to them."""

import dataclasses
import json
import re
import reprlib
from collections.abc import Mapping
from typing import Any

from onekernel._errors import InputError
from onekernel.server import _limits
from onekernel.server._body import Fields
from onekernel.server._calls import CallFormat
from onekernel.server._grammar import json_rule

_NAME = re.compile(r"[\w.:/-]{1,128}")
_ANY_OBJECT = {"type": "object"}
_NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}


@dataclasses.dataclass(frozen=True)
class Tools:
    """Those that the model may call in this reply."""

    form: CallFormat
    # What the arguments of each must fit, if they are held to a schema.
    schemas: dict[str, dict[str, Any] | None]
    required: bool
    single: bool
    # OpenAI ends the call of a tool that the request names with "stop".
    finish_reason: str

    @property
    def need_grammar(self) -> bool:
        return self.required or self.single or any(schema is not None for schema in self.schemas.values())

    def grammar(self, markers: Mapping[str, int], answer: dict[str, Any] | None) -> str:
        """In Lark. `answer` is the schema of a reply without calls, if it has one."""
        form = self.form
        rules = ["object: " + " | ".join(f"call_{index}" for index in range(len(self.schemas)))]
        for index, (name, schema) in enumerate(self.schemas.items()):
            head = json.dumps(f'{{"name": "{name}", "{form.arguments_key}": ', ensure_ascii=False)
            rules.append(f'call_{index}: {head} arguments_{index} "}}"')
            rules.append(f"arguments_{index}: {json_rule(schema or _ANY_OBJECT)}")

        def spelled(marker: str) -> str:
            return f"<[{markers[marker]}]>" if marker in markers else json.dumps(marker)

        if form.opener:
            rules.append(f'rest: "\\n" object "\\n" {spelled(form.closer)}')
            rules.append(f"call: {spelled(form.opener)} rest")
        else:
            tag = markers.get("<|python_tag|>")
            rules.append("call: object" if tag is None else f"call: <[{tag}]>? object")
        rules.append("calls: call" if self.single else f"calls: call ({json.dumps(form.separator)} call)*")

        if self.required:
            rules.append("start: calls")
        elif answer is not None:
            if not form.opener:
                raise InputError(
                    'this model writes tool calls as bare JSON, so response_format needs tool_choice "none"'
                )
            rules += ["start: calls | answer", f"answer: {json_rule(answer)}"]
        else:
            rules += self._free_text(markers)
        return "\n".join(rules)

    def _free_text(self, markers: Mapping[str, int]) -> list[str]:
        form = self.form
        if not form.opener:
            return ["start: SPACE? calls | TEXT", r"SPACE: /\s+/", r"TEXT: /\s*([^{\s](?s:.*))?/"]
        opener = json.dumps(form.opener)
        rules = ["ANY: /(?s:.*)/", f"TEXT: /(?s:.+)/ & ~(ANY {opener} ANY)"]
        others = ",".join(str(token_id) for text, token_id in markers.items() if text != form.opener)
        if form.opener in markers:
            rules.append("opened: TEXT? call")
        else:
            rules += ["opened: lead rest", f"lead[lazy]: ANY {opener}"]
        rules.append(f"prose: (TEXT? <[{others}]>)*" if others else 'prose: ""')
        return [
            *rules,
            "start: prose (opened | TEXT?)" if self.single else "start: prose (opened prose)* TEXT?",
        ]


def read_tools(fields: Fields, form: CallFormat | None) -> tuple[list[Any] | None, Tools | None]:
    """The tools to show to the model, and those that it may call."""
    listed = fields.take("tools", list) or []
    if len(listed) > _limits.TOOLS:
        fields.refuse("tools", f"has {len(listed)} entries, but may have at most {_limits.TOOLS}")
    choice = fields.take_any("tool_choice")
    single = not fields.get("parallel_tool_calls", True)
    required = choice not in (None, "auto", "none")

    schemas: dict[str, dict[str, Any] | None] = {}
    for index, entry in enumerate(listed):
        function = _function_of(Fields(entry, f"tools[{index}]"))
        name = function.require("name", str)
        if not _NAME.fullmatch(name) or name in schemas:
            function.refuse("name", f"is {reprlib.repr(name)}, but must be a word that no other tool has")
        schema = function.get("parameters", _NO_ARGUMENTS)
        if schema.get("type", "object") != "object":
            function.refuse("parameters", 'must be a schema of the type "object"')
        # Its other fields, such as the description, are for the template to show.
        schemas[name] = _ANY_OBJECT | schema if function.get("strict", False) or required else None

    if isinstance(choice, dict):
        function = _function_of(Fields(choice, "tool_choice"))
        name = function.require("name", str)
        if name not in schemas:
            function.refuse("name", f"is {reprlib.repr(name)}, which is not among the tools")
        schemas, single = {name: schemas[name]}, True
    elif choice not in (None, "auto", "none", "required"):
        fields.refuse("tool_choice", f"is {reprlib.repr(choice)}, but must be auto, none, required or a tool")
    if required and not schemas:
        fields.refuse("tool_choice", "asks for a call, but there are no tools")
    if choice == "none" or not schemas:
        return listed or None, None
    if form is None:
        fields.refuse("tools", "needs a chat template that writes calls as Qwen's or Llama 3's does")
    return listed, Tools(
        form, schemas, required, single, "stop" if isinstance(choice, dict) else "tool_calls"
    )


def _function_of(tool: Fields) -> Fields:
    tool.only("type", "function")
    function = tool.inner("function")
    if function is None:
        tool.refuse("function", "is required")
    tool.finish()
    return function
