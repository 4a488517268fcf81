"""Checks that Python values are ones that the core's types can hold. The core checks their meaning."""

import numbers
import operator
import reprlib
from collections.abc import Iterable
from typing import Any

from onekernel._errors import InputError


def integer(name: str, value: Any, bits: int | None = 64) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = None
    if number is None or isinstance(value, bool):
        raise InputError(f"{name} is {reprlib.repr(value)}, but must be an integer")
    if bits and number.bit_length() >= bits:
        raise InputError(f"{name} is {reprlib.repr(number)}, which is out of range")
    return number


def real(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise InputError(f"{name} is {reprlib.repr(value)}, but must be a number")
    try:
        return float(value)
    except OverflowError:
        raise InputError(f"{name} is {reprlib.repr(value)}, which is out of range") from None


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} is {reprlib.repr(value)}, but must be True or False")
    return value


def token_ids(name: str, values: object) -> list[int]:
    if isinstance(values, str | bytes | dict | set) or not isinstance(values, Iterable):
        raise InputError(f"{name} is {reprlib.repr(values)}, but must be a list of token ids")
    return [integer(f"a token id in {name}", value, bits=32) for value in values]


def choice(name: str, value: object, choices: Iterable[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} is {reprlib.repr(value)}, but must be one of {', '.join(choices)}")
    return value
