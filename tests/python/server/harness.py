"""Servers on loopback, and a plain client for them."""

import asyncio
import contextlib
import http.client
import json
import re
import socket
import threading
import time

from prometheus_client.parser import text_string_to_metric_families

from onekernel._options import Options
from onekernel.server._http import bind, listening
from onekernel.server._model import Settings
from onekernel.server._service import Service, load
from support.interfaces import HANG_SECONDS, start_python

TEXT, CHAT = "/v1/completions", "/v1/chat/completions"
HELLO = [{"role": "user", "content": "hello"}]
GREEDY = {"temperature": 0, "ignore_eos": True}


def wait_until(condition):
    deadline = time.monotonic() + HANG_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def events_of(body):
    *events, rest = body.decode().split("\n\n")
    assert (events[-1], rest) == ("data: [DONE]", "")
    return [json.loads(event.removeprefix("data: ")) for event in events[:-1]]


class Client:
    def __init__(self, port):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"

    @contextlib.contextmanager
    def open(self, path, body=None, headers=None, method=None):
        """Sends a request, and yields its connection before any answer."""
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", self.port, HANG_SECONDS)
        ) as connection:
            connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
            yield connection

    def request(self, *arguments, **options):
        with self.open(*arguments, **options) as connection:
            response = connection.getresponse()
            return response.status, response.read()

    def post(self, path, **body):
        status, answer = self.request(path, body)
        assert status == 200, answer
        return json.loads(answer)

    def complete(self, prompt, **body):
        [choice] = self.post(TEXT, prompt=prompt, **body)["choices"]
        return choice

    def chat(self, messages=HELLO, **body):
        [choice] = self.post(CHAT, messages=messages, **body)["choices"]
        return choice

    def stream(self, path, **body):
        status, answer = self.request(path, body | {"stream": True})
        assert status == 200, answer
        return events_of(answer)

    def refusal(self, *arguments, **options):
        """The status and the message of an error, which must have OpenAI's shape."""
        status, answer = self.request(*arguments, **options)
        error = json.loads(answer)["error"]
        assert set(error) == {"message", "type", "param", "code"}
        assert error["message"].isprintable()
        return status, error["message"]

    def deaf(self, body):
        """The socket of a client that asks for a stream, and has little room to receive it."""
        data = json.dumps(body | {"stream": True}).encode()
        connection = socket.socket()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        connection.settimeout(HANG_SECONDS)
        connection.connect(("127.0.0.1", self.port))
        connection.sendall(
            b"POST %s HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % (TEXT.encode(), len(data))
        )
        connection.sendall(data)
        return connection

    def metric(self, name, **labels):
        status, text = self.request("/metrics")
        assert status == 200
        samples = [s for family in text_string_to_metric_families(text.decode()) for s in family.samples]
        named = [s for s in samples if s.name in (name, f"onekernel:{name}")]
        assert named or labels, name
        return sum(s.value for s in named if labels.items() <= s.labels.items())

    def wait_for(self, name, value):
        wait_until(lambda: self.metric(name) == value)

    def wait_until_idle(self):
        for name in ["num_requests_waiting", "num_requests_running", "kv_cache_usage_perc"]:
            self.wait_for(name, 0)


@contextlib.contextmanager
def serving(folder, settings=None, **options):
    """In a thread of this process, where a test can replace its limits or its queue."""
    settings = settings or Settings(served_model_name="tiny")
    model, engine = load(str(folder), Options(**{"device": "cpu", "threads": 1} | options), settings)
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    stack = contextlib.AsyncExitStack()

    async def start():
        await stack.enter_async_context(listening(Service(model, engine, settings), listener))

    with bind("127.0.0.1", 0) as listener, contextlib.closing(loop):
        # Small, so that a client that does not read soon fills it.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 14)
        thread.start()
        try:
            asyncio.run_coroutine_threadsafe(start(), loop).result(HANG_SECONDS)
            yield Client(listener.getsockname()[1])
            asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result(HANG_SECONDS)
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()


@contextlib.contextmanager
def command(folder, *arguments, **options):
    """`onekernel serve` in a process of its own, which is the client's `process`."""
    process = start_python("-m", "onekernel", "serve", folder, "--port", 0, *arguments, **options)
    with process:
        try:
            log = b""
            while not (found := re.search(rb"serving .* at http://127.0.0.1:(\d+)\n", log)):
                line = process.stderr.readline()
                assert line, log.decode()
                log += line
            client = Client(int(found[1]))
            client.process = process
            yield client
        finally:
            process.kill()
