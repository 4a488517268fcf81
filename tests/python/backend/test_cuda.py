"""The GPU's side of the back end: what can be checked without one, and then what cannot."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import onekernel
from backend.common import assert_same, compiled, mlp
from onekernel._core import cuda, tensor
from onekernel.backend import _kernel, _launch
from onekernel.backend._places import place_nodes
from onekernel.backend._split import split
from onekernel.capture import decompositions

pytestmark = pytest.mark.usefixtures("no_grad")


def kernels_and_reasons(function, *devices_and_sizes):
    with FakeTensorMode():
        inputs = [torch.empty(sizes, device=device) for device, sizes in devices_and_sizes]
    graph = make_fx(function, decompositions(), tracing_mode="fake")(*inputs).graph
    places = place_nodes(graph, _launch.DEVICE_TYPES)
    kernels = [str(segment.device) for segment in split(graph, places) if segment.device]
    return kernels, [fallback.reason for fallback in places.fallbacks]


def test_numbers_and_constants_on_the_cpu_need_no_kernel_of_their_own():
    def function(x, scale):
        table = torch.tensor([1.0, 2.0, 4.0]).to(x.device)
        return x * (scale + 1) * scale.double().sqrt().float() + torch.arange(3).to(x.device) + table

    assert kernels_and_reasons(function, ("cuda", 3), ("cpu", ())) == (["cuda:0"], [])


def test_each_device_has_its_own_kernel_and_pytorch_copies_between_them():
    assert kernels_and_reasons(lambda x, y: x * y.sum(), ("cuda", 3), ("cpu", 3)) == (["cpu", "cuda:0"], [])
    assert kernels_and_reasons(lambda x: x.sin().cpu().exp(), ("cuda", 3)) == (
        ["cuda:0", "cpu"],
        ["it moves data from cuda:0 to cpu"],
    )


def test_a_launch_gets_the_current_stream_and_a_workspace(monkeypatch):
    """The core's call is replaced by one that runs the graph on the CPU."""
    made, launches, streams = [], [], iter([11, 22])

    class Call:
        workspace_bytes = 1000

        def __init__(self, graph, index, sizes_vary, on_notice, settings):
            made.append((index, sizes_vary, settings))
            self.plan = tensor.CpuPlan(graph, 1)

        def launch(self, addresses, workspace, stream):
            launches.append((workspace != 0, stream))
            tensor.CpuWorkers(1).call(self.plan, addresses)

    monkeypatch.setattr(cuda, "Call", Call)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda index: next(streams), raising=False)
    monkeypatch.setattr(
        _kernel, "launcher", lambda graph, _, *rest: _launch._on_gpu(graph, torch.device("cpu", 0), *rest)
    )
    model, x = mlp("cpu"), torch.randn(2, 8)
    fast = compiled(model, options={"kernel": {"ring_slots": 2}})
    assert_same([fast(x), fast(x)], [model(x)] * 2)
    assert made == [(0, False, {"ring_slots": 2})]
    assert launches == [(True, 11), (True, 22)]


def test_memory_comes_from_the_kernels_gpu_whichever_is_current(monkeypatch):
    current = iter([1, 0])
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: next(current), raising=False)
    monkeypatch.setattr(_launch.guards, "_empty_strided_cuda", lambda *_: "the current one")
    monkeypatch.setattr(torch, "empty_strided", lambda *_, dtype, device: str(device))
    allocate = _launch.allocator(torch.device("cuda", 1))
    assert [allocate((2,), (1,), torch.uint8) for _ in range(2)] == ["the current one", "cuda:1"]


def test_a_gpu_that_cannot_be_used_is_an_error():
    with pytest.raises(onekernel.Error):
        _launch.launcher(tensor.Graph(), torch.device("cuda", 99), False)


@pytest.mark.parametrize("target", ["sm_80", "sm_89", "sm_90", "sm_100", "sm_120"])
def test_explain_compiles_for_a_gpu_without_one(target):
    model, x = mlp("cpu"), torch.randn(2, 8)
    [plan] = onekernel.explain(model, x, target=target).plans
    assert (plan.target, plan.spill_bytes) == (target, 0)
    assert "__global__" in plan.source
    assert f"{plan.registers} registers" in str(plan)
    with pytest.raises(onekernel.InputError, match='target "sm_75" is not supported'):
        onekernel.explain(model, x, target="sm_75")


@pytest.mark.parametrize("batches", [(1, 2, 7, 16), pytest.param((1, 17, 40, 3000), marks=pytest.mark.slow)])
def test_batches_of_few_rows_share_a_kernel_and_so_do_those_of_many(record, batches):
    fast = compiled(mlp("cpu"))
    for batch in batches:
        fast(torch.randn(batch, 8))
    built = [cuda.build(graph, "sm_90", True) for graph in record.graphs[1:]]
    assert record.sizes_vary[1:] == [True] * 3
    assert len({it.source for it in built}) == 1


@pytest.mark.gpu
def test_a_call_waits_for_the_current_stream_and_not_for_the_gpu():
    model, x = mlp("cuda"), torch.zeros(2, 8, device="cuda")
    fast, stream = compiled(model), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        stream.wait_stream(torch.cuda.default_stream())
        fast(x)
        torch.cuda.synchronize()
        torch.cuda._sleep(2_000_000_000)  # cycles
        x.fill_(1)
        got = fast(x)
        assert not stream.query()
    torch.cuda.synchronize()
    assert_same(got, model(x))


@pytest.mark.gpu
def test_two_streams_share_a_function():
    model, inputs = mlp("cuda", 512), torch.randn(40, 3, 512, device="cuda")
    fast, streams, got = compiled(model), [torch.cuda.Stream(), torch.cuda.Stream()], []
    torch.cuda.synchronize()
    for i, x in enumerate(inputs):
        with torch.cuda.stream(streams[i % 2]):
            got.append(fast(x))
    torch.cuda.synchronize()
    assert_same(torch.stack(got), model(inputs))


@pytest.mark.gpu
def test_a_cuda_graph_replays_a_call_even_after_its_plan_is_dropped():
    model, x, calls = mlp("cuda"), torch.randn(2, 8, device="cuda"), torch.zeros((), device="cuda")
    fast = compiled(lambda x: model(x) * calls.add_(1) * torch.tensor(2.0))
    fast(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = fast(x)
    torch.compiler.reset()
    for count in (2, 3):
        x.normal_()
        model[0].weight.mul_(2)
        graph.replay()
        assert_same(got, model(x) * count * 2)


@pytest.mark.gpu
def test_a_call_is_one_launch_and_copies_no_weight():
    model = torch.nn.Sequential(*(torch.nn.Linear(8192, 8192, device="cuda") for _ in range(4)))
    weights = sum(parameter.nbytes for parameter in model.parameters())
    fast, x = compiled(model), torch.randn(1, 8192, device="cuda")
    compiled(torch.sin)(x)  # loads what every kernel needs
    torch.cuda.empty_cache()
    free = torch.cuda.mem_get_info()[0]
    fast(x)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        fast(x)
        torch.cuda.synchronize()
    assert free - torch.cuda.mem_get_info()[0] < weights / 8
    assert sum(event.device_type == torch.autograd.DeviceType.CUDA for event in profile.events()) == 1
