"""Clients that leave or stall, a full queue, a failed kernel and shutdown."""

import json
import os
import signal
import socket
import threading
import types

import pytest

from onekernel import _core
from onekernel._tokenizer import Tokenizer
from onekernel.server import _limits, _service
from onekernel.server._grammar import Vocabulary
from onekernel.server._model import Settings
from server.harness import GREEDY, TEXT, command, events_of, serving, wait_until
from support.interfaces import ENDLESS, HANG_SECONDS, finish

FOREVER = {"prompt": "a", "max_tokens": ENDLESS - 2} | GREEDY


@pytest.fixture(scope="module")
def endless(endless_folder):
    with serving(endless_folder, Settings(max_requests=3), kv_cache_tokens=ENDLESS) as client:
        yield client


def assert_serves(client):
    assert client.complete("a", max_tokens=5, **GREEDY)["text"] == "bcabc"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("prompt_tokens", [1, ENDLESS // 2], ids=["decode", "prefill"])
def test_a_client_that_leaves_frees_its_seat_and_pages(endless, prompt_tokens, stream):
    body = FOREVER | {"prompt": [97] * prompt_tokens, "max_tokens": ENDLESS // 2, "stream": stream}
    before = endless.metric("generation_tokens_total")
    with endless.open(TEXT, FOREVER | {"stream": True}) as other:
        events = (json.loads(line[6:]) for line in other.getresponse() if line.strip())
        endless.wait_for("num_requests_running", 1)
        with endless.open(TEXT, body):
            endless.wait_for("num_requests_running", 2)
        endless.wait_for("num_requests_running", 1)
        more = int(endless.metric("generation_tokens_total") - before) // 3 + 1  # than it has had so far
        assert "".join(next(events)["choices"][0]["text"] for _ in range(3 * more)) == "bca" * more
    endless.wait_until_idle()


def test_a_stop_string_frees_the_request(endless):
    assert endless.post(TEXT, **FOREVER, stop="ab")["choices"][0]["text"] == "bc"
    endless.wait_until_idle()


@pytest.mark.parametrize(("limit", "value"), [("UNREAD_ENTRIES", 3000), ("STALL_SECONDS", 0.5)])
def test_a_client_that_never_reads_is_cut_off_at_either_limit(endless, monkeypatch, limit, value):
    monkeypatch.setattr(_limits, "UNREAD_ENTRIES", 1 << 60)
    monkeypatch.setattr(_limits, limit, value)
    ended = endless.metric("e2e_request_latency_seconds_count")
    with endless.deaf(FOREVER | {"logprobs": 20}) as connection:
        assert_serves(endless)
        endless.wait_for("e2e_request_latency_seconds_count", ended + 2)
        endless.wait_until_idle()
        if limit == "UNREAD_ENTRIES":
            assert any(b"wait unread" in line for line in connection.makefile("rb"))


def test_a_full_server_says_so_and_then_recovers(endless):
    with endless.open(TEXT, FOREVER | {"n": 2}):
        endless.wait_for("num_requests_running", 2)
        assert endless.refusal(TEXT, FOREVER | {"n": 2})[0] == 503
        assert endless.refusal(TEXT, FOREVER | {"n": 4})[0] == 400
        with endless.open(TEXT, FOREVER):
            endless.wait_for("num_requests_running", 3)
            assert endless.refusal(TEXT, FOREVER)[0] == 503
            assert endless.request("/health")[0] == 200
    endless.wait_until_idle()
    assert len(endless.post(TEXT, prompt="a", n=3)["choices"]) == 3


@pytest.mark.parametrize(
    ("owner", "method", "body"),
    [
        (Tokenizer, "encode", {"prompt": "a" * 3000}),
        (Vocabulary, "guide", {"prompt": [97], "response_format": {"type": "json_object"}}),
    ],
    ids=["tokenizing", "compiling"],
)
def test_slow_preparation_does_not_stall_others(endless, monkeypatch, owner, method, body):
    entered, released = threading.Event(), threading.Event()
    original = getattr(owner, method)

    def held(*arguments, **options):
        entered.set()
        assert released.wait(HANG_SECONDS)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, method, held)
    with endless.open(TEXT, body | {"max_tokens": 1}) as slow:
        assert entered.wait(HANG_SECONDS)
        assert len(endless.stream(TEXT, prompt=[97], max_tokens=5, **GREEDY)) == 5
        released.set()
        assert slow.getresponse().status == 200


def test_a_failed_kernel_fails_its_requests_and_the_health_check(endless_folder, monkeypatch):
    """No input makes a kernel fail, so the engine's side is played here."""
    state = types.SimpleNamespace(failure=None)

    class Queue(_core.Queue):
        def take(self):
            fields = {"token_ids": [], "finish_reason": _core.FinishReason.abort, "error": state.failure}
            updates = super().take()
            return [
                types.SimpleNamespace(request=u.request, **fields) if state.failure else u for u in updates
            ]

    monkeypatch.setattr(_core, "Queue", Queue)
    with serving(endless_folder, kv_cache_tokens=ENDLESS) as client:
        with client.open(TEXT, FOREVER) as whole, client.open(TEXT, FOREVER | {"stream": True}) as stream:
            client.wait_for("num_requests_running", 2)
            state.failure = "worker 3 stalled"
            monkeypatch.setattr(_core.Engine, "stats", lambda _: state)
            response = whole.getresponse()
            assert response.status == 500
            error = json.loads(response.read())
            assert "worker 3 stalled" in error["error"]["message"]
            assert events_of(stream.getresponse().read())[-1] == error
        assert client.refusal("/health") == (503, "the engine failed: worker 3 stalled")
        state.failure = None
        assert client.request("/health")[0] == 200
        assert_serves(client)


def test_a_fault_in_the_server_costs_only_its_request(endless, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_service.Answer, "chunk", lambda *_: 1 / 0)
        [event] = endless.stream(TEXT, **FOREVER)
    assert event["error"]["type"] == "server_error"
    endless.wait_until_idle()
    assert_serves(endless)


def serve_endless(folder, *flags, **options):
    return command(folder, "--device", "cpu", "--threads", 1, "--kv-cache-tokens", ENDLESS, *flags, **options)


def test_a_signal_lets_requests_end_and_a_second_one_does_not(endless_folder):
    with (
        serve_endless(endless_folder, "--shutdown-timeout", 9999) as client,
        client.open(TEXT, FOREVER | {"stream": True}) as forever,
    ):
        client.wait_for("num_requests_running", 1)
        with client.open(TEXT, FOREVER | {"max_tokens": 1500}) as short:
            client.wait_for("prompt_tokens_total", 4)
            client.process.send_signal(signal.SIGINT)
            wait_until(lambda: client.request("/health")[0] == 503)
            assert client.refusal(TEXT, {"prompt": "a"}) == (503, "the server is shutting down")
            assert json.loads(short.getresponse().read())["choices"][0]["text"] == "bca" * 500
        client.process.send_signal(signal.SIGINT)
        assert "shutting down" in events_of(forever.getresponse().read())[-1]["error"]["message"]
        done = finish(client.process)
    assert (done.status, done.err) == (0, "shutting down\n")


def test_shutdown_waits_only_so_long_and_broken_clients_leave_no_trace_in_the_log(endless_folder):
    environment = os.environ | {"VLLM_API_KEY": "key"}
    with serve_endless(endless_folder, "--shutdown-timeout", 0.1, env=environment) as client:
        with socket.create_connection(("127.0.0.1", client.port)) as broken:
            broken.sendall(b"\x1b[2J nonsense\r\n\r\n")
            assert b" 400 " in broken.recv(100)
        assert client.refusal(TEXT, FOREVER)[0] == 401
        key = {"Authorization": "Bearer key"}
        with client.open(TEXT, b"{", key | {"Content-Length": "9"}):
            pass
        with client.open(TEXT, FOREVER, key) as forever:
            client.wait_for("num_requests_running", 1)
            client.process.terminate()
            assert forever.getresponse().status == 503
        done = finish(client.process)
    assert (done.status, done.out, done.err) == (0, "", "shutting down\n")


def test_a_server_has_all_its_threads_before_any_request(endless_folder):
    before = set(threading.enumerate())
    with serving(endless_folder):
        assert sum(it.name.startswith("onekernel-server") for it in set(threading.enumerate()) - before) == 4
