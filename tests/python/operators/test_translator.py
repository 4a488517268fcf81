"""What is refused and why, changing sizes, writes to inputs, and scopes."""

import operator

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

from onekernel._core.tensor import Plan
from onekernel.capture import Translator, Unsupported, decompositions, why_not
from operators.harness import calls, check, compare, primitives, run, trace, translate
from operators.samples import gradient_of

aten = torch.ops.aten


@torch.library.custom_op("onekernel_tests::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_fake(torch.empty_like)

REFUSED = {
    "the kernel has no float64": lambda x: x.double() + 1,
    "the kernel has no complex64": lambda x: x * 1j,
    "the size of its result depends on the data": torch.nonzero,
    "the size of its result depends on a mask's data": lambda x: x[x > 0],
    "the number of its values depends on a mask's data": lambda x: x.index_put([x > 0], x[0]),
    "it mixes a mask with other indices": lambda x: x.index_put([x[0] > 0, x[0].long()], x[0, 0]),
    "it reads a tensor's value into Python": lambda x: x * x[0, 0].item(),
    "it draws from PyTorch's random number generator": lambda x: torch.multinomial(x, 1),
    "it is a custom operator": twice,
    "onekernel has no lowering for it": torch.lgamma,
    "the kernel cannot read the bits of one type as another": lambda x: x.view(torch.int32),
    "it counts in fractions, but its result holds integers": lambda x: torch.arange(
        0, 3, 1.5, dtype=torch.int32
    ),
    "integers have no negative powers": lambda x: x.long() ** -1,
    "it depends on the memory between a tensor's elements": lambda x: x[:, ::2].as_strided([2], [1]),
    "it depends on where a tensor begins in its storage": lambda x: x.as_strided([2], [1], 1),
    "it may read outside the tensor": lambda x: x[0].as_strided([6], [1]),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_be_lowered_is_refused_with_its_reason(reason):
    x = torch.ones(4, 4)
    module = trace(REFUSED[reason], x)
    assert next(filter(None, map(why_not, calls(module)))) == reason
    with pytest.raises(Unsupported, match=reason):
        translate(module, x)


@pytest.mark.parametrize(
    ("make", "reason"),
    [(torch.Tensor.double, "float64"), (torch.Tensor.to_sparse, "sparse"), (torch._neg_view, "negated")],
)
def test_an_input_that_the_kernel_cannot_read_is_refused(make, reason):
    with pytest.raises(Unsupported, match=reason):
        Translator().input(make(torch.ones(3)))


def test_a_comparison_in_a_type_that_the_kernel_lacks_is_refused():
    [node] = calls(trace(lambda x: x == 1j, torch.ones(3)))
    assert why_not(node) == "the kernel has no complex64"


def test_a_graph_that_is_not_functional_is_refused():
    def function(x, y):
        x.exp().copy_(y)
        x.add_(1)
        first = y[0]
        return y.copy_(x) + first

    module = make_fx(function, tracing_mode="fake")(torch.ones(3), torch.ones(3))
    assert list(filter(None, map(why_not, calls(module)))) == [
        "it changes a tensor in place that is not an input",
        "it changes a tensor in place",
        "it changes an input in place that is used afterwards",
    ]


def test_python_operators_on_tensors_are_refused():
    module = trace(lambda x: x + x, torch.ones(3))
    [node] = calls(module)
    translate(module, torch.ones(3))
    node.target = operator.add
    with pytest.raises(Unsupported, match="Python function of tensors"):
        translate(module, torch.ones(3))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_float64_scalar_leaves_only_its_cast_outside(dtype):
    def function(x, scalar):
        return x / scalar, scalar * x, torch.sub(x, scalar, alpha=2)

    x, scalar = torch.randn(64).to(dtype), torch.tensor(1.003, dtype=torch.float64)
    module = trace(function, x, scalar)
    assert {node.target for node in calls(module) if why_not(node)} == {aten._to_copy.default}
    torch.testing.assert_close(module(x, scalar), list(function(x, scalar)))


def test_one_traced_graph_serves_every_size(device):
    def function(x, w):
        rows, columns = x.shape
        scores = (x @ w / columns**0.5 + torch.arange(rows)[:, None]).softmax(-1)
        pooled = functional.adaptive_avg_pool2d(x[None], (3, 2)), functional.max_pool2d(x[None], 2)
        return scores.reshape(rows * 4)[rows // 2 :], x.cumsum(0).mean(1), x.topk(2, 0), pooled, x.numel()

    module = trace(function, torch.randn(5, 7), torch.randn(7, 4), symbolic=True)
    environment = calls(module)[0].meta["val"].node.shape_env
    guards = len(environment.guards)
    assert not any(map(why_not, calls(module)))
    assert len(environment.guards) == guards
    for rows, columns in [(5, 7), (4, 6), (70, 9)]:
        inputs = torch.randn(rows, columns), torch.randn(columns, 4)
        compare(run(module, *inputs, device=device), function, *inputs)


def test_as_strided_follows_the_strides_that_eager_has(device):
    def function(x):
        y = x.T.exp()
        return x.as_strided([2, 3], [1, 2]), y.as_strided([3, 2], [2, 3], 1)

    check(function, torch.randn(3, 4).T, device=device)


CACHE_WRITES = {
    "index_copy": lambda cache, at, new: cache.index_copy_(2, at, new),
    "index": lambda cache, at, new: cache.__setitem__((slice(None), slice(None), at), new),
    "slice": lambda cache, at, new: cache[:, :, 5:6].copy_(new),
    "select": lambda cache, at, new: cache[:, :, 5].copy_(new[:, :, 0]),
}


def trace_cache_write(name):
    def function(cache, at, new):
        CACHE_WRITES[name](cache, at, new)
        return [cache.sum(2)]

    inputs = torch.randn(2, 3, 8, 4), torch.tensor([5]), torch.randn(2, 3, 1, 4)
    functional_form = torch.func.functionalize(function)
    module = make_fx(functional_form, decompositions(), tracing_mode="fake")(*inputs)
    module.graph.eliminate_dead_code()
    return module, function, inputs


@pytest.mark.parametrize("name", CACHE_WRITES)
def test_a_write_to_a_cache_is_one_scatter_into_the_input(name):
    module, function, inputs = trace_cache_write(name)
    nodes = primitives(module, *inputs)
    assert [nodes[words[1]][:2] for words in nodes.values() if words[0] == "scatter"] == [["input", "0"]]
    expected = [x.clone() for x in inputs]
    torch.testing.assert_close(run(module, *inputs), function(*expected))
    assert torch.equal(inputs[0], expected[0])


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(8, 8)])

    def forward(self, x):
        x = self.layers[0](x).to(torch.float32)
        return functional.scaled_dot_product_attention(x, x, x, is_causal=True)


def export_block():
    block, x = Block().requires_grad_(False), torch.randn(2, 3, 8)
    program = torch.export.export(block, (x,)).run_decompositions(decompositions())
    return program.graph_module, block, [*block.parameters(), x]


def test_an_exported_program_is_lowered_with_its_modules_as_scopes(device):
    module, block, inputs = export_block()
    torch.testing.assert_close(run(module, *inputs, device=device), [block(inputs[-1])])
    translator, _, env = translate(module, *inputs)
    translator.graph.output(env[module.graph.output_node().args[0][0]].value, [24, 8, 1])
    assert "layers.0" in Plan(translator.graph, "cpu", 1).print_stages()


@pytest.mark.parametrize(("norm_first", "activation"), [(False, "relu"), (True, "gelu")])
def test_the_fused_layers_of_inference(norm_first, activation, device):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0, activation, batch_first=True, norm_first=norm_first)
    weights = [nn.init.normal_(x, std=0.5).detach() for x in layer.parameters()]
    padding = torch.tensor([[False] * 5, [False] * 3 + [True] * 2])
    causal = torch.full((5, 5), -torch.inf).triu(1).expand(2, 2, 5, 5)

    def function(x, *weights):
        attention, mlp, norms = (8, 2, *weights[:4]), weights[4:8], weights[8:]
        results = []
        for mask in [(None, None), (padding, 1), (causal, 2)]:
            options = (activation == "gelu", norm_first, 1e-5)
            results += [torch._transformer_encoder_layer_fwd(x, *attention, *options, *norms, *mlp, *mask)]
            results += torch._native_multi_head_attention(
                x, x, x, *attention, mask[0], True, norm_first, mask[1]
            )
        return results

    check(function, torch.randn(2, 5, 8), *weights, device=device)


def test_the_gradients_of_a_small_network(device):
    def loss(tokens, table, kernel, scale, head):
        x = functional.embedding(tokens, table, padding_idx=0).mT
        x = functional.gelu(functional.conv1d(x, kernel, padding=1)).mT
        x = functional.layer_norm(x, [8], scale)[:, None]
        x = functional.scaled_dot_product_attention(x, x, x, is_causal=True).flatten(0, 2)
        return functional.cross_entropy(functional.rms_norm(x, [8]) @ head, tokens.flatten(), ignore_index=1)

    torch.manual_seed(0)
    weights = [torch.randn(shape) / 2 for shape in [(11, 8), (8, 8, 3), (8,), (8, 11)]]
    check(gradient_of(loss), torch.randint(11, (2, 9)), *weights, device=device)
