"""How the back end is found and configured, and the states of PyTorch in which it is called."""

import concurrent.futures
import importlib.metadata
import multiprocessing
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import torch

import onekernel
from backend.common import assert_same, compiled, error_of, mlp


def test_the_entry_point_is_the_one_that_an_install_registers():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    found = importlib.metadata.entry_points(group="torch_dynamo_backends", name="onekernel")
    assert {it.value for it in found} == {project["entry-points"]["torch_dynamo_backends"]["onekernel"]}


def test_the_back_end_needs_no_import():
    script = """if True:
        import sys, torch
        assert "onekernel" not in sys.modules
        print(torch.compile(lambda x: x * 2, backend="onekernel", options={"strict": True})(torch.ones(2)))
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert (done.stdout, done.stderr) == ("tensor([2., 2.])\n", "")


def test_the_package_does_not_need_torch():
    script = """if True:
        import sys
        sys.modules["torch"] = None
        import onekernel
        onekernel.explain(print)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert (
        done.stderr.splitlines()[-1]
        == "onekernel.InputError: explain needs PyTorch: install onekernel[torch]"
    )


def test_every_standard_mode_is_accepted():
    for mode in torch._inductor.list_mode_options():
        assert compiled(lambda x: x + 1, mode=mode)(torch.ones(1)) == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mode": "fastest"}, "mode 'fastest' is not supported .*reduce-overhead"),
        (
            {"options": {"triton.cudagraphs": True}},
            r"'triton.cudagraphs' is not .*\(supported: strict, freeze, kernel\)",
        ),
        ({"options": {"strict": "no"}}, "option 'strict' must be True or False, not 'no'"),
        ({"options": {"kernel": {"ring_slots": 1.5}}}, "'kernel' must be a dict of names and counts"),
        ({"options": ["strict"]}, "options must be a dict"),
        ({"options": {"freeze": True}}, "freeze is for inference.*torch.no_grad"),
    ],
)
def test_a_bad_setting_is_refused_by_name_even_if_dynamo_suppresses_errors(settings, message):
    with torch._dynamo.config.patch(suppress_errors=True), pytest.raises(onekernel.InputError, match=message):
        compiled(mlp("cpu"), **settings)(torch.ones(8))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_outputs_follow_the_grad_mode(device, mode):
    model, x = mlp(device), torch.randn(2, 8, device=device)
    with mode():
        got, want = compiled(model)(x), model(x)
    assert_same(got, want)
    assert (got.requires_grad, got.is_inference()) == (want.requires_grad, want.is_inference())


def test_autocast_chooses_the_dtypes(device, record):
    model, x = mlp(device, 64), torch.randn(32, 64, device=device)
    fast, want = compiled(model), model(x)
    with torch.autocast(device, torch.bfloat16):
        got, theirs = fast(x), model(x)
    assert got.dtype == torch.bfloat16
    assert error_of(got, want) <= 2 * error_of(theirs, want)
    assert_same(fast(x), want)
    assert len(record.launches) == 2


def test_threads_share_a_function_while_its_sizes_change(device):
    model = mlp(device).requires_grad_(False)
    fast, inputs = compiled(model), [torch.randn(2 + i % 5, 8, device=device) for i in range(60)]
    torch._dynamo.mark_dynamic(inputs[0], 0)
    fast(inputs[0])
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(fast, inputs)), [model(x) for x in inputs])


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_the_cpu_takes_torchs_thread_count_and_gives_the_same_bits(set_threads):
    from onekernel.backend._launch import _workers

    fast, x, results = compiled(lambda x: (x @ x).softmax(1)), torch.randn(200, 200) / 8, []
    for count in (3, 1, 2):
        set_threads(count)
        results.append(fast(x))
        made = _workers.cache_info().misses
        assert (_workers(count).size, _workers.cache_info().misses) == (count, made)
    assert all(result.equal(results[0]) for result in results)


def test_a_forked_child_makes_its_own_workers(set_threads):
    set_threads(2)
    fast, x = compiled(lambda x: x * 2), torch.ones(3)
    fast(x)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(int(fast(x).sum())), daemon=True
    )
    child.start()
    child.join(120)
    assert child.exitcode == 6
