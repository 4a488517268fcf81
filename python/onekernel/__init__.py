"""Compiles a model into one persistent GPU kernel."""

from onekernel._core import __version__
from onekernel._errors import Error, FallbackWarning, InputError
from onekernel._explain import explain
from onekernel._generation import Completion
from onekernel._llm import LLM
from onekernel._operators import register_operator
from onekernel._sampling import SamplingParams

__all__ = [
    "LLM",
    "Completion",
    "Error",
    "FallbackWarning",
    "InputError",
    "SamplingParams",
    "__version__",
    "explain",
    "register_operator",
]
