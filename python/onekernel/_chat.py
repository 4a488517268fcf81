"""Renders a conversation with a model's chat template, as transformers does."""

import datetime
import json
import reprlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox

from onekernel._errors import InputError, one_line
from onekernel._files import read_json, read_text


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        self.source = source
        # A template comes with a download, so it must not reach Python's objects.
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, jinja2.ext.loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(raise_exception=_refuse, strftime_now=_now, tools=None, documents=None)
        try:
            self._template = environment.from_string(source, globals=dict(special_tokens))
        except jinja2.TemplateSyntaxError as error:
            raise InputError(
                f"the chat template has an error on line {error.lineno}: {one_line(error.message)}"
            ) from None
        except (SyntaxError, RecursionError) as error:  # Jinja leaves some faults to Python's compiler
            raise InputError(f"the chat template cannot be compiled: {one_line(error.args[0])}") from None

    def render(
        self, messages: Sequence[Mapping[str, Any]], variables: Mapping[str, Any] | None = None
    ) -> str:
        """The conversation, up to where the assistant's next message begins."""
        if isinstance(messages, str) or not isinstance(messages, Sequence) or not messages:
            raise InputError(f"the messages are {reprlib.repr(messages)}, but must be a list of at least one")
        plain = [_plain(index, message) for index, message in enumerate(messages)]
        try:
            text = self._template.render(
                {"add_generation_prompt": True, **(variables or {}), "messages": plain}
            )
        except Exception as error:  # a template is a program, and can raise anything
            raise InputError(f"the chat template failed on these messages: {one_line(error)}") from None
        if not text.strip():
            raise InputError("the chat template makes no text of these messages: check their roles")
        return text


def load_chat_template(folder: Path) -> ChatTemplate | None:
    config = read_json(folder / "tokenizer_config.json")
    source = read_text(folder / "chat_template.jinja") or config.get("chat_template")
    if isinstance(source, list):
        defaults = [entry for entry in source if isinstance(entry, dict) and entry.get("name") == "default"]
        source = defaults[-1].get("template") if defaults else source
    if not source:
        return None
    if not isinstance(source, str):
        raise InputError(
            'tokenizer_config.json: chat_template must be text, or a list with one named "default"'
        )

    # Folders from before added_tokens_decoder keep their special tokens in a file of their own.
    if "added_tokens_decoder" not in config:
        config |= read_json(folder / "special_tokens_map.json")
    tokens = {
        name: token.get("content") if isinstance(token, dict) else token
        for name, token in config.items()
        if name.endswith("_token")
    }
    return ChatTemplate(source, {name: token for name, token in tokens.items() if isinstance(token, str)})


def _plain(index: int, message: object) -> dict[str, Any]:
    """A template would print a list of parts as Python does, so they are joined first."""
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise InputError(f'message {index} is {reprlib.repr(message)}, but must be a dict with a "role"')
    content = message.get("content")
    if isinstance(content, str) or (content is None and message.get("tool_calls")):
        return dict(message)
    if isinstance(content, list) and all(
        isinstance(part, Mapping) and part.get("type") == "text" and isinstance(part.get("text"), str)
        for part in content
    ):
        return {**message, "content": "\n".join(part["text"] for part in content)}
    raise InputError(f'the "content" of message {index} is {reprlib.repr(content)}, but must be text')


class _GenerationTag(jinja2.ext.Extension):
    """{% generation %} marks the assistant's words for training, and renders as its body."""

    tags = {"generation"}  # noqa: RUF012 (jinja declares it so)

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        return jinja2.nodes.Scope(
            parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line
        )


def _to_json(value: object, ensure_ascii: bool = False, indent: int | None = None, **options: Any) -> str:
    """Jinja's own filter escapes for HTML and sorts keys, which is not what models were trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _now(pattern: str) -> str:
    return datetime.datetime.now().strftime(pattern)
