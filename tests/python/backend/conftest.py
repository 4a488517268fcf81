import dataclasses
import logging
import warnings

import pytest
import torch

import onekernel
from onekernel.backend import _kernel

# pytest listens to every logger that does not propagate, and PyTorch then prints each graph for this one.
logging.getLogger("torch.__trace").propagate = True
logging.getLogger("torch.__trace").setLevel(logging.WARNING)


@pytest.fixture(autouse=True)
def _isolated():
    """Each test compiles afresh, and fails on a fallback that it does not expect."""
    torch.manual_seed(0)
    torch.compiler.reset()
    with warnings.catch_warnings():
        warnings.simplefilter("error", onekernel.FallbackWarning)
        yield


@pytest.fixture
def allow_fallbacks(_isolated):
    warnings.simplefilter("ignore", onekernel.FallbackWarning)


@dataclasses.dataclass
class Record:
    graphs: list = dataclasses.field(default_factory=list)  # that were planned
    sizes_vary: list = dataclasses.field(default_factory=list)
    launches: list = dataclasses.field(default_factory=list)  # the addresses of each


@pytest.fixture
def record(monkeypatch):
    """What reaches the core."""
    record, launcher = Record(), _kernel.launcher

    def recording(graph, device, sizes_vary, settings):
        launch = launcher(graph, device, sizes_vary, settings)
        record.graphs.append(graph)
        record.sizes_vary.append(sizes_vary)

        def recorded(addresses):
            record.launches.append(list(addresses))
            launch(addresses)

        return recorded

    monkeypatch.setattr(_kernel, "launcher", recording)
    return record


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield
