"""Runs a tensor graph on a device, given the addresses of its arguments."""

import functools
import os
from collections.abc import Callable
from typing import Any

import torch

from onekernel._core import tensor
from onekernel._errors import InputError
from onekernel._progress import _preload_nvrtc, log

DEVICE_TYPES = ("cpu", "cuda")

Launch = Callable[[list[int]], None]

# A CUDA graph holds the addresses of a kernel's code and plan, and does not say when it is gone.
_captured: set[Any] = set()


def launcher(graph: tensor.Graph, device: torch.device, sizes_vary: bool) -> Launch:
    return _on_cpu(graph) if device.type == "cpu" else _on_gpu(graph, device, sizes_vary)


@functools.lru_cache(maxsize=1)
def _workers(count: int) -> tensor.CpuWorkers:
    return tensor.CpuWorkers(count)


# A child has none of the threads.
os.register_at_fork(after_in_child=_workers.cache_clear)


def _on_cpu(graph: tensor.Graph) -> Launch:
    plan_for = functools.lru_cache(maxsize=2)(functools.partial(tensor.Plan, graph, "cpu"))

    def launch(addresses: list[int]) -> None:
        threads = torch.get_num_threads()
        _workers(threads).call(plan_for(threads), addresses)

    return launch


def _on_gpu(graph: tensor.Graph, device: torch.device, sizes_vary: bool) -> Launch:
    from onekernel._core import cuda

    is_capturing = torch._C._cuda_isCurrentStreamCapturing
    current_stream = torch._C._cuda_getCurrentRawStream
    if is_capturing():
        raise InputError(
            "a kernel cannot be loaded during a CUDA graph capture: call it once at these sizes first"
        )
    _preload_nvrtc()
    index = device.index
    call = cuda.Call(graph, index, sizes_vary, lambda line: log.warning("%s", line))
    workspace_size = (call.workspace_bytes,)

    def launch(addresses: list[int]) -> None:
        # It is freed at once, but the allocator gives it only to later work on the same stream.
        workspace = torch.empty_strided(workspace_size, (1,), dtype=torch.uint8, device=device)
        if is_capturing():
            _captured.add(call)
        call.launch(addresses, workspace.data_ptr(), current_stream(index))

    return launch
