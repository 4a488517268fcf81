"""Carries the handlers over Ray Serve, with an engine in each replica. It needs the `ray` extra."""

import asyncio
import dataclasses
import reprlib
from collections.abc import AsyncIterator, Mapping
from typing import Any

from onekernel._errors import InputError
from onekernel._options import Options
from onekernel.server._model import Settings
from onekernel.server._service import Service, load

try:
    from ray import serve
    from starlette.requests import ClientDisconnect, Request
    from starlette.responses import Response
    from starlette.types import Receive, Scope, Send
except ImportError as error:
    raise ImportError("replicas need Ray Serve: install onekernel with its `ray` extra") from error

__all__ = ["build"]


def build(arguments: Mapping[str, Any]) -> Any:
    """The application for `model`, with any other options of `onekernel serve` but the host and the port."""
    rest = dict(arguments)
    model = rest.pop("model", None)
    if not isinstance(model, str):
        raise InputError(f"model is {reprlib.repr(model)}, but must be a Hugging Face id or a folder")

    def take(kind: type[Any]) -> Any:
        return kind(**{f.name: rest.pop(f.name) for f in dataclasses.fields(kind) if f.name in rest})

    options, settings = take(Options), take(Settings)
    if rest:
        raise InputError(f"there is no option {reprlib.repr(next(iter(rest)))}")
    deployment = serve.deployment(
        _Replica,
        name="onekernel",
        # Ray's default of 5 would keep the batches small.
        max_ongoing_requests=settings.max_requests,
        max_queued_requests=settings.max_requests,
        graceful_shutdown_timeout_s=settings.shutdown_timeout,
        ray_actor_options={"num_gpus": 0 if options.device == "cpu" else 1},
    )
    return deployment.bind(model, options, settings)


class _Replica:
    async def __init__(self, model: str, options: Options, settings: Settings) -> None:  # type: ignore[misc]
        self._service = Service(*await asyncio.to_thread(load, model, options, settings), settings)

    async def __call__(self, request: Request) -> Response:
        return _Exchange(self._service, request)

    async def check_health(self) -> None:
        """Ray replaces a replica whose kernel has failed."""
        self._service.check_health()


class _Exchange(Response):  # type: ignore[misc]
    """Ray sends a response by calling it, so all of the handler runs in that call."""

    def __init__(self, service: Service, request: Request) -> None:
        self.method = request.method
        self.path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
        self._service = service
        self._request = request

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        await self._service.handle(self)

    def header(self, name: str) -> str | None:
        value: str | None = self._request.headers.get(name)
        return value

    async def body(self) -> AsyncIterator[bytes]:
        try:
            async for part in self._request.stream():
                yield part
        except ClientDisconnect:
            raise ConnectionResetError from None

    async def send(self, status: int, content_type: str, body: bytes) -> None:
        await self._start(status, content_type)
        await self.end_stream(body)

    async def start_stream(self) -> None:
        await self._start(200, "text/event-stream; charset=utf-8")

    async def write(self, data: bytes) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def end_stream(self, data: bytes) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": False})

    async def _start(self, status: int, content_type: str) -> None:
        headers = [(b"content-type", content_type.encode())]
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
