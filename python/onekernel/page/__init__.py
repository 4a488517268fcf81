"""One self-contained HTML page about a plan and, with a trace, about where a step's time went."""

from onekernel.page._render import render
from onekernel.page._trace import Trace, parse_trace, read_trace

__all__ = ["Trace", "parse_trace", "read_trace", "render"]
