import enum
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

__version__: str
NGRAM: str

class Device(enum.Enum):
    auto = ...
    cuda = ...
    cpu = ...

class DType(enum.Enum):
    bfloat16 = ...
    float16 = ...
    float32 = ...

class Phase(enum.Enum):
    compile = ...
    load = ...
    survey = ...
    tune = ...

class Quantization(enum.Enum):
    auto = ...
    none = ...
    lossless = ...
    fp8 = ...
    int4 = ...

class FinishReason(enum.Enum):
    stop = ...
    length = ...
    abort = ...

class Speculation:
    nodes: int | None
    depth: int
    branches: int
    adapts: bool
    multi_step: bool
    def add_draft(self, draft: Path | str, /) -> None: ...

class EngineOptions:
    device: Device
    dtype: DType | None
    max_model_len: int | None
    threads: int | None
    random_weights: bool
    max_num_seqs: int
    kv_cache_tokens: int | None
    gpu_memory_utilization: float | None
    enable_prefix_caching: bool
    speculation: Speculation
    tensor_parallel_size: int
    quantization: Quantization
    quantize_head: bool
    tuned: bool
    def report_to(
        self, on_progress: Callable[[Phase, int, int], None], on_notice: Callable[[str], None], /
    ) -> None: ...

class Tuning:
    link_delay_ns: int

class SamplingParams:
    max_tokens: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    seed: int | None
    stop_token_ids: list[int]
    ignore_eos: bool
    logprobs: int | None
    prompt_logprobs: int | None
    presence_penalty: float
    frequency_penalty: float
    repetition_penalty: float
    logit_bias: dict[int, float]
    def check(self) -> None: ...

class Checkpoint:
    vocab_size: int
    max_model_len: int
    def __init__(self, folder: Path, options: EngineOptions, /) -> None: ...
    def has_output(self, name: str, /) -> bool: ...
    def check_draft(self, folder: Path, random_weights: bool) -> None: ...
    def release_weights(self) -> None: ...
    def check_sequence(self, ids: Sequence[int], /) -> None: ...
    def checked_prompt(self, ids: Sequence[int], params: SamplingParams = ...) -> list[int]: ...
    def cache_for(self, workload: Workload, /) -> int: ...
    def stop_ids(self, params: SamplingParams, /) -> list[int]: ...

class Workload:
    prompt_tokens: int
    new_tokens: int
    batch: int
    temperature: float
    top_p: float
    speculates: bool

class Benchmark:
    us_per_step: float
    plain_read_us: float
    bytes_per_step: int
    prefill_ms: float
    launches: int
    tokens_per_step: float
    verify_us: float

class Trace:
    token_ids: list[int]
    json: str

class EngineInfo:
    architecture: str
    device: Device
    device_name: str
    workers: int
    dtype: DType

class Explanation:
    architecture: str
    dtype: DType
    max_model_len: int
    workers: int
    stages: int
    tasks: int
    dependencies: int
    events: int
    memory_bytes: int
    bytes_per_step: int
    compile_seconds: float
    registers: int
    spill_bytes: int
    from_cache: bool
    source: str
    def print_graph(self) -> str: ...
    def print_stages(self) -> str: ...
    def print_plan(self) -> str: ...

class Update:
    request: int
    token_ids: list[int]
    logprobs: list[dict[int, float]]
    prompt_logprobs: list[dict[int, float]]
    finish_reason: FinishReason | None
    error: str | None
    cached_tokens: int
    launches: int
    prefill_seconds: float
    decode_seconds: float
    draft_tokens: int
    accepted_tokens: int

class Stats:
    running: int
    waiting: int
    pages: int
    used_pages: int
    cached_pages: int
    preemptions: int
    launches: int
    prompt_tokens: int
    cached_tokens: int
    generated_tokens: int
    failure: str | None
    trees: int
    draft_tokens: int
    accepted_tokens: int

class Queue:
    def __init__(self, engine: Engine) -> None: ...
    def fileno(self) -> int: ...
    def submit(self, prompt: Sequence[int], params: SamplingParams, masked: bool = False) -> int: ...
    def allow(self, request: int, mask: bytes) -> None: ...
    def cancel(self, request: int) -> None: ...
    def take(self) -> list[Update]: ...
    def wait(self) -> None: ...

class Engine:
    info: EngineInfo
    def __init__(
        self, checkpoint: Checkpoint, options: EngineOptions, tuning: Tuning, peers: object = None
    ) -> None: ...
    def bytes_per_step(self, position: int, /) -> int: ...
    def stats(self) -> Stats: ...
    def queue(self) -> Queue: ...
    def evaluate(
        self, ids: Sequence[int], outputs: Sequence[str], step_width: int, /
    ) -> dict[str, NDArray[np.float32]]: ...
    def bench(self, workload: Workload, /) -> Benchmark: ...
    def trace(self, prompt_tokens: int, new_tokens: int, /) -> Trace: ...

class Outbox:
    def close(self) -> None: ...
    def take(self) -> bytes: ...

def follow(checkpoint: Checkpoint, options: EngineOptions, tuning: Tuning, peers: object, /) -> None: ...
def explain(checkpoint: Checkpoint, target: str, options: EngineOptions, /) -> Explanation: ...
