"""Puts the data, the style and the scripts into one file."""

import base64
import dataclasses
import hashlib
import importlib.resources
import json
import string
from typing import Any

from onekernel import _core
from onekernel._core.plans import Planned
from onekernel.page import _timing
from onekernel.page._layers import kind_of, layers_of
from onekernel.page._trace import Outline, Trace

# In the order in which they run.
_SCRIPTS = ["common.js", "summary.js", "timeline.js", "graph.js", "schedule.js", "main.js"]


def render(model: str, planned: Planned, trace: Trace | None = None) -> str:
    """Refuses a trace of another plan."""
    outline = json.loads(planned.outline(trace.facts["position"] if trace else 0))
    outline |= {"architecture": planned.architecture, "dtype": planned.dtype.name}
    data = outline | {
        "model": model,
        "version": _core.__version__,
        "stages": [stage | {"kind": kind_of(stage["name"])} for stage in outline["stages"]],
        "layers": layers_of([stage["name"] for stage in outline["stages"]]),
        "trace": _timing_of(outline, trace) if trace else None,
        "source": planned.source(),
    }
    style = _asset("page.css")
    script = "\n".join(['"use strict";', *map(_asset, _SCRIPTS)])
    return string.Template(_asset("page.html")).substitute(
        # The page can load nothing, and runs no script but this one.
        policy=f"default-src 'none'; style-src {_hash_of(style)}; script-src {_hash_of(script)}",
        style=style,
        script=script,
        # Names get into the page only here, and the scripts only ever set them as text. Without a `<`,
        # nothing can end the element.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _timing_of(outline: Outline, trace: Trace) -> dict[str, Any]:
    times = trace.times_for(outline)
    path = _timing.critical_path(outline, times)
    return {
        "device": trace.facts["device_name"],
        "step": _timing.step_time(times),
        "times": times,
        "path": [dataclasses.asdict(link) for link in path],
        "path_split": dataclasses.asdict(_timing.split_of_path(outline, path)),
        "worker_split": dataclasses.asdict(_timing.split_of_mean_worker(outline, times)),
    }


def _asset(name: str) -> str:
    return importlib.resources.files("onekernel.page").joinpath(name).read_text(encoding="utf-8")


def _hash_of(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
