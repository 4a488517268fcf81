"""Times `onekernel serve` over HTTP with random weights, and prints a Markdown table.

"ms a step" is a request's mean from its first token to its last, so it includes the prompts of the others.
Each model gets one server. A measurement that fails costs only its own row, and the exit status is then 1.
`serve_plot.py` draws the JSON of --output.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import random
import re
import shlex
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp

from decode import parse_with_output
from presets import ALL_PRESETS

FORMAT_VERSION = 1
DEFAULT_PRESETS = ["Llama-3.2-1B", "Qwen3-8B"]

# A measurement, or {"error": why there is none}.
Result = dict[str, Any]


class Failure(Exception):
    pass


@dataclass
class Timing:
    sent: float
    # When each read ended, and how many tokens had come by then.
    arrivals: list[tuple[float, int]]

    @property
    def first_token(self) -> float:
        return self.arrivals[0][0]

    @property
    def last_token(self) -> float:
        return self.arrivals[-1][0]


def steady_step_ms(timings: list[Timing]) -> float | None:
    """After the last prompt is in and before the first request ends, if there is such a time."""
    start, end = max(t.first_token for t in timings), min(t.last_token for t in timings)
    spans = [[(at, count) for at, count in t.arrivals if start <= at <= end] for t in timings]
    tokens = sum(span[-1][1] - span[0][1] for span in spans if span)
    return sum(span[-1][0] - span[0][0] for span in spans if span) * 1e3 / tokens if tokens else None


@contextlib.asynccontextmanager
async def server(folder: Path, arguments: argparse.Namespace) -> AsyncIterator[tuple[str, str]]:
    """Yields its device and its URL."""
    command = ["-m", "onekernel", "serve", str(folder), "--random-weights", "--no-tuned", "--port", "0"]
    command += ["--quantization", "none", "--device", arguments.device, *shlex.split(arguments.serve_options)]
    process = await asyncio.create_subprocess_exec(sys.executable, *command, stderr=asyncio.subprocess.PIPE)
    ready: asyncio.Future[tuple[str, str]] = asyncio.get_running_loop().create_future()

    async def relay_log() -> None:
        assert process.stderr
        line = ""
        async for raw in process.stderr:
            line = raw.decode(errors="replace").strip()
            print(line, file=sys.stderr, flush=True)
            if found := re.fullmatch(r"serving .* on (?:cpu|cuda) \((.*)\) at (\S+)", line):
                ready.set_result((found[1], found[2]))
        if not ready.done():
            ready.set_exception(Failure(line or "the server ended without a word"))

    relay = asyncio.create_task(relay_log())
    try:
        yield await asyncio.wait_for(ready, arguments.timeout)
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()
        await relay


class Client:
    def __init__(self, session: aiohttp.ClientSession, vocabulary: int, arguments: argparse.Namespace):
        self._session = session
        self._vocabulary = vocabulary
        self._arguments = arguments
        self._random = random.Random(0)

    def _body(self, prompt_tokens: int, new_tokens: int) -> bytes:
        body = {
            "prompt": [self._random.randrange(self._vocabulary) for _ in range(prompt_tokens)],
            "max_tokens": new_tokens,
            "temperature": self._arguments.temperature,
            "top_p": self._arguments.top_p,
            "ignore_eos": True,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        return json.dumps(body).encode()

    async def _stream(self, body: bytes, new_tokens: int) -> Timing:
        """Only notes when bytes arrive, and parses them afterwards, so that the client keeps up."""
        parts = []
        sent = time.perf_counter()
        headers = {"Content-Type": "application/json"}
        async with self._session.post("/v1/completions", data=body, headers=headers) as response:
            while part := await response.content.readany():
                parts.append((time.perf_counter(), part))
        *events, _ = b"".join(part for _, part in parts).split(b"\n\n")
        if response.status != 200 or len(events) < 2:
            raise Failure(f"status {response.status}: {parts[0][1][:300].decode() if parts else ''}")
        summary = json.loads(events[-2].removeprefix(b"data: "))
        if "error" in summary:
            raise Failure(summary["error"]["message"])
        if summary["usage"]["completion_tokens"] != new_tokens or len(events) < new_tokens + 2:
            raise Failure(f"{len(events)} events and {summary['usage']} came for {new_tokens} tokens")
        if summary["usage"]["prompt_tokens_details"]["cached_tokens"]:
            raise Failure("a prompt had a prefix hit")
        counts = itertools.accumulate(part.count(b"\n\n") for _, part in parts)
        return Timing(sent, [(at, min(n, new_tokens)) for (at, _), n in zip(parts, counts, strict=True)])

    async def _together(self, batch: int, prompt_tokens: int, new_tokens: int) -> list[Timing]:
        bodies = [self._body(prompt_tokens, new_tokens) for _ in range(batch)]
        return await asyncio.gather(*(self._stream(body, new_tokens) for body in bodies))

    async def first_token(self, prompt_tokens: int) -> Result:
        """On an idle server, whose kernel has left."""
        times = []
        for _ in range(1 + self._arguments.first_token_runs):
            await asyncio.sleep(0.05)
            [timing] = await self._together(1, prompt_tokens, 2)
            times.append((timing.first_token - timing.sent) * 1e3)
        return {"ms": statistics.median(times[1:]), "runs_ms": times[1:]}

    async def steps(self, batch: int) -> Result:
        prompt_tokens, new_tokens = self._arguments.prompt_tokens, self._arguments.new_tokens
        await self._together(batch, 4, 4)  # opens the connections
        timings = await self._together(batch, prompt_tokens, new_tokens)
        wall = max(timing.last_token for timing in timings) - min(timing.sent for timing in timings)
        return {
            "ms_per_step": statistics.mean(t.last_token - t.first_token for t in timings)
            * 1e3
            / (new_tokens - 1),
            "steady_ms_per_step": steady_step_ms(timings),
            "tokens_per_second": batch * new_tokens / wall,
            "first_token_ms": statistics.median(t.first_token - t.sent for t in timings) * 1e3,
        }


def failed(error: Exception) -> Result:
    return {"error": str(error) or type(error).__name__}


async def measure(folder: Path, arguments: argparse.Namespace, row: Result, save: Callable[[], None]) -> None:
    async def record(table: str, size: int, measuring: Awaitable[Result]) -> None:
        try:
            result = await asyncio.wait_for(measuring, arguments.timeout)
        except (Failure, aiohttp.ClientError, TimeoutError) as error:
            result = failed(error)
        row[table][str(size)] = result
        print(f"{folder.name}, {table} {size}: {json.dumps(result)}", file=sys.stderr, flush=True)
        save()

    vocabulary = json.loads((folder / "config.json").read_text())["vocab_size"]
    async with server(folder, arguments) as (row["device_name"], url):
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(
            url, connector=connector, timeout=aiohttp.ClientTimeout()
        ) as session:
            client = Client(session, vocabulary, arguments)
            for tokens in arguments.first_token:
                await record("first_token", tokens, client.first_token(tokens))
            for batch in arguments.batches:
                await record("batches", batch, client.steps(batch))


def step_cells(result: Result) -> str:
    if "error" in result:
        return "failed |  |  | "
    steady = "never" if result["steady_ms_per_step"] is None else f"{result['steady_ms_per_step']:.3f}"
    rate, first_token = result["tokens_per_second"], result["first_token_ms"]
    return f"{result['ms_per_step']:.3f} | {steady} | {rate:.0f} | {first_token:.1f}"


def report(document: Result) -> str:
    models = document["models"]
    devices = sorted({row["device_name"] for row in models.values() if "device_name" in row})
    steps = [
        "| Model | Batch | ms a step | While all decode | Tokens a second | First token, ms |",
        "|---|---:|---:|---:|---:|---:|",
    ]
    first = ["| Model | Prompt tokens | First token alone, ms |", "|---|---:|---:|"]
    for name, row in models.items():
        if "error" in row:
            steps.append(f"| {name} |  | failed |  |  |  |")
        for batch, result in row["batches"].items():
            steps.append(f"| {name} | {batch} | {step_cells(result)} |")
        for tokens, result in row["first_token"].items():
            first.append(
                f"| {name} | {tokens} | {'failed' if 'error' in result else format(result['ms'], '.2f')} |"
            )
    title = (
        f"{', '.join(devices) or 'No device'}: random weights, {document['prompt_tokens']} + "
        f"{document['new_tokens']} tokens over HTTP, temperature {document['temperature']:g}."
    )
    return "\n\n".join([title, *("\n".join(table) for table in (steps, first) if len(table) > 2)])


def sizes(text: str) -> list[int]:
    numbers = [int(word) for word in text.split(",") if word]
    if any(number < 1 for number in numbers):
        raise ValueError
    return numbers


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add(
        "models",
        nargs="*",
        metavar="MODEL",
        default=DEFAULT_PRESETS,
        help="a preset, or a config.json's folder",
    )
    add("--device", choices=["cuda", "cpu"], default="cuda", help="where the model runs")
    add("--batches", type=sizes, default="1,8,16,32,64", help="requests at once; may be empty")
    add("--prompt-tokens", type=int, default=64, help="of each request in a batch")
    add("--new-tokens", type=int, default=1024, help="of each request in a batch")
    add("--first-token", type=sizes, default="32", help="prompt lengths to time alone; may be empty")
    add("--first-token-runs", type=int, default=9, help="of which the median counts")
    add("--temperature", type=float, default=0, help="0 is greedy")
    add("--top-p", type=float, default=1, help="with a temperature")
    add("--serve-options", default="", help="for the server, as in --serve-options='--max-num-seqs 8'")
    add("--timeout", type=float, default=300, help="seconds for the server's start, or one measurement")
    arguments = parse_with_output(parser)
    if arguments.new_tokens < 2 or arguments.prompt_tokens < 1 or arguments.first_token_runs < 1:
        parser.error("--new-tokens must be at least 2, and the other counts at least 1")
    for name in arguments.models:
        if name not in ALL_PRESETS and not Path(name, "config.json").is_file():
            parser.error(f"{name!r} has no config.json, and is not a preset ({', '.join(ALL_PRESETS)})")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    settings = ["prompt_tokens", "new_tokens", "temperature", "top_p", "serve_options"]
    document: Result = {
        "version": FORMAT_VERSION,
        **{s: getattr(arguments, s) for s in settings},
        "models": {},
    }

    def save() -> None:
        if arguments.output is not None:
            arguments.output.write_text(json.dumps(document, indent=2) + "\n")

    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.models:
            folder = (
                ALL_PRESETS[name].write(Path(scratch, name)) if name in ALL_PRESETS else Path(name).resolve()
            )
            row: Result = {"first_token": {}, "batches": {}}
            document["models"][folder.name] = row
            try:
                asyncio.run(measure(folder, arguments, row, save))
            except (Failure, TimeoutError) as error:
                row |= failed(error)
                print(f"{name}: {row['error']}", file=sys.stderr, flush=True)
                save()

    print(report(document))
    rows = document["models"].values()
    results = [r for row in rows for r in (row, *row["first_token"].values(), *row["batches"].values())]
    return int(any("error" in result for result in results))


if __name__ == "__main__":
    sys.exit(main())
