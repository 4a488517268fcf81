"""The Python interface to an engine."""

import numbers
import os
import reprlib
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from onekernel import _values
from onekernel._errors import InputError
from onekernel._generation import Completion, Request, run_together
from onekernel._options import Draft, Options
from onekernel._sampling import SamplingParams
from onekernel._source import Prompt, Source

if TYPE_CHECKING:
    import numpy as np
    import torch
    from numpy.typing import NDArray


class LLM:
    """A model, compiled and loaded. Threads may share it: their requests run as a batch.

    Args:
        model: A Hugging Face id, a folder, or a torch module from ids [1, tokens] to their logits. A module's
            weights are copied, and it is left as it was.
        tokenizer: An id, a folder, or an object of transformers or tokenizers; by default the model's own.
        device: "auto", "cuda" or "cpu".
        dtype: "auto" (the checkpoint's own), "bfloat16", "float16", or on the CPU "float32".
        max_model_len: The most tokens in a prompt and its completion together.
        max_num_seqs: The most requests that may run at once; by default, and at most, 64.
        kv_cache_tokens: The positions in the KV cache, which all requests share; by default `max_model_len`.
        gpu_memory_utilization: Without that, the KV cache grows to fill this share of the GPU's free memory.
        enable_prefix_caching: Reuse the cache of earlier tokens that a prompt begins with.
        threads: CPU workers; by default one for each core that the process may use.
        random_weights: Use seeded random weights, and read only config.json.
        frontend: "builtin", "torch" to capture the model, or "auto" to capture one that is not built in.
        draft: What proposes tokens for the model to verify: an id, a folder, "ngram", or a list of those.
        draft_nodes: The most tokens in a tree: 2 to 32 and by default 16, or on the CPU 2 to 16 and 8.
        draft_depth: The most proposed tokens on a path, 1 to 8; by default 5.
        draft_branches: The most that a draft proposes after one token, 1 to 4; by default 4.
        draft_adapts: Let the depth follow measured acceptance and times, down to none.
        draft_sampling: "identical" gives the same tokens as no draft, and "multi-step" the same distribution.
        tensor_parallel_size: The GPUs to divide the model among, up to 8. Under torchrun, only rank 0 goes on
            with your program: the others serve it from here, and then exit.
        quantization: How 16-bit matrices are kept: "none", "lossless", which changes no result, "fp8" or
            "int4". "auto" is "lossless" where that is quicker. A quantised checkpoint needs no option.
        quantize_head: Make the output head "fp8" or "int4" too.
        tuned: Use the plan that `onekernel tune` has stored for this model and device, if there is one.
    """

    __module__ = "onekernel"

    def __init__(
        self,
        model: "str | os.PathLike[str] | torch.nn.Module",
        *,
        tokenizer: object = None,
        device: str = "auto",
        dtype: str = "auto",
        max_model_len: int | None = None,
        max_num_seqs: int | None = None,
        kv_cache_tokens: int | None = None,
        gpu_memory_utilization: float | None = None,
        enable_prefix_caching: bool = True,
        threads: int | None = None,
        random_weights: bool = False,
        draft: Draft | Sequence[Draft] | None = None,
        draft_nodes: int | None = None,
        draft_depth: int | None = None,
        draft_branches: int | None = None,
        draft_adapts: bool = True,
        draft_sampling: str = "identical",
        quantization: str | None = "auto",
        tensor_parallel_size: int = 1,
        frontend: str = "auto",
        quantize_head: bool = False,
        tuned: bool = True,
    ) -> None:
        options = Options(
            device=device,
            dtype=dtype,
            max_model_len=max_model_len,
            max_num_seqs=max_num_seqs,
            kv_cache_tokens=kv_cache_tokens,
            gpu_memory_utilization=gpu_memory_utilization,
            enable_prefix_caching=enable_prefix_caching,
            threads=threads,
            random_weights=random_weights,
            draft=draft,
            draft_nodes=draft_nodes,
            draft_depth=draft_depth,
            draft_branches=draft_branches,
            draft_adapts=draft_adapts,
            draft_sampling=draft_sampling,
            quantization=quantization,
            tensor_parallel_size=tensor_parallel_size,
            frontend=frontend,
            quantize_head=quantize_head,
            tuned=tuned,
        )
        self._source = Source(model, options, tokenizer)
        # Read now, so that a damaged file is refused before the slow part, and the folder may then go.
        _ = self._source.tokenizer
        self._engine = self._source.start()
        self._source.checkpoint.release_weights()

    @property
    def device(self) -> str:
        """Where the model runs: "cuda" or "cpu"."""
        return self._engine.info.device.name

    @property
    def dtype(self) -> str:
        """What the model computes in."""
        return self._engine.info.dtype.name

    @property
    def max_model_len(self) -> int:
        return self._source.checkpoint.max_model_len

    def generate(
        self,
        prompts: str | Iterable[Prompt],
        sampling_params: SamplingParams | Sequence[SamplingParams] | None = None,
    ) -> list[Completion]:
        """Completes each prompt, which is raw text or token ids, in one batch.

        The parameters are the same for all, or a list with one for each. All are checked before any runs.
        """
        if not isinstance(prompts, Iterable) or isinstance(prompts, bytes | Mapping):
            raise InputError(
                f"the prompts are {reprlib.repr(prompts)}, but must be text or a list of prompts"
            )
        listed: list[Any] = [prompts] if isinstance(prompts, str) else list(prompts)
        if listed and all(isinstance(item, numbers.Integral) for item in listed):
            listed = [listed]
        each: Sequence[Any] = (
            sampling_params if isinstance(sampling_params, list | tuple) else [sampling_params] * len(listed)
        )
        if len(each) != len(listed):
            raise InputError(f"there are {len(listed)} prompts, but {len(each)} sets of sampling parameters")
        return run_together(list(map(self._request, listed, each)), self._engine)

    def stream(
        self, prompt: Prompt, sampling_params: SamplingParams | None = None
    ) -> Generator[str, None, None]:
        """Yields a completion's text as it is made. Closing the generator ends generation."""
        return self._request(prompt, sampling_params).stream(self._engine)

    def chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        sampling_params: SamplingParams | None = None,
        *,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> list[Completion]:
        """Answers a conversation through the chat template. As in vLLM, the result is a list of one."""
        prompt = self._source.encode_chat(messages, chat_template_kwargs)
        return [self._request(prompt, sampling_params, is_reply=True).run(self._engine)]

    def logits(self, token_ids: Sequence[int], *, step_width: int = 16) -> "NDArray[np.float32]":
        """The logits after each token, [tokens, vocabulary], read 1 to 16 tokens a step."""
        ids = _values.token_ids("the prompt", token_ids)
        return self._engine.evaluate(ids, ["logits"], _values.integer("step_width", step_width, bits=32))[
            "logits"
        ]

    def _request(self, prompt: Prompt, params: SamplingParams | None, *, is_reply: bool = False) -> Request:
        params = SamplingParams() if params is None else params
        return Request(self._source, self._source.encode(prompt), params, is_reply=is_reply)
