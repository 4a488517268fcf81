"""transformers as the oracle, and the accuracy rule."""

import dataclasses

import numpy as np
import pytest
import torch
import transformers

import onekernel
from support.tiny import torch_dtype

FLOAT32_ERROR = 2e-4


def on(device, *values):
    """Parameters that start with a device, marked if that is the GPU."""
    return pytest.param(device, *values, marks=[pytest.mark.gpu] if device == "cuda" else [])


# Every (device, dtype) that onekernel computes in.
EVERY_MODE = [
    on("cpu", "float32"),
    on("cpu", "bfloat16"),
    on("cpu", "float16"),
    on("cuda", "bfloat16"),
    on("cuda", "float16"),
]
# On each device, the dtype in which the rule is tightest.
FINEST_MODES = [on("cpu", "float32"), on("cuda", "float16")]


def random_ids(count, vocab_size=256, seed=0):
    return np.random.default_rng(seed).integers(vocab_size, size=count).tolist()


def load_oracle(folder, dtype="float32"):
    # Casting after loading would round RoPE's frequencies too, and other attention may drop settings.
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch_dtype(dtype), attn_implementation="eager"
    )


@torch.no_grad()
def oracle_logits(folder, ids, dtype="float32"):
    return load_oracle(folder, dtype)(torch.tensor([ids]), use_cache=False).logits[0].float().numpy()


def relative_error(got, want):
    assert got.shape == want.shape
    want = want.astype(np.float64)
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))


@dataclasses.dataclass(frozen=True)
class Reference:
    """A model's logits in float32, teacher-forced, and how far from them onekernel may be."""

    logits: np.ndarray
    allowed_error: float

    def check(self, got):
        error = relative_error(got, self.logits)
        assert error <= self.allowed_error, f"the error is {error:.3g}, above {self.allowed_error:.3g}"


def reference(folder, ids, dtype):
    """The rule: twice transformers' own error in a 16-bit dtype, and a fixed bound in float32."""
    want = oracle_logits(folder, ids)
    if dtype == "float32":
        return Reference(want, FLOAT32_ERROR)
    own_error = relative_error(oracle_logits(folder, ids, dtype), want)
    assert own_error < 0.25, f"transformers itself is off by {own_error} in {dtype}, so any result would pass"
    return Reference(want, 2 * own_error)


def assert_accurate(folder, device, dtype, ids=None, unlike=None, **options):
    """Holds both the prompt's path and the one-token path to the rule.

    `unlike` is the folder of the model that a likely mistake would compute. It must be well outside the
    rule, or the test would show nothing.
    """
    ids = ids or random_ids(40)
    expected = reference(folder, ids, dtype)
    if unlike:
        assert relative_error(oracle_logits(unlike, ids), expected.logits) > 3 * expected.allowed_error
    llm = onekernel.LLM(folder, device=device, dtype=dtype, **options)
    expected.check(llm.logits(ids))
    expected.check(llm.logits(ids, step_width=1))


def assert_accurate_logprobs(folder, ids, lengths, found):
    """The rule in bfloat16, for the top log probabilities that were `found` after each length of `ids`."""

    def picked(dtype):
        rows = torch.from_numpy(oracle_logits(folder, ids, dtype)).log_softmax(1)
        return np.array([rows[length - 1, list(top)] for length, top in zip(lengths, found, strict=True)])

    want = picked("float32")
    error = np.linalg.norm(np.array([list(top.values()) for top in found]) - want)
    assert error <= 2 * np.linalg.norm(picked("bfloat16") - want)
