"""Finds the repeated layers in the names of a plan's stages. It only affects how they are shown."""

import itertools
import re
from collections.abc import Sequence
from typing import TypedDict

# Such as `model.layers.12`.
_LAYER = re.compile(r"(?P<stack>(?:[^.]*\.)*?)[0-9]+(?=\.|$)")
# More rows than these make a task graph hard to follow.
_MOST_STAGES = 16


class Layer(TypedDict):
    name: str
    begin: int  # its stages
    end: int


def kind_of(stage: str) -> str:
    """What the stage is called in every layer."""
    match = _LAYER.match(stage)
    return f"{match['stack']}*{stage[match.end() :]}" if match else stage


def layers_of(stages: Sequence[str]) -> list[Layer]:
    """They hold every stage, in order. Stages between layers make one of their own."""

    def layer_of(index: int) -> str | None:
        match = _LAYER.match(stages[index])
        return match[0] if match else None

    layers = []
    for name, group in itertools.groupby(range(len(stages)), layer_of):
        indices = list(group)
        for begin in indices[::_MOST_STAGES]:
            end = min(begin + _MOST_STAGES, indices[-1] + 1)
            ends = dict.fromkeys([stages[begin], stages[end - 1]])
            title = name if name and len(indices) <= _MOST_STAGES else " to ".join(ends)
            layers.append(Layer(name=title, begin=begin, end=end))
    return layers
