"""What `onekernel.explain` returns."""

import collections
import dataclasses

from onekernel._core import tensor
from onekernel._progress import size
from onekernel.backend._fallback import Fallback


@dataclasses.dataclass(frozen=True)
class KernelPlan:
    target: str  # "cpu", or a GPU's architecture such as "sm_90"
    backward: bool
    operators: int  # of PyTorch's, after decomposition
    stages: int
    tasks: int
    events: int
    workspace_bytes: int
    # Of a GPU's kernel only.
    registers: int | None
    spill_bytes: int | None
    source: str | None = dataclasses.field(repr=False)
    _graph: tensor.Graph = dataclasses.field(repr=False)
    _plan: tensor.Plan = dataclasses.field(repr=False)

    def print_graph(self) -> str:
        return str(self._graph)

    def print_stages(self) -> str:
        return self._plan.print_stages()

    def print_plan(self) -> str:
        return self._plan.print_plan()

    def __str__(self) -> str:
        facts = [
            _count(self.operators, "operator"),
            _count(self.stages, "stage"),
            _count(self.tasks, "task"),
            f"{size(self.workspace_bytes)} of workspace",
        ]
        if self.registers is not None:
            facts += [f"{self.registers} registers", f"{self.spill_bytes} bytes spilled"]
        return f"{self.target}{', backward' * self.backward}: {', '.join(facts)}"


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    plans: list[KernelPlan]  # one for each launch, in order
    fallbacks: list[Fallback]

    @property
    def kernels(self) -> int:
        return len(self.plans)

    def __repr__(self) -> str:
        lines = [f"{_count(self.kernels, 'kernel')}, {_count(len(self.fallbacks), 'fallback')}"]
        lines += [f"  kernel {number} on {plan}" for number, plan in enumerate(self.plans, 1)]
        for fallback, times in collections.Counter(self.fallbacks).items():
            lines.append(f"  in PyTorch{f', {times} times' * (times > 1)}: {fallback}")
        return "\n".join(lines)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
