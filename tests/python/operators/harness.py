"""Traces a function as AOTAutograd does, runs its tensor graph, and compares with eager PyTorch."""

import functools
import operator

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.functional_tensor import dispatch_functionalize
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import has_free_symbols
from torch.utils._pytree import tree_leaves, tree_map_only

from onekernel.backend._launch import launcher
from onekernel.capture import Handle, Translator, decompositions, merge_seeds


def trace(function, *inputs, symbolic=False):
    functional = dispatch_functionalize(lambda *tensors: tree_leaves(function(*tensors)))
    mode = "symbolic" if symbolic else "fake"
    with enable_python_dispatcher():
        module = make_fx(functional, _table(), tracing_mode=mode, _allow_non_fake_inputs=True)(*inputs)
    module.graph.eliminate_dead_code()
    return module


_table = functools.cache(decompositions)


def calls(module):
    return [node for node in module.graph.nodes if node.op == "call_function"]


def translate(module, *inputs):
    """The translator, the tensors that are its inputs, and each node's result."""
    translator, env, arguments = Translator(), {}, []
    given = iter(inputs)
    seeds = merge_seeds(module.graph)
    for node in module.graph.nodes:
        if node.op == "placeholder":
            value = next(given)
        elif node.op == "get_attr":
            value = operator.attrgetter(node.target)(module)
        elif node in seeds:
            value = node.target(*node.args, **node.kwargs)
        else:
            continue
        if not node.users:
            continue
        arguments.append(value)
        env[node] = translator.input(value)
    translator.run([node for node in calls(module) if node not in seeds], env)
    for node, result in env.items():
        for ours, traced in zip(tree_leaves(result), tree_leaves(node.meta.get("val")), strict=True):
            if isinstance(ours, Handle) and not has_free_symbols(traced):
                assert ours.shape == traced.shape, node.format_node()
    return translator, arguments, env


def run(module, *inputs, device="cpu"):
    """Runs the whole of a traced module as one kernel. Raises Unsupported if it cannot."""
    translator, arguments, env = translate(module, *(x.to(device) for x in inputs))
    results = list(torch.fx.node.map_arg(module.graph.output_node().args[0], env.__getitem__))
    arguments = [x.to(device) for x in arguments]
    for i, result in enumerate(results):
        if isinstance(result, Handle):
            results[i] = torch.empty(result.shape, dtype=result.dtype, device=device)
            translator.graph.output(result.value, results[i].stride())
            arguments.append(results[i])
    place = torch.empty(0, device=device).device
    launch, addresses = launcher(translator.graph, place, sizes_vary=False), [x.data_ptr() for x in arguments]
    launch(addresses)
    if place.type == "cuda":
        # There, it is the next launch that raises what a kernel has found.
        torch.cuda.synchronize()
        launch(addresses)
    return tree_map_only(torch.Tensor, torch.Tensor.cpu, results)


def primitives(module, *inputs):
    """The words that each node of the tensor graph prints as, by the node's name."""
    lines = map(str.split, str(translate(module, *inputs)[0].graph).splitlines())
    return {words[0]: words[2:] for words in lines if words[0].startswith("%")}


def _widened(inputs):
    return [x.double() if x.is_floating_point() else x for x in inputs]


def check(function, *inputs, device="cpu"):
    """Asserts that the kernel computes what eager does, and returns the operators that were lowered."""
    module = trace(function, *inputs)
    compare(run(module, *inputs, device=device), function, *inputs)
    return {node.target for node in calls(module)}


def compare(results, function, *inputs):
    def eager_results(given):
        # Where there is a GPU, some of PyTorch's samples ask for their result on it.
        return tree_map_only(torch.Tensor, torch.Tensor.cpu, tree_leaves(function(*given)))

    expected = eager_results(inputs)
    exact = functools.cache(lambda: eager_results(_widened(inputs)))
    assert len(results) == len(expected)
    for place, (ours, eager) in enumerate(zip(results, expected, strict=True)):
        if not isinstance(eager, torch.Tensor):
            assert ours == eager
            continue
        assert (ours.dtype, ours.shape) == (eager.dtype, eager.shape)
        if not eager.is_floating_point():
            torch.testing.assert_close(ours, eager, rtol=0, atol=0)
        elif not _near(ours, eager, 0).all():
            _assert_as_accurate(ours, eager.detach(), exact()[place].detach())


def _near(a, b, allowed):
    """Within two roundings and `allowed`. NaN and the infinities must be the same."""
    info = torch.finfo(a.dtype)
    a, b = a.double(), b.double()
    close = (a - b).abs() <= 2 * info.eps * (b.abs() + info.tiny) + allowed
    return (close & b.isfinite()) | (a == b) | (a.isnan() & b.isnan())


def _assert_as_accurate(ours, eager, exact):
    """Beside float64, the error may be four times eager's worst, plus four roundings of the largest value."""
    finite = eager.isfinite() & exact.isfinite()
    worst = scale = 0.0
    if finite.any():
        worst = (eager.double() - exact)[finite].abs().max().item()
        scale = exact[finite].abs().max().item()
    allowed = 4 * worst + 4 * torch.finfo(ours.dtype).eps * scale
    good = _near(ours, eager, 0) | _near(ours, exact, allowed)
    assert good.all(), (
        f"{(~good).sum()} of {good.numel()} differ by more than {allowed:.3g}: "
        f"{ours[~good][:4].tolist()}, eager {eager[~good][:4].tolist()}, exact {exact[~good][:4].tolist()}"
    )
