"""The command under mixed load, on each device. These tests need no download and no other client."""

import asyncio
import collections
import ctypes
import json
import random

import aiohttp
import pytest

from onekernel import LLM
from server.harness import CHAT, GREEDY, HELLO, TEXT, command, events_of, serving
from support.interfaces import CONTEXT, HANG_SECONDS, finish, greedy

CLIENTS = 24
SCHEMA = {"type": "array", "items": {"enum": ["yes", "no"]}, "maxItems": 3}
FORMAT = {"type": "json_schema", "json_schema": {"name": "votes", "schema": SCHEMA}}


def test_the_command_serves_what_python_generates(tiny_folder, device):
    llm = LLM(tiny_folder, device=device)
    [text], [reply] = llm.generate("hi", greedy(50)), llm.chat(HELLO, greedy(50))
    with command(tiny_folder, "--device", device, "--served-model-name", "tiny") as client:
        assert client.request("/health")[0] == 200
        events = client.stream(
            TEXT, model="tiny", prompt="hi", max_tokens=50, return_token_ids=True, **GREEDY
        )
        assert [event["choices"][0]["token_ids"] for event in events] == [[id] for id in text.token_ids]
        assert client.chat(max_tokens=50, **GREEDY)["message"]["content"] == reply.text
        assert set(json.loads(client.chat(response_format=FORMAT, seed=0)["message"]["content"])) <= {
            "yes",
            "no",
        }
        client.process.terminate()
        assert finish(client.process).status == 0


def make_request(seed):
    """Prompts share their starts, and some requests overflow the pool on their own."""
    rng = random.Random(seed)
    words = "".join(rng.choices(["the same start, ", "another one, "], k=rng.randint(0, 5))) + str(seed)
    body = {"max_tokens": rng.choice([1, 5, 20, 70]), "seed": seed, "return_token_ids": True}
    body |= rng.choice(
        [
            GREEDY,
            {"n": 2, "top_p": 0.9},
            {"top_k": 20, "repetition_penalty": 1.3, "frequency_penalty": 0.5},
            {"stop": list("aeiou")},
            {"response_format": FORMAT},
        ]
    )
    if seed % 20 == 0:
        body |= {"n": 6, "max_tokens": 100, "ignore_eos": True, "stop": None, "response_format": None}
    if rng.random() < 0.3:
        return CHAT, body | {"messages": [{"role": "user", "content": words}], "logprobs": rng.random() < 0.5}
    return TEXT, body | {"prompt": words} | rng.choice([{}, {"logprobs": 3}, {"logprobs": 1, "echo": True}])


def summary(documents):
    """The tokens, logprobs, text and ending of each choice, from its chunks or from a whole answer."""
    result = collections.defaultdict(lambda: {"ids": [], "logprobs": [], "text": ""})
    for choice in (choice for document in documents for choice in document["choices"]):
        own, logprobs = result[choice["index"]], choice["logprobs"] or {}
        own["ids"] += choice["token_ids"]
        own["logprobs"] += logprobs.get("content", logprobs.get("top_logprobs", []))
        own["text"] += (
            choice["text"] if "text" in choice else choice.get("delta", choice.get("message"))["content"]
        )
        own["ending"] = choice["finish_reason"]
    return dict(result)


async def behave(session, port, rng, path, body, want):
    manner = rng.choice(["whole", "whole", "stream", "stream", "stream", "slow", "cancel", "drop", "bad"])
    body = body | {"stream": manner != "whole" and (manner != "drop" or rng.random() < 0.5)}
    if manner == "drop":
        _, writer = await asyncio.open_connection("127.0.0.1", port)
        data = json.dumps(body).encode()
        writer.write(
            b"POST %s HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % (path.encode(), len(data))
        )
        writer.write(data[: rng.choice([None, None, 10])])
        await asyncio.sleep(rng.random() * 0.01)
        writer.transport.abort()
        return
    async with session.post(path, json=body | ({"top_p": 0} if manner == "bad" else {})) as response:
        assert response.status == (400 if manner == "bad" else 200)
        if manner == "whole":
            assert summary([await response.json()]) == want
        elif manner == "cancel":
            first = json.loads((await response.content.readuntil(b"\n\n")).removeprefix(b"data: "))
            response.close()
            [(index, got)] = summary([first]).items()
            assert got["ids"] == want[index]["ids"][: len(got["ids"])]
        elif manner != "bad":
            data = b""
            while manner == "slow" and len(data) < 2000 and (part := await response.content.read(200)):
                data += part
                await asyncio.sleep(0.01)
            assert summary(events_of(data + await response.content.read())) == want


async def load(client, cases, seeds):
    async def work():
        for seed in seeds:
            rng = random.Random(seed)
            await behave(session, client.port, rng, *rng.choice(cases))

    timeout = aiohttp.ClientTimeout(total=HANG_SECONDS)
    async with aiohttp.ClientSession(client.url, timeout=timeout, read_bufsize=1 << 15) as session:
        await asyncio.gather(*(work() for _ in range(CLIENTS)))


def without_huge_pages():
    """The kernel may give a heap one at any time, which would look like a leak of 2 MiB."""
    set_thp_disable = 41
    ctypes.CDLL(None).prctl(set_thp_disable, *map(ctypes.c_ulong, (1, 0, 0, 0)))


@pytest.mark.parametrize("count", [400, pytest.param(10_000, marks=pytest.mark.slow)])
def test_a_soak_has_no_wrong_token_no_leaked_page_and_flat_memory(tiny_folder, device, count):
    # What each request gives alone, with no prefix hit and room to spare.
    with serving(tiny_folder, device=device, enable_prefix_caching=False) as calm:
        requests = map(make_request, range(40 + count // 50))
        cases = [(path, body, summary([calm.post(path, **body)])) for path, body in requests]

    flags = ["--device", device, "--threads", 1, "--kv-cache-tokens", 2 * CONTEXT, "--max-num-seqs", 16]
    with command(tiny_folder, *flags, preexec_fn=without_huge_pages) as client:
        memory = []
        for quarter in range(4):
            asyncio.run(load(client, cases, iter(range(quarter, count, 4))))
            client.wait_until_idle()
            memory.append(client.metric("process_resident_memory_bytes"))
        print(f"resident bytes after each quarter: {memory}")

        for name in ["num_preemptions_total", "prefix_cache_hits_total"]:
            assert client.metric(name) > 0
        assert client.metric("request_success_total", finished_reason="abort") > 0
        assert client.metric("request_success_total", finished_reason="error") == 0
        # The allocators take their arenas early. In the long run, this is 400 bytes for each later request.
        assert memory[-1] - memory[1] < 2 << 20
        client.process.terminate()
        done = finish(client.process)
        assert (done.status, done.err) == (0, "shutting down\n")
