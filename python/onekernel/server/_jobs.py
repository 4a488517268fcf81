"""Runs orders on the engine's queue, from the event loop."""

import asyncio
import collections
import dataclasses
import time

from onekernel import _core
from onekernel.server import _limits
from onekernel.server._choice import Choice, Piece
from onekernel.server._errors import ApiError, as_api_error
from onekernel.server._metrics import Metrics
from onekernel.server._model import ServedModel
from onekernel.server._order import Order


class Job:
    """An order that runs. Its pieces wait here for the client, so that the engine never waits for one."""

    def __init__(self, model: ServedModel, order: Order, arrival: float) -> None:
        self.order = order
        self.arrival = arrival
        self.choices = [Choice(model, order, index) for index in range(order.choices)]
        # The queue's names for the choices that have not ended.
        self.requests: set[int] = set()
        self.error: ApiError | None = None
        # What a stream has yet to send, or else each choice so far.
        self.unread: collections.deque[Piece] = collections.deque()
        self.whole: dict[int, Piece] = {}
        self.entries = 0
        self._waiter: asyncio.Future[None] | None = None

    async def wait(self) -> None:
        """Until the job ends, or a stream has something to send."""
        if self.requests and not self.unread:
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def keep(self, piece: Piece) -> None:
        stream = self.order.stream
        if stream:
            self.unread.append(piece)
            self.wake()
        elif (whole := self.whole.setdefault(piece.index, piece)) is not piece:
            whole.extend(piece)
        if stream and piece.echoed:  # its size was checked with the order
            return
        self.entries += piece.entries
        if self.entries > (limit := _limits.UNREAD_ENTRIES if stream else _limits.ANSWER_ENTRIES):
            self.unread.clear()
            why = "wait unread: read the stream as it comes" if stream else "are in the answer: stream it"
            raise ApiError(400, f"over {limit} tokens and logprobs {why}")

    def take(self) -> Piece:
        piece = self.unread.popleft()
        if not piece.echoed:
            self.entries -= piece.entries
        return piece


@dataclasses.dataclass(slots=True)
class _Running:
    job: Job
    choice: Choice
    first_token_at: float = 0.0
    last_token_at: float = 0.0


class Dispatcher:
    def __init__(self, engine: _core.Engine, metrics: Metrics) -> None:
        self._queue = _core.Queue(engine)
        self._metrics = metrics
        self._running: dict[int, _Running] = {}
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._queue.fileno(), self._on_updates)

    def start(self, job: Job) -> None:
        """The caller must `end` the job, even if this raises."""
        params, seed = job.order.params, job.order.params.seed
        for choice in job.choices:
            if seed is not None:
                params.seed = (seed + choice.index % job.order.n) % 2**64
            request = self._queue.submit(choice.prompt.ids, params, choice.guide is not None)
            self._running[request] = _Running(job, choice)
            job.requests.add(request)
            if choice.guide:
                self._queue.allow(request, choice.guide.mask)

    def end(self, job: Job, error: ApiError | None = None) -> None:
        """Cancels what is left of a job."""
        job.error = job.error or error
        for request in list(job.requests):
            self._queue.cancel(request)
            self._forget(request, "error" if error else "abort")
        job.wake()

    def close(self, error: ApiError) -> None:
        for job in {running.job for running in self._running.values()}:
            self.end(job, error)
        self._loop.remove_reader(self._queue.fileno())

    def _on_updates(self) -> None:
        now = time.monotonic()
        for update in self._queue.take():
            request = update.request
            if running := self._running.get(request):
                try:
                    self._apply(request, running, update, now)
                except Exception as error:  # one job's fault must not cost the others their updates
                    self.end(running.job, as_api_error(error))

    def _apply(self, request: int, running: _Running, update: _core.Update, now: float) -> None:
        job, choice = running.job, running.choice
        token_ids, reason = update.token_ids, update.finish_reason
        if reason is _core.FinishReason.abort:
            raise ApiError(500, f"the engine failed: {update.error}")
        # First, since the step that needs this mask is already running.
        if choice.guide and reason is None:
            for token_id in token_ids:
                choice.guide.advance(token_id)
                self._queue.allow(request, choice.guide.mask)

        if token_ids:
            if choice.tokens:
                self._metrics.between_tokens.observe(now - running.last_token_at)
            else:
                running.first_token_at = now
                self._metrics.first_token.observe(now - job.arrival)
            running.last_token_at = now
        for piece in choice.read(update, token_ids):
            job.keep(piece)
        if choice.finish_reason:
            if reason is None:
                self._queue.cancel(request)
            self._forget(request, choice.finish_reason)
            if not job.requests:
                job.wake()

    def _forget(self, request: int, reason: str) -> None:
        running = self._running.pop(request)
        running.job.requests.remove(request)
        self._metrics.record_ending(
            reason,
            prompt_tokens=len(running.choice.prompt.ids),
            new_tokens=running.choice.tokens,
            seconds=time.monotonic() - running.job.arrival,
            decode_seconds=running.last_token_at - running.first_token_at,
        )
