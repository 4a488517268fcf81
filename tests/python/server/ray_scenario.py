"""Deploys the example, and kills one of its replicas under load. test_ray_serve.py runs this."""

import asyncio
import os
import signal
import sys
from pathlib import Path

import aiohttp
import ray
import yaml
from ray import serve
from ray.serve.context import _get_global_client
from ray.serve.schema import ServeDeploySchema

from server.harness import GREEDY, TEXT, Client, events_of, wait_until
from support.interfaces import ENDLESS, HANG_SECONDS

EXAMPLE = Path(__file__).parents[3] / "examples/ray/serve.yaml"
CLIENTS = 8
TOKENS = 90


def deploy(folder):
    """As `serve run` does with a file."""
    config = yaml.safe_load(EXAMPLE.read_text())
    own = {
        "model": folder,
        "device": "cpu",
        "threads": 1,
        "max_model_len": ENDLESS,
        "kv_cache_tokens": ENDLESS,
    }
    config["applications"][0]["args"] |= own
    ray.init(address="local", num_cpus=4, num_gpus=0, include_dashboard=False, object_store_memory=100 << 20)
    serve.start(http_options=config["http_options"])
    _get_global_client().deploy_apps(ServeDeploySchema(**config), _blocking=True)
    return Client(config["http_options"]["port"])


def replicas():
    application = _get_global_client().get_serve_details()["applications"]["onekernel"]
    return {r["pid"] for r in application["deployments"]["onekernel"]["replicas"] if r["state"] == "RUNNING"}


async def kill_under_load(client):
    outcomes = []
    stop = asyncio.Event()

    async def work():
        body = {"prompt": "a", "max_tokens": TOKENS, "stream": True} | GREEDY
        while not stop.is_set():
            try:
                async with session.post(TEXT, json=body) as response:
                    data = await response.read()
            except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError):
                data = b""
            outcomes.append(data.endswith(b"data: [DONE]\n\n"))
            if outcomes[-1]:
                assert "".join(e["choices"][0]["text"] for e in events_of(data)) == "bca" * (TOKENS // 3)

    victim, survivor = replicas()
    timeout = aiohttp.ClientTimeout(total=HANG_SECONDS)
    async with aiohttp.ClientSession(client.url, timeout=timeout) as session, asyncio.TaskGroup() as workers:
        for _ in range(CLIENTS):
            workers.create_task(work())
        await asyncio.to_thread(wait_until, lambda: len(outcomes) > 4 * CLIENTS)
        assert all(outcomes)
        os.kill(victim, signal.SIGKILL)
        await asyncio.to_thread(wait_until, lambda: len(replicas() - {victim}) == 2)
        replaced = len(outcomes)
        await asyncio.to_thread(wait_until, lambda: len(outcomes) > replaced + 4 * CLIENTS)
        stop.set()

    print(f"{outcomes.count(False)} of {len(outcomes)} requests were cut off")
    # Only what the victim held is lost.
    assert outcomes.count(False) <= CLIENTS
    assert all(outcomes[replaced:])
    assert survivor in replicas()


def main():
    client = deploy(sys.argv[1])
    wait_until(lambda: len(replicas()) == 2)
    asyncio.run(kill_under_load(client))

    def samples(metric):
        """Each call goes to either replica."""
        return {client.metric(metric) for _ in range(24)}

    def both_have_served():
        client.complete("a")
        return len(samples("generation_tokens_total") - {0}) == 2

    wait_until(both_have_served)
    assert client.refusal(TEXT, {"prompt": "a", "top_p": 0})[0] == 400
    for stream in (False, True):
        with client.open(TEXT, {"prompt": "a", "max_tokens": ENDLESS - 2, "stream": stream} | GREEDY):
            wait_until(lambda: client.metric("num_requests_running") == 1)
        wait_until(lambda: samples("num_requests_running") == {0})
    serve.shutdown()


if __name__ == "__main__":
    main()
