"""One model on several ranks. They share one GPU, unless there is one for each."""

import json
import os
import signal
import socket
from urllib.request import Request, urlopen

import pytest
import torch

from frontend.checks import assert_matches
from frontend.tiny_models import tiny_model
from onekernel import LLM, InputError
from onekernel.cli import main
from support.interfaces import HANG_SECONDS, finish, greedy, make_endless, start_python
from support.oracle import FINEST_MODES, assert_accurate, assert_accurate_logprobs, on, random_ids
from support.tiny import FAMILIES, MIXTURE_FAMILIES, make_checkpoint
from test_experts import PARAMS, PROMPTS, clear_ids

finest_modes = pytest.mark.parametrize(("device", "dtype"), FINEST_MODES)


@finest_modes
@pytest.mark.parametrize("family", FAMILIES + MIXTURE_FAMILIES)
def test_a_family_matches(tmp_path, on_ranks, family, device, dtype):
    # An odd vocabulary that is large enough to be divided. Four ranks repeat the KV heads.
    folder = make_checkpoint(tmp_path, family, dtype, vocab_size=301)
    is_mixture = family in MIXTURE_FAMILIES
    ids = clear_ids(folder) if is_mixture else None
    assert_accurate(folder, device, dtype, ids, **on_ranks(2 if is_mixture else 4))


@pytest.mark.parametrize(("device", "dtype"), [on("cpu", "bfloat16"), on("cuda", "bfloat16")])
def test_eight_ranks_match_with_norms_over_all_heads(tmp_path, on_ranks, device, dtype):
    sizes = {"hidden_size": 320, "num_attention_heads": 8, "intermediate_size": 64}
    folder = make_checkpoint(tmp_path, "olmoe", dtype, **sizes)
    assert_accurate(folder, device, dtype, clear_ids(folder), **on_ranks(8))


@finest_modes
@pytest.mark.parametrize("family", ["gpt_neox", "falcon", "olmo2", "bloom"])
def test_a_captured_model_matches(on_ranks, family, device, dtype):
    assert_matches(tiny_model(family), device, dtype, **on_ranks(2))


def test_bits_depend_on_no_batch_or_draft(tmp_path, on_ranks, device):
    folder = make_checkpoint(tmp_path, "gemma3_text")
    options = {
        "device": device,
        "threads": 2,
        "max_model_len": 128,
        "kv_cache_tokens": 2048,
        **on_ranks(2),
    }
    llm = LLM(folder, **options)
    alone = [llm.generate([prompt], params)[0] for prompt, params in zip(PROMPTS, PARAMS, strict=True)]
    assert llm.generate(PROMPTS, PARAMS) == alone

    speculating = LLM(folder, draft=[folder, "ngram"], draft_adapts=False, **options)
    assert speculating.generate(PROMPTS[-3:], PARAMS[-3:]) == alone[-3:]
    assert speculating._engine.stats().accepted_tokens > 0


@pytest.mark.gpu
@pytest.mark.parametrize("ranks", [2, 4])
def test_the_logprobs_after_a_prompt_through_the_wide_kernel_match(tmp_path, on_ranks, ranks):
    folder = make_checkpoint(tmp_path, "qwen3", vocab_size=301)
    ids = random_ids(200)
    lengths = range(65, len(ids), 16)
    llm = LLM(folder, device="cuda", **on_ranks(ranks))
    found = [llm.generate([ids[:length]], greedy(1, logprobs=20))[0].logprobs[0] for length in lengths]
    assert_accurate_logprobs(folder, ids, lengths, found)


def test_a_size_that_does_not_divide_the_model_is_refused(tmp_path, capsys):
    folder = make_checkpoint(tmp_path)
    assert main(["explain", str(folder), "--tensor-parallel-size", "3"]) == 2
    assert "tensor_parallel_size 3 does not divide the model's 4 attention heads" in capsys.readouterr().err


@pytest.mark.gpu
def test_too_few_gpus_are_refused_and_not_replaced_by_the_cpu(tmp_path, monkeypatch):
    if torch.cuda.device_count() >= 4:
        pytest.skip("there are enough")
    monkeypatch.delenv("ONEKERNEL_VIRTUAL_RANKS", raising=False)
    with pytest.raises(InputError, match=r"tensor_parallel_size is 4, but only .* visible"):
        LLM(make_checkpoint(tmp_path), tensor_parallel_size=4)


def test_a_world_of_another_size_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    monkeypatch.setenv("LOCAL_RANK", "0")
    with pytest.raises(InputError, match="--nproc-per-node 2"):
        LLM(make_checkpoint(tmp_path), tensor_parallel_size=2)


def torchrun(*arguments):
    return start_python(
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
        *arguments,
    )


def test_the_cpu_and_a_second_model_are_refused_under_torchrun(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import onekernel, sys\n"
        "for _ in range(2):\n"
        "    try:\n"
        "        onekernel.LLM(sys.argv[1], device='cpu', tensor_parallel_size=2)\n"
        "    except onekernel.InputError as error:\n"
        "        print(error)\n"
    )
    outcome = finish(torchrun(script, make_checkpoint(tmp_path)))
    assert outcome.out.count("on the CPU all ranks run in one process") == 2, outcome.err
    assert outcome.out.count("only one model can span the ranks") == 2


@pytest.mark.gpu
def test_a_server_under_torchrun_ends_its_requests_before_it_stops(tmp_path, on_ranks):
    on_ranks(2)
    port = free_port()
    options = ["--port", port, "--max-model-len", 64, "--kv-cache-tokens", 64, "--max-num-seqs", 1]
    options += ["--shutdown-timeout", 25, "--tensor-parallel-size", 2]
    launcher = torchrun("-m", "--", "onekernel", "serve", make_endless(tmp_path), *options)
    try:
        assert any(b"serving" in line for line in launcher.stderr)
        body = json.dumps({"prompt": "a", "max_tokens": 12, "temperature": 0, "stream": True}).encode()
        request = Request(
            f"http://127.0.0.1:{port}/v1/completions", body, {"Content-Type": "application/json"}
        )
        with urlopen(request, timeout=HANG_SECONDS) as reply:
            first = reply.readline()
            launcher.terminate()
            events = [first, *reply]
    finally:
        launcher.terminate()
        finish(launcher)
    texts = [json.loads(line[6:])["choices"][0]["text"] for line in events if line.startswith(b"data: {")]
    assert "".join(texts) == "bca" * 4


@pytest.mark.gpu
def test_two_processes_give_the_tokens_of_one(tmp_path, on_ranks):
    on_ranks(2)
    folder = make_checkpoint(tmp_path)
    # Long enough for the wide kernel.
    prompt = random_ids(90)
    script = tmp_path / "script.py"
    script.write_text(
        "import onekernel, sys\n"
        "llm = onekernel.LLM(sys.argv[1], tensor_parallel_size=2)\n"
        "params = onekernel.SamplingParams(max_tokens=8, seed=1, ignore_eos=True)\n"
        f"print(llm.generate([{prompt}], params)[0].token_ids)\n"
    )
    alone = finish(start_python(script, folder)).json()
    assert finish(torchrun(script, folder)).json() == alone


@pytest.mark.gpu
@pytest.mark.parametrize(("victim", "target"), [(0, ""), (1, ""), (1, "sm_86")])
def test_a_rank_that_dies_gives_the_other_an_error(tmp_path, on_ranks, victim, target):
    """Without torchrun, which would end the other itself."""
    on_ranks(2)
    folder = make_endless(tmp_path)
    options = ["--tensor-parallel-size", "2", "--max-model-len", "65536", "--max-tokens", "60000"]
    world = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    ranks = [
        start_python(
            *["-m", "onekernel", "run", folder, "--prompt", "a", "--raw", *options],
            env=os.environ | world | {"RANK": str(rank), "LOCAL_RANK": str(rank), "ONEKERNEL_TARGET": target},
        )
        for rank in range(2)
    ]
    try:
        assert ranks[0].stdout.read(1), finish(ranks[0]).err
        ranks[victim].send_signal(signal.SIGKILL)
        outcome = finish(ranks[1 - victim])
    finally:
        for process in ranks:
            process.kill()
    assert outcome.status == 1
    assert ("rank 0 cannot be reached" if victim == 0 else "rank 0's kernel gave up") in outcome.err


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
