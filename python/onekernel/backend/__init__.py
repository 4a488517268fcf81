"""The `torch.compile` back end. docs/torch.md is its manual.

Dynamo's graph goes through AOTAutograd (`_compile`). Each of the ATen graphs that result is given eager's
outputs (`_outputs`), its nodes are put on devices (`_places`) and gathered into as few kernels as possible
(`_split`), and the rest becomes a function that calls those (`_assemble`). A kernel is translated and planned
when it first meets some sizes (`_kernel`), and runs through `_launch`.
"""

from onekernel.backend._compile import backend

__all__ = ["backend"]
