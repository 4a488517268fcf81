"""PyTorch's own samples of each operator that is lowered, beside eager PyTorch."""

import functools
import re
import zlib

import pytest
import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from onekernel.capture import Unsupported
from onekernel.capture._registry import LOWERINGS
from operators.harness import calls, compare, run, trace
from operators.samples import NAMES, gradient_of, op_infos, samples
from operators.test_attention import KERNELS, check_kernel
from operators.test_overloads import OVERLOADS, check_overloads
from operators.test_translator import export_block, trace_cache_write

aten = torch.ops.aten

pytestmark = pytest.mark.filterwarnings("ignore")

DTYPES = [torch.float32, torch.bfloat16, torch.int64, torch.bool]
# One sample is picked from this many, since making all of them takes seconds.
FIRST = 24
# Some samples of these operators are beyond the stated limits. Any other refusal fails the test.
LIMITS = re.compile(
    "the kernel has no float64|depends on (the|a mask's) data|reads a tensor's value|begins in its storage"
    "|holds integers|need steps in float64"
    "|^(embedding_renorm|grid_sampler_3d|grid_sampler_.d_backward|masked_scatter_backward|put)\\."
    "|^(_embedding_bag_backward|_sparse_coo_tensor_with_dims_and_tensors)\\."
)


def check_sample(function, inputs, device, symbolic=False):
    """Returns the operators that were lowered, or None if the sample cannot be compared."""
    try:
        module = trace(function, *inputs, symbolic=symbolic)
    except GuardOnDataDependentSymNode:
        return None
    targets = {node.target for node in calls(module)}
    if aten.randint.default in targets:
        return None
    try:
        compare(run(module, *inputs, device=device), function, *inputs)
    except Unsupported as refusal:
        assert LIMITS.search(str(refusal)), refusal  # noqa: PT017
        return None
    except Exception as error:
        error.add_note(function.summary())
        raise
    return targets


def gradient_samples(name, limit):
    if not op_infos()[name].supports_autograd:
        return
    for function, inputs in samples(name, torch.float32, limit):
        gradient = gradient_of(function)
        gradient.summary = function.summary
        try:
            gradient(*inputs)
        except RuntimeError:
            continue  # Eager cannot differentiate it.
        yield gradient, inputs


def check_one(found, name, device):
    """Takes the first that can be compared, from a place that the name picks."""
    start = zlib.crc32(name.encode()) % max(len(found), 1)
    checks = (check_sample(*sample, device) for sample in found[start:] + found[:start])
    return next((targets for targets in checks if targets is not None), None)


@functools.cache
def check_forward(name, device):
    start = zlib.crc32(name.encode()) // 7 % len(DTYPES)
    checks = (
        check_one(samples(name, dtype, FIRST), name, device) for dtype in DTYPES[start:] + DTYPES[:start]
    )
    return next((targets for targets in checks if targets is not None), None)


@functools.cache
def check_backward(name, device):
    return check_one(list(gradient_samples(name, FIRST)), name, device)


# Those whose backward is an operator of its own.
WITH_BACKWARD = [
    name
    for name in NAMES
    if re.search(
        r"^nn\.functional\.(conv|.*(avg|max)_pool|.*_norm$|embedding|pad\.re|scaled_dot)|^softmax$", name
    )
]


@pytest.mark.parametrize("name", NAMES)
def test_one_sample(name, device):
    assert check_forward(name, device) is not None


@pytest.mark.parametrize("name", WITH_BACKWARD)
def test_the_gradient_of_one_sample(name, device):
    assert check_backward(name, device) is not None


@pytest.mark.slow
def test_every_lowering_is_reached_by_a_sample():
    modules = [trace_cache_write("index_copy")[0], export_block()[0]]
    reached = set().union(
        *(check_forward(name, "cpu") for name in NAMES),
        *(check_backward(name, "cpu") for name in WITH_BACKWARD),
        *(check_kernel(kernel, torch.float32, True) for kernel in KERNELS),
        *(check_overloads(name, "cpu") for name in OVERLOADS),
        {node.target for module in modules for node in calls(module)},
    )
    assert sorted(str(operator) for operator in LOWERINGS.keys() - reached) == []


def sweep(find, count, left_out, symbolic=False):
    """Checks up to `count` samples of every operator, spread evenly, and reports all the failures at once."""
    failures, compared = [], 0
    for name in NAMES:
        found = [] if left_out and re.search(left_out, name) else list(find(name))
        for sample in found[:: len(found) // count + 1]:
            try:
                compared += check_sample(*sample, "cpu", symbolic) is not None
            except Exception as error:
                failures.append(f"{name}: {error!r:.300} from {sample[0].summary():.400}")
    print(f"{compared} samples match")
    assert not failures, "\n".join(failures)
    assert compared > len(NAMES) / 2


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [*DTYPES, torch.float16, torch.uint8], ids=str)
def test_many_samples(dtype):
    # PyTorch's decomposition rounds interpolated bytes otherwise than its kernel.
    left_out = "bilinear|bicubic" if dtype == torch.uint8 else None
    sweep(lambda name: samples(name, dtype, 200), 12, left_out)


@pytest.mark.slow
def test_samples_traced_with_symbolic_sizes():
    def find(name):
        return samples(name, torch.float32, FIRST) or samples(name, torch.int64, FIRST)

    # At a smaller size, the samples of as_strided would reach outside their tensors.
    sweep(find, 2, left_out="as_strided", symbolic=True)


@pytest.mark.slow
def test_the_gradients_of_many_samples():
    # The mask of masked.prod makes NaN of eager's gradient.
    sweep(lambda name: gradient_samples(name, 200), 6, left_out="masked.prod")
