"""Runs a tensor graph on a device, given the addresses of its arguments."""

import functools
import os
from collections.abc import Callable

import torch

from onekernel._core import cuda, tensor
from onekernel._progress import log

DEVICE_TYPES = ("cpu", "cuda")

Launch = Callable[[list[int]], None]
# Of the GPU's kernel, by name.
Settings = tuple[tuple[str, int], ...]


def launcher(graph: tensor.Graph, device: torch.device, sizes_vary: bool, settings: Settings = ()) -> Launch:
    return _on_cpu(graph) if device.type == "cpu" else _on_gpu(graph, device, sizes_vary, settings)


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


def _on_gpu(graph: tensor.Graph, device: torch.device, sizes_vary: bool, settings: Settings) -> Launch:
    index = device.index
    call = cuda.Call(graph, index, sizes_vary, lambda line: log.warning("%s", line), dict(settings))
    workspace_size = (call.workspace_bytes,)
    # The public `current_stream` makes a Python object, which takes as long as the launch.
    current_stream = torch._C._cuda_getCurrentRawStream

    def launch(addresses: list[int]) -> None:
        # It is freed at once, but the allocator gives it only to later work on the same stream.
        workspace = torch.empty_strided(workspace_size, (1,), dtype=torch.uint8, device=device)
        call.launch(addresses, workspace.data_ptr(), current_stream(index))

    return launch
