"""Runs a tensor graph on a device, given the addresses of its arguments, and allocates there."""

import functools
import os
from collections.abc import Callable
from typing import Any

import torch

from onekernel._core import cuda, tensor
from onekernel._progress import log
from onekernel.backend._custom import blaming_custom_source, check_not_nested, tile_runner

# Its stubs lack the allocators.
guards: Any = torch._C._dynamo.guards

DEVICE_TYPES = ("cpu", "cuda")

Addresses = tensor.Addresses | list[int]
Launch = Callable[[Addresses], None]
# Takes sizes, strides and a dtype.
Allocate = Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], torch.Tensor]
# Of the GPU's kernel, by name.
Settings = tuple[tuple[str, int], ...]


def allocator(device: torch.device) -> Allocate:
    """Like Inductor, it goes around the dispatcher, which costs more than the allocation."""
    if device.type == "cpu":
        on_cpu: Allocate = guards._empty_strided_cpu
        return on_cpu
    index, current_index, on_current = device.index, torch._C._cuda_getDevice, guards._empty_strided_cuda

    def allocate(sizes: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        if current_index() == index:
            return on_current(sizes, strides, dtype)
        return torch.empty_strided(sizes, strides, dtype=dtype, device=device)

    return allocate


def launcher(graph: tensor.Graph, device: torch.device, sizes_vary: bool, settings: Settings = ()) -> Launch:
    return _on_cpu(graph) if device.type == "cpu" else _on_gpu(graph, device, sizes_vary, settings)


@functools.lru_cache(maxsize=1)
def _workers(count: int) -> tensor.CpuWorkers:
    return tensor.CpuWorkers(count)


# A child has none of the threads.
os.register_at_fork(after_in_child=_workers.cache_clear)


def _on_cpu(graph: tensor.Graph) -> Launch:
    plan_for = functools.lru_cache(maxsize=2)(functools.partial(tensor.CpuPlan, graph))
    run_tile = tile_runner(graph)

    def launch(addresses: Addresses) -> None:
        check_not_nested()
        threads = torch.get_num_threads()
        _workers(threads).call(plan_for(threads), addresses, run_tile)

    return launch


def _on_gpu(graph: tensor.Graph, device: torch.device, sizes_vary: bool, settings: Settings) -> Launch:
    index = device.index
    with blaming_custom_source(graph):
        call = cuda.Call(graph, index, sizes_vary, lambda line: log.warning("%s", line), dict(settings))
    allocate, workspace_size = allocator(device), (call.workspace_bytes,)
    # The public `current_stream` makes a Python object, which takes as long as the launch.
    current_stream = torch._C._cuda_getCurrentRawStream

    def launch(addresses: Addresses) -> None:
        # It is freed at once, but the allocator gives it only to later work on the same stream.
        workspace = allocate(workspace_size, (1,), torch.uint8)
        call.launch(addresses, workspace.data_ptr(), current_stream(index))

    return launch
