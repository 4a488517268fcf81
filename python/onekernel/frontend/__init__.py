"""Captures a decoder from PyTorch, for the engine. Importing this needs torch."""

from onekernel.frontend._capture import capture, check_capturable
from onekernel.frontend._facts import layers_of

__all__ = ["capture", "check_capturable", "layers_of"]
