"""include/onekernel/tune.h and src/tune/tune.h say what these do."""

import enum
from pathlib import Path

from onekernel._core import Checkpoint, EngineInfo, EngineOptions

BUDGET_SECONDS: float

class Verdict(enum.Enum):
    untried = ...
    pruned = ...
    failed = ...
    no_faster = ...
    slower_elsewhere = ...
    kept = ...

class Attempt:
    change: str
    stage: str
    verdict: Verdict
    predicted_gain: float | None
    measured_gain: float | None
    fault: str

class Tuned:
    info: EngineInfo
    entry: Path
    choices: str
    default_us: float
    gain: float
    noise: float
    seconds: float
    attempts: list[Attempt]

def tune(checkpoint: Checkpoint, options: EngineOptions, budget_seconds: float, /) -> Tuned: ...
def forget(checkpoint: Checkpoint, options: EngineOptions, /) -> Path | None: ...
