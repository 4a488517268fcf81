"""Finds tool calls in a reply as it is written."""

import dataclasses
import json
import re
import secrets
from collections.abc import Callable, Collection

from onekernel._errors import InputError
from onekernel.server._body import parse_json


@dataclasses.dataclass(frozen=True)
class CallFormat:
    """A call is a JSON object with a name and arguments. Without an opener, calls start the reply."""

    opener: str
    closer: str
    separator: str
    arguments_key: str


# By vLLM's names for them.
FORMATS = {
    "hermes": CallFormat("<tool_call>", "</tool_call>", "\n", "arguments"),
    "llama3_json": CallFormat("", "", "; ", "parameters"),
}

_HEAD = re.compile(r'\{\s*"name"\s*:\s*"([^"\\]*)"\s*,\s*"(?:arguments|parameters)"\s*:\s*\{')


def format_of(template: str) -> CallFormat | None:
    """The format in which a chat template writes the calls of earlier turns."""
    template = template.replace('\\"', '"')
    if "<tool_call>" in template and '"arguments":' in template:
        return FORMATS["hermes"]
    if "ipython" in template and '"parameters":' in template:
        return FORMATS["llama3_json"]
    return None


@dataclasses.dataclass(slots=True)
class CallPiece:
    """More of a call's arguments. Its first piece also has its id and name."""

    index: int
    arguments: str
    id: str | None = None
    name: str | None = None


class CallParser:
    """Splits text into content and calls, in the same way however the text is cut.

    What only looks like a call of a known tool stays content. Arguments that follow their name, as models are
    trained to write them, are passed on as they come.
    """

    def __init__(self, form: CallFormat, names: Collection[str]) -> None:
        self.count = 0
        self._form = form
        self._names = names
        self._read: Callable[[str], None] = self._in_text if form.opener else self._at_start
        self._content: list[str] = []
        self._pieces: list[CallPiece] = []
        self._held = ""  # may yet turn out to be part of a call
        self._after_call = False
        self._object_start = 0  # in what is held
        self._depth = 0
        self._in_string = self._escaped = False

    def add(self, text: str, *, last: bool = False) -> tuple[str, list[CallPiece]]:
        for character in text:
            self._read(character)
        if last and not self._after_call:
            self._release()
        content, pieces = "".join(self._content), self._pieces
        self._content, self._pieces = [], []
        return content, pieces

    def _release(self) -> None:
        self._content.append(self._held)
        self._held, self._after_call = "", False

    def _in_text(self, character: str) -> None:
        self._held += character
        while self._held:
            word = self._held.lstrip()
            if word == self._form.opener:
                self._read, self._after_call = self._at_start, False
            elif self._after_call and word == self._form.closer:
                self._held = ""
            elif not self._form.opener.startswith(word) and not (
                self._after_call and self._form.closer.startswith(word)
            ):
                self._content.append(self._held[0])
                self._held, self._after_call = self._held[1:], False
                continue
            return

    def _at_start(self, character: str) -> None:
        if character == "{":
            self._object_start, self._depth, self._after_call = len(self._held), 0, False
            self._read = self._in_head
            self._in_head(character)
        elif character.isspace() or (self._after_call and character == ";"):
            self._held += character
        else:
            self._give_up()
            self._read(character)

    def _give_up(self) -> None:
        self._release()
        self._read = self._in_text if self._form.opener else self._in_plain_text

    def _in_plain_text(self, character: str) -> None:
        self._content.append(character)

    def _in_head(self, character: str) -> None:
        self._held += character
        self._follow(character)
        if self._depth == 0:
            self._read_whole(self._held[self._object_start :])
        elif character == "{":
            head = _HEAD.fullmatch(self._held, self._object_start)
            if head and head[1] in self._names:
                self._begin(head[1], character)
                self._read = self._in_arguments

    def _read_whole(self, text: str) -> None:
        try:
            call = parse_json("the call", text)
        except InputError:
            call = {}
        name, arguments = call.get("name"), call.get("arguments", call.get("parameters", {}))
        if isinstance(name, str) and name in self._names and isinstance(arguments, dict):
            self._begin(name, json.dumps(arguments, ensure_ascii=False))
            self._end()
        else:
            self._give_up()

    def _in_arguments(self, character: str) -> None:
        if not self._pieces:
            self._pieces.append(CallPiece(self.count - 1, ""))
        self._pieces[-1].arguments += character
        self._follow(character)
        if self._depth == 1:
            self._read = self._in_tail

    def _in_tail(self, character: str) -> None:
        if character == "<" and self._depth == 1 and not self._in_string:  # the last brace was left out
            self._end()
            self._read(character)
            return
        self._follow(character)
        if self._depth == 0:
            self._end()

    def _begin(self, name: str, arguments: str) -> None:
        self._pieces.append(CallPiece(self.count, arguments, f"call_{secrets.token_hex(12)}", name))
        self._held = ""
        self.count += 1

    def _end(self) -> None:
        self._after_call = True
        self._read = self._in_text if self._form.opener else self._at_start

    def _follow(self, character: str) -> None:
        if self._escaped:
            self._escaped = False
        elif character == '"':
            self._in_string = not self._in_string
        elif self._in_string:
            self._escaped = character == "\\"
        else:
            self._depth += (character in "{[") - (character in "}]")
