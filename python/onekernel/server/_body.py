"""Reads a request's JSON, and sees that no field of it is passed over."""

import json
import re
import reprlib
from typing import Any, NoReturn, TypeVar

from onekernel._errors import InputError, one_line
from onekernel.server import _limits
from onekernel.server._errors import ApiError

T = TypeVar("T")

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_KINDS = {bool: "true or false", int: "an integer", str: "a string", list: "a list", dict: "an object"}


def parse_body(body: bytes) -> Any:
    try:
        return parse_json("the body", body.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"the body is not valid UTF-8 at byte {error.start}") from None


def parse_json(name: str, text: str) -> Any:
    too_deep = InputError(f"{name} is nested more than {_limits.NESTING} deep")
    try:
        value = _DECODER.decode(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InputError(f"{name} is not valid JSON: {one_line(error)}") from None
    if text.count("[") + text.count("{") > _limits.NESTING and _is_too_deep(value):
        raise too_deep
    if _SURROGATE.search(text):
        try:
            json.dumps(value, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise InputError(f"{name} has a lone surrogate, which is not valid Unicode") from None
    return value


def _refuse_constant(word: str) -> NoReturn:
    raise ValueError(f"{word} is not a number")


_DECODER = json.JSONDecoder(parse_constant=_refuse_constant)


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, list | dict) else []
    for _ in range(_limits.NESTING):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if type(inner) is list or type(inner) is dict
        ]
    return bool(level)


class Fields:
    """A JSON object whose fields are taken one by one. A null is the same as no field."""

    def __init__(self, value: object, path: str = "") -> None:
        if not isinstance(value, dict):
            message = f"{path or 'the body'} is {reprlib.repr(value)}, but must be an object"
            raise ApiError(400, message, param=path or None)
        self._rest = {name: item for name, item in value.items() if item is not None}
        self._prefix = path and f"{path}."

    def take_any(self, name: str) -> Any:
        return self._rest.pop(name, None)

    def take(self, name: str, kind: type[T]) -> T | None:
        value = self._rest.pop(name, None)
        if value is not None and type(value) is not kind:
            self.refuse(name, f"is {reprlib.repr(value)}, but must be {_KINDS[kind]}")
        return value

    def get(self, name: str, default: T) -> T:
        value = self.take(name, type(default))
        return default if value is None else value

    def require(self, name: str, kind: type[T]) -> T:
        value = self.take(name, kind)
        if value is None:
            self.refuse(name, "is required")
        return value

    def inner(self, name: str) -> "Fields | None":
        value = self.take_any(name)
        return None if value is None else Fields(value, self._prefix + name)

    def only(self, name: str, *harmless: object) -> None:
        """Takes a field that is not supported, if it asks for what happens anyway."""
        value = self.take_any(name)
        if value is not None and value not in harmless:
            self.refuse(name, f"is {reprlib.repr(value)}, but only {json.dumps(harmless[0])} is supported")

    def finish(self) -> None:
        for name in self._rest:
            self.refuse(one_line(name[:64]), "is not supported: leave it out")

    def refuse(self, name: str, why: str) -> NoReturn:
        raise ApiError(400, f"{self._prefix}{name} {why}", param=self._prefix + name)
