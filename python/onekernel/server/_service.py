"""The handlers, which know nothing of what carries their bytes."""

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import hmac
import reprlib
import threading
import time
from collections.abc import AsyncIterator, Callable
from typing import Any, Protocol, TypeVar

from onekernel import _core
from onekernel._options import Options
from onekernel._source import Source
from onekernel.server import _limits, _metrics
from onekernel.server._answer import Answer, event, to_json
from onekernel.server._body import Fields, parse_body
from onekernel.server._errors import ApiError, as_api_error
from onekernel.server._jobs import Dispatcher, Job
from onekernel.server._model import ServedModel, Settings
from onekernel.server._order import Order, compile_guides, read_chat, read_completion

T = TypeVar("T")
Reader = Callable[[ServedModel, Fields], Order]

_READERS: dict[str, Reader] = {"/v1/completions": read_completion, "/v1/chat/completions": read_chat}
_JSON = "application/json"
# Work up to these sizes takes about a millisecond, and is done on the event loop. More would delay the
# streams, and less would add a thread's wake-up to the first token of a short prompt.
_SHORT_BODY_BYTES = 2048
_SHORT_ANSWER_ENTRIES = 256


class Exchange(Protocol):
    """One request and its response. If the client leaves, the handler is cancelled or a write fails."""

    method: str
    path: str

    def header(self, name: str) -> str | None: ...
    def body(self) -> AsyncIterator[bytes]: ...
    async def send(self, status: int, content_type: str, body: bytes) -> None: ...
    async def start_stream(self) -> None: ...
    async def write(self, data: bytes) -> None: ...
    async def end_stream(self, data: bytes) -> None: ...


def load(model: str, options: Options, settings: Settings) -> tuple[ServedModel, _core.Engine]:
    if options.gpu_memory_utilization is None and options.kv_cache_tokens is None:
        options = dataclasses.replace(options, gpu_memory_utilization=0.9)
    source = Source(model, options)
    served = ServedModel(source, model, settings)
    engine = source.start()
    source.checkpoint.release_weights()
    return served, engine


def _started_threads(count: int) -> concurrent.futures.ThreadPoolExecutor:
    """Each gets a heap of its own. Left to itself, a pool would add those at any later peak of the load."""
    pool = concurrent.futures.ThreadPoolExecutor(count, "onekernel-server")
    all_started = threading.Event()
    try:
        for _ in range(count):
            pool.submit(all_started.wait)
    finally:
        all_started.set()
    return pool


class Service:
    """It belongs to the event loop that makes it."""

    def __init__(self, model: ServedModel, engine: _core.Engine, settings: Settings) -> None:
        self._model = model
        self._engine = engine
        self._settings = settings
        self._keys = [key.encode(errors="surrogateescape") for key in settings.api_key]
        self._metrics = _metrics.Metrics(engine, model.names[0])
        self._dispatcher = Dispatcher(engine, self._metrics)
        self._threads = _started_threads(4)
        self._created = int(time.time())
        # Choices that are taken on, from before their body is read until their answer is written.
        self._load = 0
        self._idle = asyncio.Event()
        self._idle.set()
        self._closing = False

    def check_health(self) -> None:
        self._check_open()
        if failure := self._engine.stats().failure:
            raise ApiError(503, f"the engine failed: {failure}")

    async def drain(self) -> None:
        """Refuses new requests, and gives the others some time to end."""
        self._closing = True
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._idle.wait(), self._settings.shutdown_timeout)

    def close(self) -> None:
        """Fails the requests that still run."""
        self._closing = True
        self._dispatcher.close(ApiError(503, "the server is shutting down"))
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def handle(self, exchange: Exchange) -> None:
        try:
            await self._route(exchange)
        except ConnectionError:
            raise
        except Exception as error:
            refusal = as_api_error(error)
            self._metrics.record_error(refusal.status)
            await exchange.send(refusal.status, _JSON, to_json(refusal.document()).encode())

    async def _route(self, exchange: Exchange) -> None:
        path = exchange.path
        if path not in ("/health", "/metrics"):
            self._check_key(exchange.header("authorization") or "")
        if path in _READERS:
            _check_method(exchange, "POST")
            await self._generate(exchange, _READERS[path])
            return

        content_type, body = _JSON, b""
        if path == "/health":
            self.check_health()
            content_type = "text/plain"
        elif path == "/metrics":
            content_type, body = _metrics.CONTENT_TYPE, self._metrics.render()
        elif path == "/v1/models":
            body = to_json({"object": "list", "data": [self._card(n) for n in self._model.names]}).encode()
        elif path.startswith("/v1/models/"):
            body = to_json(self._card(self._model.check_name(path.removeprefix("/v1/models/")))).encode()
        else:
            raise ApiError(404, f"there is nothing at {reprlib.repr(path)}")
        _check_method(exchange, "GET", "HEAD")
        await exchange.send(200, content_type, body)

    def _card(self, name: str) -> dict[str, object]:
        return {
            "id": name,
            "object": "model",
            "created": self._created,
            "owned_by": "onekernel",
            "max_model_len": self._model.context,
        }

    def _check_key(self, header: str) -> None:
        scheme, _, key = header.partition(" ")
        given = key.strip().encode(errors="surrogateescape") if scheme.lower() == "bearer" else b""
        if self._keys and not any(hmac.compare_digest(given, known) for known in self._keys):
            message = "the API key is missing or wrong: send it as `Authorization: Bearer KEY`"
            raise ApiError(401, message, code="invalid_api_key")

    def _check_open(self) -> None:
        if self._closing:
            raise ApiError(503, "the server is shutting down")

    def _admit(self, count: int) -> int:
        self._check_open()
        if self._load + count > self._settings.max_requests:
            message = f"the server holds at most {self._settings.max_requests} requests: try again later"
            raise ApiError(503, message, code="overloaded")
        self._load += count
        self._idle.clear()
        return count

    async def _generate(self, exchange: Exchange, reader: Reader) -> None:
        arrival = time.monotonic()
        admitted = self._admit(1)
        try:
            order = await self._read_order(exchange, reader)
            if order.choices > (limit := self._settings.max_requests):
                raise ApiError(400, f"the request has {order.choices} choices, but the server holds {limit}")
            admitted += self._admit(order.choices - 1)
            if order.needs_guides:
                await self._in_thread(compile_guides, self._model, order)
                self._check_open()
            job = Job(self._model, order, arrival)
            try:
                self._dispatcher.start(job)
                await (self._stream if order.stream else self._answer)(exchange, job)
            finally:
                self._dispatcher.end(job)
        finally:
            self._load -= admitted
            if not self._load:
                self._idle.set()

    async def _read_order(self, exchange: Exchange, reader: Reader) -> Order:
        body = await _read_body(exchange)

        def read() -> Order:
            return reader(self._model, Fields(parse_body(body)))

        return read() if len(body) <= _SHORT_BODY_BYTES else await self._in_thread(read)

    async def _answer(self, exchange: Exchange, job: Job) -> None:
        await job.wait()
        if job.error:
            raise job.error
        whole = Answer(self._model, job).whole
        short = job.order.params.logprobs is None or job.entries <= _SHORT_ANSWER_ENTRIES
        await exchange.send(200, _JSON, (whole() if short else await self._in_thread(whole)).encode())

    async def _stream(self, exchange: Exchange, job: Job) -> None:
        await exchange.start_stream()
        answer = Answer(self._model, job)
        try:
            while True:
                await job.wait()
                chunks = await self._take_chunks(job, answer)
                if not job.requests and not job.unread:
                    break
                await exchange.write(chunks.encode())
                if job.unread:
                    await asyncio.sleep(0)  # a reader that catches up must not keep the loop to itself
        except ConnectionError:
            raise
        except Exception as error:
            chunks = ""
            self._dispatcher.end(job, as_api_error(error))
        if job.error:
            self._metrics.record_error(job.error.status)
            chunks += f"{event(job.error.document())}data: [DONE]\n\n"
        else:
            chunks += answer.last_chunks()
        await exchange.end_stream(chunks.encode())

    async def _take_chunks(self, job: Job, answer: Answer) -> str:
        chunks, entries = "", 0
        while job.unread and entries < _SHORT_ANSWER_ENTRIES:
            piece = job.take()
            entries += (size := piece.entries)
            short = size <= _SHORT_ANSWER_ENTRIES
            chunks += answer.chunk(piece) if short else await self._in_thread(answer.chunk, piece)
        return chunks

    async def _in_thread(self, work: Callable[..., T], *arguments: Any) -> T:
        try:
            future = self._threads.submit(work, *arguments)
        except RuntimeError:
            self._check_open()
            raise
        return await asyncio.wrap_future(future)


def _check_method(exchange: Exchange, *allowed: str) -> None:
    if exchange.method not in allowed:
        raise ApiError(405, f"this path takes {allowed[0]} requests")


async def _read_body(exchange: Exchange) -> bytes:
    too_large = ApiError(413, f"the body is larger than the limit of {_limits.BODY_BYTES} bytes")
    length = exchange.header("content-length") or ""
    if length.isdecimal() and float(length) > _limits.BODY_BYTES:
        raise too_large
    if exchange.header("content-encoding") not in (None, "identity"):
        raise ApiError(415, "a compressed body is not supported: send plain JSON")
    body = bytearray()
    try:
        async with asyncio.timeout(_limits.BODY_SECONDS):
            async for part in exchange.body():
                body += part
                if len(body) > _limits.BODY_BYTES:
                    raise too_large
    except TimeoutError:
        raise ApiError(408, f"the body did not arrive within {_limits.BODY_SECONDS:g} s") from None
    return bytes(body)
