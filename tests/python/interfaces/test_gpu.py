"""What only a persistent kernel can get wrong."""

import json

import pytest

from onekernel import LLM, InputError
from support.interfaces import CONTEXT, finish, greedy, start_python
from support.oracle import random_ids
from support.tiny import make_checkpoint

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def llm(tiny):
    return LLM(tiny, device="cuda")


@pytest.mark.parametrize("model", ["tiny", "real_model"])
def test_a_hundred_runs_give_identical_bits(model, request):
    llm = LLM(request.getfixturevalue(model), device="cuda", max_model_len=CONTEXT)
    ids = random_ids(37)

    def run():
        logits = llm.logits(ids).tobytes() + llm.logits(ids[:8], step_width=1).tobytes()
        return hash(logits), tuple(llm.generate([ids], greedy(32))[0].token_ids)

    assert len({run() for _ in range(100)}) == 1


def test_a_hundred_thousand_steps_pass_without_a_hang_or_a_change(llm):
    prompt = random_ids(5)
    want = llm.generate([prompt], greedy(250))[0].token_ids
    logits = llm.logits(prompt + want)
    assert want == logits[4:-1].argmax(axis=1).tolist()
    for _ in range(400):
        assert llm.generate([prompt], greedy(250))[0].token_ids == want
    assert (llm.logits(prompt + want) == logits).all()


# The driver's own count, through PyTorch's profiler.
COUNT_KERNELS = """
import sys, torch
from onekernel import LLM, SamplingParams

torch.cuda.init()
llm = LLM(sys.argv[1], device="cuda")
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
    llm.generate([[5] * 40], SamplingParams(max_tokens=100, temperature=0, ignore_eos=True))
profile.export_chrome_trace(sys.argv[2])
"""


def test_a_generation_is_one_kernel_launch(tiny, tmp_path):
    outcome = finish(start_python("-c", COUNT_KERNELS, tiny, tmp_path / "profile.json"))
    assert outcome.status == 0, outcome.err
    events = json.loads((tmp_path / "profile.json").read_text())["traceEvents"]
    assert len([event["name"] for event in events if event.get("cat") == "kernel"]) == 1


def test_a_context_that_does_not_fit_is_refused_before_the_kernel_is_compiled(tmp_path, monkeypatch):
    folder = make_checkpoint(
        tmp_path / "model", max_position_embeddings=1 << 24, num_hidden_layers=64, head_dim=128
    )
    monkeypatch.setenv("ONEKERNEL_CACHE_DIR", str(tmp_path / "cache"))
    with pytest.raises(InputError, match=r"GB"):
        LLM(folder)
    assert not (tmp_path / "cache").exists()


def test_auto_takes_the_gpu_and_says_what_a_float32_checkpoint_becomes(tmp_path, caplog):
    llm = LLM(make_checkpoint(tmp_path, dtype="float32"))
    assert (llm.device, llm.dtype) == ("cuda", "float16")
    assert "running on the GPU" in caplog.text
    assert "computes it in float16" in caplog.text
