"""Carries the handlers over aiohttp."""

import asyncio
import contextlib
import gc
import logging
import resource
import signal
import socket
import sys
from collections.abc import AsyncIterator, Awaitable

from aiohttp import web
from aiohttp.http import HttpProcessingError

from onekernel._errors import InputError, one_line
from onekernel._options import Options
from onekernel._progress import log
from onekernel._ranks import rank_of_process
from onekernel.server import _limits
from onekernel.server._model import Settings
from onekernel.server._service import Service, load

_STREAM_HEADERS = {"Content-Type": "text/event-stream; charset=utf-8", "Cache-Control": "no-cache"}
# A write this small into an empty buffer never waits, and so needs no timer.
_SMALL_WRITE = 16 << 10


class _Exchange:
    def __init__(self, request: web.Request) -> None:
        self.method, self.path = request.method, request.path
        self.response = web.StreamResponse(headers=_STREAM_HEADERS)
        self._request = request

    def header(self, name: str) -> str | None:
        return self._request.headers.get(name)

    async def body(self) -> AsyncIterator[bytes]:
        try:
            while part := await self._request.content.readany():
                yield part
        except (HttpProcessingError, web.RequestPayloadError):
            raise InputError("the body is not valid HTTP") from None

    async def send(self, status: int, content_type: str, body: bytes) -> None:
        self.response = web.Response(status=status, body=body, headers={"Content-Type": content_type})
        await self.response.prepare(self._request)
        await self._unless_stalled(self.response.write_eof())

    async def start_stream(self) -> None:
        await self.response.prepare(self._request)

    async def write(self, data: bytes) -> None:
        transport = self._request.transport
        if len(data) <= _SMALL_WRITE and transport and not transport.get_write_buffer_size():
            await self.response.write(data)
        else:
            await self._unless_stalled(self.response.write(data))

    async def end_stream(self, data: bytes) -> None:
        await self._unless_stalled(self.response.write_eof(data))

    async def _unless_stalled(self, writing: Awaitable[None]) -> None:
        try:
            async with asyncio.timeout(_limits.STALL_SECONDS):
                await writing
        except TimeoutError:
            if self._request.transport:
                self._request.transport.abort()
            raise ConnectionAbortedError from None


def bind(host: str, port: int) -> socket.socket:
    """Clients are refused until the socket listens."""
    if not host or not 0 <= port < 1 << 16:
        raise InputError(
            f"the address is {host!r} and port {port}, but needs a host and a port of 0 to 65535"
        )
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        with contextlib.ExitStack() as on_failure:
            listener = on_failure.enter_context(socket.socket(family, kind, protocol))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
            on_failure.pop_all()
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {one_line(host)} port {port}: {one_line(error)}") from None
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if listener.family == socket.AF_INET6 else f"http://{host}:{port}"


def _is_our_fault(record: logging.LogRecord) -> bool:
    """A client that sends broken HTTP gets a 400, and cannot fill the log with tracebacks."""
    return not record.exc_info or not isinstance(
        record.exc_info[1], HttpProcessingError | web.RequestPayloadError
    )


@contextlib.asynccontextmanager
async def listening(service: Service, listener: socket.socket) -> AsyncIterator[None]:
    """Closes the service at the end."""

    async def handle(request: web.Request) -> web.StreamResponse:
        exchange = _Exchange(request)
        with contextlib.suppress(ConnectionError):
            await service.handle(exchange)
        return exchange.response

    logger = log.getChild("http")
    logger.addFilter(_is_our_fault)
    app = web.Application()
    app.router.add_route("*", "/{path:(?s:.*)}", handle)
    runner = web.AppRunner(
        app,
        handler_cancellation=True,
        shutdown_timeout=1,
        access_log=None,
        logger=logger,
        auto_decompress=False,
    )
    await runner.setup()
    try:
        await web.SockSite(runner, listener, backlog=2048).start()
        yield
    finally:
        service.close()
        await runner.cleanup()


def serve(model: str, options: Options, settings: Settings, host: str, port: int) -> None:
    """Until SIGTERM or SIGINT. A second signal ends the wait for the running requests."""

    async def run() -> None:
        service = Service(served, engine, settings)
        signals: asyncio.Queue[None] = asyncio.Queue()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
        async with listening(service, listener):
            info = engine.info
            where = f"{info.device.name} ({info.device_name})"
            log.info("serving %s on %s at %s", one_line(served.names[0]), where, url_of(listener))
            await signals.get()
            log.info("shutting down")
            waits = [asyncio.create_task(service.drain()), asyncio.create_task(signals.get())]
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)

    if rank_of_process(options.tensor_parallel_size):
        # It follows rank 0, which has the port. torchrun signals all ranks, and this must outlast the drain.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_IGN)
        load(model, options, settings)
    with bind(host, port) as listener:
        served, engine = load(model, options, settings)
        if served.defaults:
            log.info("sampling defaults from generation_config.json: %s", served.defaults)
        # The usual limit of 1024 files is fewer than the connections that the server takes.
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        # By default a thread that reads a long request could keep the streams waiting for 5 ms at a time, and
        # a full collection would walk through everything that was imported.
        sys.setswitchinterval(0.0002)
        gc.collect()
        gc.freeze()
        asyncio.run(run())
