"""Times `torch.compile(backend="onekernel")` beside eager PyTorch and Inductor, and prints a Markdown table.

onekernel goes first for every workload, since Inductor takes far longer to compile. A measurement that fails
costs only its own cell, and the exit status is then 1.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

import decode
from presets import PRESETS
from workloads import NEW_TOKENS, WORKLOADS, preset

FORMAT_VERSION = 1
HOST_TIME = "host-time"
HOST_WEIGHTS = 150
SYSTEMS = ["onekernel", "eager", "inductor"]
TIMED_RUNS = 5
# A run has as many calls as fit in this time, up to what a decoder's cache has room for.
RUN_SECONDS = 0.2

# The figures of one system on one workload, or {"error": why there are none}.
Result = dict[str, Any]
Results = dict[str, dict[str, Result]]


def synchronize(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def microseconds(call: Callable[[], object], rewind: Callable[[], None], device: str) -> float:
    """Wall time for each of some calls in a row, until the device has finished: the median of some runs."""

    def run(calls: int) -> float:
        rewind()
        synchronize(device)
        start = time.perf_counter()
        for _ in range(calls):
            call()
        synchronize(device)
        return (time.perf_counter() - start) / calls

    calls = min(max(int(RUN_SECONDS / run(1)), 1), NEW_TOKENS)
    return statistics.median(run(calls) for _ in range(TIMED_RUNS)) * 1e6


def captured(call: Callable[[], object]) -> Callable[[], object]:
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        call()
    replay: Callable[[], object] = graph.replay
    return replay


def time_workload(name: str, system: str, arguments: argparse.Namespace) -> Result:
    model, workload = preset(name, arguments.device, getattr(torch, arguments.dtype))
    options = {
        # With `strict` and `fullgraph`, a figure is always that of one kernel, or two when training.
        "onekernel": {
            "strict": True,
            "freeze": arguments.freeze and not model.training,
            "kernel": arguments.kernel,
        },
        # Tuning also turns a matmul of one row from a cuBLAS call into a Triton kernel that can be fused.
        "inductor": {"coordinate_descent_tuning": arguments.device == "cuda" and not arguments.untuned},
    }
    function = workload.function
    if system != "eager":
        function = torch.compile(function, backend=system, fullgraph=True, options=options[system])
    parameters = list(model.parameters())

    def call() -> Tensor:
        result = function(*workload.inputs)
        if model.training:
            torch.autograd.grad(result, parameters)
        return result.detach() if model.training else result

    with torch.set_grad_enabled(model.training):
        want = workload.function(*workload.inputs).detach().float()
        workload.rewind()
        start = time.perf_counter()
        got = call().float()
        synchronize(arguments.device)
        result = {"first_call_s": time.perf_counter() - start}
        # Two roundings of the same sums differ by a few percent at most, and a wrong result by far more.
        result["error_from_eager"] = error = float((got - want).norm() / want.norm())
        if not error < 0.2:
            return {"error": f"the result differs from eager's by {error:.3g}"}
        result["us"] = microseconds(call, workload.rewind, arguments.device)
        if arguments.device == "cuda" and system != "eager":
            workload.rewind()
            result["us_in_graph"] = microseconds(captured(call), workload.rewind, "cuda")
    return result


class ManyWeights(nn.Module):  # type: ignore[misc]
    """As many weights as a decoder of 16 layers, and almost no work."""

    def __init__(self) -> None:
        super().__init__()
        self.weights = nn.ParameterList(torch.randn(2, 2) for _ in range(HOST_WEIGHTS))

    def forward(self, x: Tensor) -> Tensor:
        for weight in self.weights:
            x = x + weight
        return x


@torch.no_grad()  # type: ignore[untyped-decorator]
def time_host(device: str) -> Result:
    """Until a call returns: with a back end that does nothing, without the launch, and in all.

    On the CPU a launch includes the kernel's run.
    """
    model, x = ManyWeights().to(device), torch.zeros(2, 2, device=device)
    functions = {
        "dynamo_us": torch.compile(model, backend=lambda *_: lambda *_: (x,)),
        # Another mode makes it another compile.
        "unlaunched_us": torch.compile(model, backend="onekernel", mode="reduce-overhead"),
        "us": torch.compile(model, backend="onekernel"),
    }
    with mock.patch("onekernel.backend._kernel.launcher", return_value=id):
        functions["unlaunched_us"](x)
    times: dict[str, list[float]] = {name: [] for name in functions}
    # A run is too short to fill the GPU's queue of launches, and few are interrupted by other processes.
    for name, function in [*functions.items()] * 400:
        function(x)
        synchronize(device)
        start = time.perf_counter()
        for _ in range(5):
            function(x)
        times[name].append((time.perf_counter() - start) / 5 * 1e6)
    return {name: statistics.median(values) for name, values in times.items()}


def time_plain_read(name: str, arguments: argparse.Namespace) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        options = ["--random-weights", "--json", "--device", arguments.device, "--dtype", arguments.dtype]
        PRESETS[name].write(Path(folder))
        return decode.measure(
            ["-m", "onekernel", "bench", folder, "--quantization=none", *options], timeout=600
        )


def report(results: Results, setting: str, on_gpu: bool) -> str:
    # On a GPU the comparison is of GPU time, which a CUDA graph leaves.
    compared = "us_in_graph" if on_gpu else "us"
    columns = {"onekernel": ("onekernel", "us")}
    if on_gpu:
        columns["onekernel + CUDA graph"] = ("onekernel", compared)
    columns |= {"Eager": ("eager", "us"), f"Inductor{' + CUDA graph' * on_gpu}": ("inductor", compared)}
    table = [["Workload", *columns, "Speed-up on Inductor"], ["---", *["---:"] * (len(columns) + 1)]]
    notes = []
    for name, row in results.items():
        ours = row.get("onekernel", {})
        if name == HOST_TIME:
            if "us" in ours:
                whole, python = (ours[key] - ours["dynamo_us"] for key in ("us", "unlaunched_us"))
                notes.append(
                    f"Host time with {HOST_WEIGHTS} weights: onekernel adds {whole:.1f} µs to Dynamo's "
                    f"{ours['dynamo_us']:.1f}, and {python:.1f} without the launch."
                )
            continue
        cells = [
            "" if system not in row else f"{row[system][key]:.0f}" if key in row[system] else "failed"
            for system, key in columns.values()
        ]
        ourselves, theirs = ours.get(compared), row.get("inductor", {}).get(compared)
        table.append([name, *cells, f"{theirs / ourselves:.2f}x" if ourselves and theirs else ""])
        if ourselves and (read := row.get("plain read", {}).get("plain_read_us")):
            notes.append(f"{name}: {read / ourselves:.1%} of the plain read, which takes {read:.0f} µs.")
    lines = [f"{setting}, random weights. Times are in µs a call.", ""]
    return "\n".join([*lines, *(f"| {' | '.join(row)} |" for row in table), *(["", *notes] if notes else [])])


def parse_arguments() -> argparse.Namespace:
    names = [HOST_TIME, *WORKLOADS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", metavar="WORKLOAD", help=f"by default all: {', '.join(names)}"
    )
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument(
        "--dtype",
        choices=["bfloat16", "float16", "float32"],
        help="by default bfloat16, and float32 on the CPU",
    )
    parser.add_argument("--skip", choices=SYSTEMS, action="append", default=[], help="leave this system out")
    parser.add_argument("--freeze", action="store_true", help="let onekernel pack a copy of the weights")
    parser.add_argument(
        "--kernel", type=json.loads, default={}, metavar="JSON", help="the GPU kernel's settings"
    )
    parser.add_argument("--untuned", action="store_true", help="leave Inductor's matmuls to cuBLAS")
    arguments = decode.parse_with_output(parser)
    for name in arguments.workloads:
        if name not in names:
            parser.error(f"there is no workload {name!r} (there are: {', '.join(names)})")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU: pass --device cpu")
    arguments.workloads = arguments.workloads or names
    arguments.dtype = arguments.dtype or ("bfloat16" if arguments.device == "cuda" else "float32")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    on_gpu = arguments.device == "cuda"
    machine = torch.cuda.get_device_name() if on_gpu else f"CPU, {torch.get_num_threads()} threads"
    setting = f"{machine}: {arguments.dtype}{', frozen' * arguments.freeze}, torch {torch.__version__}"
    setting += f", {json.dumps(arguments.kernel)}" if arguments.kernel else ""
    results: Results = {name: {} for name in arguments.workloads}

    def record(name: str, system: str, measure: Callable[..., Result], *operands: Any) -> None:
        try:
            result = measure(*operands)
        except Exception as error:
            traceback.print_exc()
            result = {"error": f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"}
        torch.compiler.reset()
        results[name][system] = result
        print(f"{name}, {system}: {json.dumps(result)}", file=sys.stderr, flush=True)
        if arguments.output is not None:
            document = {"version": FORMAT_VERSION, "setting": setting, "workloads": results}
            arguments.output.write_text(json.dumps(document, indent=2) + "\n")

    for system in (it for it in SYSTEMS if it not in arguments.skip):
        for name in results:
            if name != HOST_TIME:
                record(name, system, time_workload, name, system, arguments)
            elif system == "onekernel":
                record(name, system, time_host, arguments.device)
            if system == "onekernel" and name in PRESETS:
                record(name, "plain read", time_plain_read, name, arguments)

    print(report(results, setting, on_gpu))
    return int(any("error" in result for row in results.values() for result in row.values()))


if __name__ == "__main__":
    sys.exit(main())
