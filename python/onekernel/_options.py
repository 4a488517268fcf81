"""The engine options, which `LLM` and every command share."""

import dataclasses
import os
import reprlib
from collections.abc import Sequence

from onekernel import _core, _values
from onekernel._errors import InputError

Draft = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    device: str = "auto"
    dtype: str = "auto"
    max_model_len: int | None = None
    max_num_seqs: int | None = None
    kv_cache_tokens: int | None = None
    gpu_memory_utilization: float | None = None
    enable_prefix_caching: bool = True
    threads: int | None = None
    random_weights: bool = False
    draft: Draft | Sequence[Draft] | None = None
    draft_nodes: int | None = None
    draft_depth: int | None = None
    draft_branches: int | None = None
    draft_adapts: bool = True
    draft_sampling: str = "identical"
    quantization: str | None = "auto"
    tensor_parallel_size: int = 1
    frontend: str = "auto"
    quantize_head: bool = False
    tuned: bool = True

    def __post_init__(self) -> None:
        self.to_core()
        self.speculation()
        if not self.drafts:
            for field in dataclasses.fields(self):
                if field.name.startswith("draft_") and getattr(self, field.name) != field.default:
                    raise InputError(f"{field.name} is set, but there is no draft: give one, or leave it out")
        _values.choice("frontend", self.frontend, ["auto", "builtin", "torch"])

    @property
    def drafts(self) -> Sequence[Draft]:
        given = self.draft
        listed = [] if given is None else given if isinstance(given, list | tuple) else [given]
        drafts = [draft for draft in listed if isinstance(draft, str | os.PathLike) and draft]
        if len(drafts) != len(listed):
            raise InputError(
                f"draft is {reprlib.repr(given)}, but must be a Hugging Face id, a folder or {_core.NGRAM}, "
                "or a list of those"
            )
        return drafts

    def speculation(self) -> _core.Speculation:
        """Without the drafts, whose folders have yet to be found."""
        core = _core.Speculation()
        for name in ("nodes", "depth", "branches"):
            if (value := getattr(self, f"draft_{name}")) is not None:
                setattr(core, name, _values.integer(f"draft_{name}", value, bits=32))
        core.adapts = _values.flag("draft_adapts", self.draft_adapts)
        sampling = _values.choice("draft_sampling", self.draft_sampling, ["identical", "multi-step"])
        core.multi_step = sampling == "multi-step"
        return core

    def to_core(self) -> _core.EngineOptions:
        core = _core.EngineOptions()
        core.device = _core.Device[_values.choice("device", self.device, _core.Device.__members__)]
        if _values.choice("dtype", self.dtype, ["auto", *_core.DType.__members__]) != "auto":
            core.dtype = _core.DType[self.dtype]
        if self.max_model_len is not None:
            core.max_model_len = _values.integer("max_model_len", self.max_model_len)
        if self.max_num_seqs is not None:
            core.max_num_seqs = _values.integer("max_num_seqs", self.max_num_seqs)
        if self.kv_cache_tokens is not None:
            core.kv_cache_tokens = _values.integer("kv_cache_tokens", self.kv_cache_tokens)
        if self.gpu_memory_utilization is not None:
            core.gpu_memory_utilization = _values.real("gpu_memory_utilization", self.gpu_memory_utilization)
        core.enable_prefix_caching = _values.flag("enable_prefix_caching", self.enable_prefix_caching)
        if self.threads is not None:
            core.threads = _values.integer("threads", self.threads, bits=32)
        core.random_weights = _values.flag("random_weights", self.random_weights)
        core.tensor_parallel_size = _values.integer(
            "tensor_parallel_size", self.tensor_parallel_size, bits=32
        )
        if self.quantization is not None:
            kinds = _core.Quantization.__members__
            core.quantization = kinds[_values.choice("quantization", self.quantization, kinds)]
        core.quantize_head = _values.flag("quantize_head", self.quantize_head)
        core.tuned = _values.flag("tuned", self.tuned)
        return core
