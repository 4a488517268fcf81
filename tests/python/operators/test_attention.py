"""Each of PyTorch's attention kernels, traced on fake tensors, beside attention that is spelled out."""

import math

import pytest
import torch
from torch.nn import functional

from operators.harness import calls, check, compare, primitives, run, trace
from operators.samples import gradient_of

aten = torch.ops.aten


def flash(q, k, v, causal, dropout=0.0):
    return aten._scaled_dot_product_flash_attention(q, k, v, dropout, causal)[0]


def on_cpu(q, k, v, bias=None, *, causal):
    return aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, 0.0, causal, attn_mask=bias)[0]


def efficient(q, k, v, bias=None, *, causal, dropout=0.0):
    return aten._scaled_dot_product_efficient_attention(q, k, v, bias, True, dropout, causal)[0]


def cudnn(q, k, v, bias=None, *, causal, dropout=0.0):
    return aten._scaled_dot_product_cudnn_attention(q, k, v, bias, True, dropout, causal)[0]


def spelled_out(q, k, v, bias=None, *, lead=None, kept=1):
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT / math.sqrt(q.shape[-1]) + (0 if bias is None else bias)
    if lead is not None:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:]).triu(lead + 1).bool(), -math.inf)
    return (scores.softmax(-1) * kept).to(v.dtype) @ v


def inputs_for(kernel, dtype):
    """Fewer queries than keys, which tells the two alignments of a causal mask apart."""
    torch.manual_seed(0)
    shared = 4 if kernel is efficient else 2
    shapes = [(2, 4, 3, 8), (2, shared, 8, 8), (2, shared, 8, 8), (2, 4, 3, 8)]
    return [torch.randn(shape).to(dtype) for shape in shapes[: 3 if kernel is flash else 4]]


def check_kernel(kernel, dtype, causal, device="cpu"):
    """Returns the operators that were lowered."""
    inputs = inputs_for(kernel, dtype)
    lead = (5 if kernel is flash else 0) if causal else None

    def both(attend):
        return lambda *x: (attend(*x), gradient_of(lambda *y: attend(*y, *x[3:]))(*x[:3]))

    module = trace(both(lambda *x: kernel(*x, causal=causal)), *inputs)
    compare(run(module, *inputs, device=device), both(lambda *x: spelled_out(*x, lead=lead)), *inputs)
    return {node.target for node in calls(module)}


KERNELS = [on_cpu, flash, efficient, cudnn]


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("dtype", "causal"), [(torch.float32, True), (torch.bfloat16, False)], ids=str)
def test_a_kernel_and_its_backward(kernel, dtype, causal, device):
    check_kernel(kernel, dtype, causal, device)


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", [flash, efficient])
def test_the_real_kernel_aligns_its_causal_mask_as_the_lowering_does(kernel):
    inputs = inputs_for(kernel, torch.bfloat16)[:3]
    real = kernel(*(x.cuda() for x in inputs), causal=True).cpu()
    compare([real], lambda *x: spelled_out(*x, lead=5 if kernel is flash else 0), *inputs)


def test_the_gradient_of_a_bias(device):
    inputs = inputs_for(efficient, torch.float32)
    module = trace(gradient_of(lambda *x: efficient(*x, causal=False)), *inputs)
    compare(run(module, *inputs, device=device), gradient_of(spelled_out), *inputs)


@pytest.mark.parametrize("kernel", [flash, efficient, cudnn])
def test_the_backward_of_dropout_uses_the_mask_of_the_forward(kernel, device):
    inputs = inputs_for(kernel, torch.float32)
    # With these values the result is the weights, which shows the mask.
    inputs[2] = torch.eye(8).expand_as(inputs[2]).clone()

    def both(attend):
        def function(*tensors):
            wanted = [x.detach().requires_grad_() for x in tensors[:3]]
            out = attend(*wanted, *tensors[3:])
            return out, torch.autograd.grad(out, wanted, tensors[0])

        return function

    module = trace(both(lambda *x: kernel(*x, causal=True, dropout=0.25)), *inputs)
    results = run(module, *inputs, device=device)
    lead = 5 if kernel is flash else 0
    kept = results[0] != 0
    assert 0.5 < kept.sum() / (spelled_out(*inputs, lead=lead) != 0).sum() < 0.95
    compare(results, both(lambda *x: spelled_out(*x, lead=lead, kept=kept / 0.75)), *inputs)


@pytest.mark.parametrize("as_floats", [False, True])
def test_a_row_that_is_wholly_masked_gives_zeros(as_floats, device):
    q, k, v = inputs_for(efficient, torch.float32)[:3]
    mask = torch.rand(3, 8) > 0.3
    mask[1] = False
    mask = torch.where(mask, 0, -math.inf) if as_floats else mask
    check(functional.scaled_dot_product_attention, q, k, v, mask, device=device)
    check(gradient_of(lambda *x: functional.scaled_dot_product_attention(*x, mask)), q, k, v, device=device)


@pytest.mark.parametrize("dropout", [0.0, 0.25])
def test_products_keep_their_operands_in_16_bits(dropout):
    inputs = inputs_for(flash, torch.bfloat16)
    module = trace(gradient_of(lambda *x: flash(*x, True, dropout)), *inputs)
    nodes = primitives(module, *inputs)
    operands = [nodes[name] for words in nodes.values() if words[0] == "matmul" for name in words[1:3]]
    assert {words[words.index(":") + 1].partition("[")[0] for words in operands} == {"bfloat16"}
