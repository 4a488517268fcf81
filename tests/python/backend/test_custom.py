"""Operators that users add: the worked example, every kind of argument, and what goes wrong."""

import functools
import importlib
import itertools
import re
import threading
from pathlib import Path

import pytest
import torch

import onekernel
from backend.common import assert_like_eager, assert_same, compiled
from frontend.spelled import decoder
from onekernel import InputError

pytestmark = pytest.mark.usefixtures("no_grad")

EXAMPLE = Path(__file__).parents[3] / "examples/running_median.py"
DOUBLE = """
template <class Out, class In>
__device__ void run(Out out, In x) {
  for (int i = threadIdx.x; i < out.size(); i += blockDim.x) out[i] = 2 * x[i];
}
"""
_numbers = itertools.count()


@functools.cache
def example():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLE.parent)
        return vars(importlib.import_module(EXAMPLE.stem))


def define(schema, function=None, fake=None, **keywords):
    name = f"onekernel_tests::custom{next(_numbers)}"
    function = function or (lambda x: 2 * x)
    operator = torch.library.custom_op(name, function, schema=schema, **{"mutates_args": ()} | keywords)
    operator.register_fake(fake or function)
    return operator


def doubler(operator=None, **changes):
    operator = operator or define("(Tensor x) -> Tensor")
    parts = {"tile": (4, None), "regions": lambda tile, x: x[tile], "cpu": lambda _, x: 2 * x, "cuda": DOUBLE}
    onekernel.register_operator(operator, **parts | changes)
    return operator


def calling(operator):
    return compiled(lambda x: operator(x + 1).sin())


@pytest.fixture
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def test_the_example_is_one_kernel_that_matches_eager_at_every_size(device, record, three_threads):
    model = example()["Despiker"]().to(device)
    fast = compiled(model, dynamic=True)
    for rows in (1000, 33, 2):
        signal = torch.randn(rows, 32, device=device)
        assert_same(fast(signal), model(signal))
    assert len(record.launches) == 3


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int32])
def test_the_example_gives_eagers_very_elements_from_a_view(device, dtype):
    median = example()["running_median"]
    x = (torch.randn(80, 70, device=device) * 100).to(dtype)
    if dtype.is_floating_point:
        x[40, 31] = torch.nan
    got = compiled(lambda x: median(x.T[:, 3:], 3))(x)
    torch.testing.assert_close(got, median(x.T[:, 3:], 3), rtol=0, atol=0, equal_nan=True)


def test_the_example_compiles_without_spills_and_a_tile_waits_only_for_its_neighbourhood():
    report = onekernel.explain(example()["Despiker"](), torch.randn(1000, 32), target="sm_90")
    assert (report.kernels, report.fallbacks) == (1, [])
    assert report.plans[0].spill_bytes == 0
    plan = report.plans[0].print_plan()
    producers = dict(re.findall(r"event (\d+): counted, after tasks (.*)", plan))
    # Rows 94 to 130, which tasks 1 and 2 of the matmul's 16 make.
    event = re.search(r"running_median, tiles 3-4\).* waits for events (.*)", plan)[1]
    assert (plan.count("(before, "), producers[event]) == (16, "1..2")


def test_tensors_numbers_defaults_and_keywords_reach_all_three_parts(device):
    def shifted(x, shift, bias, scale=0.5, *, layout=True):
        return (x.roll(shift, -1) * scale + (bias if layout else -bias)).half()

    operator = define(
        "(Tensor x, SymInt shift, Tensor bias, float scale=0.5, *, bool layout=True) -> Tensor", shifted
    )
    onekernel.register_operator(
        operator,
        tile=(2, None),
        regions=lambda tile, x, shift, bias, scale, *, layout: (x[tile[0], tile[1]], bias),
        cpu=lambda _, *arguments, layout: shifted(*arguments, layout=layout),
        cuda="""\ufefftemplate <class Out, class X, class Bias>\r
            __device__ void run(Out out, X x, int shift, Bias bias, float scale, bool layout) {\r
              for (int i = threadIdx.x; i < out.size(); i += blockDim.x) {
                const int column = (i % x.size(-1) + x.size(-1) - shift) % x.size(-1);
                out[i] = x(0, i / x.size(-1), column) * scale + (layout ? bias() : -bias());
              }
            }  // @0@ \\""",
    )

    def function(x, bias):
        return operator(x, 1, bias), operator(x.cos(), 2, bias, 3.0, layout=False), operator(x[:0], 1, bias)

    inputs = torch.randn(2, 5, 7, device=device), torch.randn((), device=device)
    assert_like_eager(function, *inputs)
    assert onekernel.explain(function, *inputs, target="sm_90").plans[0].source.count("void run(Out") == 1


def test_a_gradient_that_uses_the_operator_is_one_kernel_too(record):
    operator = doubler()
    operator.register_autograd(lambda _, gradient: operator(gradient))
    x = torch.randn(6, 3, requires_grad=True)
    with torch.enable_grad():
        calling(operator)(x).sum().backward()
    assert_same(x.grad, 2 * (2 * x + 2).cos())
    assert [str(graph).count("custom") > 0 for graph in record.graphs] == [True, True]


def test_the_cpu_version_gets_copies_of_its_regions_and_nothing_else():
    seen = []

    def cpu(tile, x):
        seen.append((tile, x))
        return x.mul_(2)

    operator, x = doubler(cpu=cpu), torch.arange(18.0).view(6, 3)
    assert_same(compiled(lambda x: operator(x))(x), 2 * torch.arange(18.0).view(6, 3))
    assert [tile for tile, _ in seen] == [(slice(0, 4), slice(0, 3)), (slice(4, 6), slice(0, 3))]
    assert [region.untyped_storage().nbytes() for _, region in seen] == [48, 24]
    assert_same(torch.cat([region for _, region in seen]), 2 * x)


def test_a_region_may_be_empty():
    operator = define("(Tensor x) -> Tensor", lambda x: x.sum(0, keepdim=True))
    doubler(operator, tile=(None, None), regions=lambda _, x: x, cpu=lambda _, x: x.sum(0, keepdim=True))
    assert_same(calling(operator)(torch.ones(0, 3)), torch.zeros(1, 3))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"regions": lambda t, x: x[t[0].start - 1 : t[0].stop]}, r"-1:4 on axis 0 is not inside x of shape"),
        ({"regions": lambda t, x: x[..., :4]}, r"0:4 on axis 1 is not inside x of shape \[6, 3\]"),
        ({"regions": lambda t, x: x[::2]}, "slices of integers without a step"),
        ({"regions": lambda t, x: x[0]}, "slices of integers"),
        ({"regions": lambda t, x: x[:, :, :]}, "cannot take 3 slices"),
        ({"regions": lambda t, x: t}, r"must return x\[...\], not \(slice"),
        (
            {"regions": lambda t, x: x[:2]},
            r"return float32\[4, 3\] for the tile \[0:4, 0:3\], not float32\[2",
        ),
        ({"cpu": lambda t, x: x.double()}, "not float64"),
        ({"cpu": lambda t, x: None}, "not NoneType"),
        ({"tile": (1, 1, 1)}, "cannot have tiles of"),
    ],
)
def test_wrong_parts_are_refused_by_name(changes, message):
    with pytest.raises(InputError, match=rf"onekernel_tests::custom\d+: .*{message}"):
        calling(doubler(**changes))(torch.ones(6, 3))


def test_too_many_tiles_are_refused_before_any_is_mapped():
    with pytest.raises(InputError, match=r"has 90000 tiles of \(1,\), and may have 65536"):
        calling(doubler(tile=(1,), regions=lambda *_: 1 / 0))(torch.ones(300, 300))


def test_an_exception_in_the_region_map_stays_what_it_is():
    with pytest.raises(ZeroDivisionError) as caught:
        calling(doubler(regions=lambda *_: 1 / 0))(torch.ones(6, 3))
    assert re.fullmatch(
        r"in the region map of \S+custom\d+, for the tile \[0:4, 0:3\]", *caught.value.__notes__
    )


def test_an_exception_on_another_thread_reaches_the_caller_and_the_next_call_works(three_threads):
    failing = True

    def cpu(_, x):
        if failing and threading.current_thread() is not threading.main_thread():
            raise KeyError("mine")
        return 2 * x

    fast, x = calling(doubler(cpu=cpu, tile=(64, None))), torch.randn(192, 100)
    with pytest.raises(KeyError, match="mine") as caught:
        fast(x)
    assert "in the CPU version of" in caught.value.__notes__[0]
    failing = False
    assert_same(fast(x), (2 * x + 2).sin())


def test_threads_share_a_function_with_an_operator(three_threads):
    fast, inputs, results = calling(doubler(tile=(16, None))), torch.randn(3, 192, 100), {}
    fast(inputs[0])

    def work(i):
        with torch.no_grad():
            results[i] = [fast(inputs[i]) for _ in range(5)][-1]

    threads = [threading.Thread(target=work, args=(i,)) for i in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_same(torch.stack([results[i] for i in range(3)]), (2 * inputs + 2).sin())


def test_a_cpu_version_that_calls_a_compiled_function_is_refused_and_does_not_hang():
    inner = compiled(lambda x: 2 * x)
    with pytest.raises(InputError, match="its CPU version calls a function that onekernel compiled"):
        calling(doubler(cpu=lambda _, x: inner(x)))(torch.ones(4, 3))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (DOUBLE.replace("2 *", "two *"), r'does not compile: \S+custom\d+\(4\): error: identifier "two"'),
        (DOUBLE.replace("x[i]", "x(i)"), r"does not compile: \S+custom\d+\(4\): error"),
        (DOUBLE.replace("run", "other"), r'does not compile: the call of .* no member "run"'),
        (DOUBLE + "}", "does not compile"),
        (DOUBLE.replace("for", "__shared__ int a; for"), "use scratch"),
    ],
)
def test_source_that_cannot_work_names_its_operator(source, message):
    operator = doubler(cuda=source)
    with pytest.raises(InputError, match=f"{operator._qualname}:? .*{message}"):
        onekernel.explain(lambda x: operator(x), torch.ones(4, 3), target="sm_90")


def test_other_source_is_another_entry_of_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ONEKERNEL_CACHE_DIR", str(tmp_path))
    operator, entries = define("(Tensor x) -> Tensor"), []
    for source in (DOUBLE, DOUBLE, DOUBLE.replace("2 *", "3 *")):
        doubler(operator, cuda=source)
        onekernel.explain(lambda x: operator(x), torch.ones(4, 3), target="sm_90")
        entries.append(len(list(tmp_path.rglob("*.kernel"))))
    assert entries == [1, 1, 2]


def test_a_type_that_the_kernel_lacks_falls_back_with_a_warning():
    operator, x = doubler(), torch.ones(4, 3, dtype=torch.float64)
    with pytest.warns(onekernel.FallbackWarning, match="custom.*the kernel has no float64"):
        assert_same(compiled(lambda x: operator(x))(x), 2 * x)


def test_a_decoder_for_the_engine_is_refused_with_the_operators_name():
    operator = doubler()
    with pytest.raises(InputError, match=f"calls onekernel_tests.{operator._name}.* only torch.compile"):
        onekernel.LLM(decoder(activate=operator), device="cpu", max_model_len=40)


@pytest.mark.parametrize(
    ("operator", "changes", "message"),
    [
        (lambda: torch.relu, {}, "needs an operator of torch.library"),
        (lambda: torch.ops.aten.relu.default, {}, "PyTorch's own"),
        (lambda: torch.ops.aten.add, {}, "name one of them"),
        (lambda: define("(Tensor(a!) x) -> ()", mutates_args=["x"]), {}, "changes an argument"),
        (lambda: define("(Tensor x) -> (Tensor, Tensor)"), {}, "must return one tensor"),
        (lambda: define("(Tensor[] x) -> Tensor"), {}, r"x is List\[Tensor\]"),
        (lambda: define("(Tensor x, ScalarType to) -> Tensor"), {}, "to is ScalarType"),
        (lambda: None, {"tile": 4}, "tile must be a tuple"),
        (lambda: None, {"tile": (0,)}, "tile must be a tuple"),
        (lambda: None, {"cpu": None}, "cpu must be a function"),
        (lambda: None, {"cuda": EXAMPLE}, "cuda must be the text"),
    ],
)
def test_what_cannot_be_registered_is_refused_at_once(operator, changes, message):
    with pytest.raises(InputError, match=message):
        doubler(operator(), **changes)
