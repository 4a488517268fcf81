"""The accuracy rule, for a module in memory."""

import copy

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from onekernel import LLM
from support.oracle import FLOAT32_ERROR, Reference, random_ids, relative_error

from .tiny_models import VOCABULARY

# Long enough to pass the tiny models' window and two pages.
IDS = random_ids(40, VOCABULARY)
# Between a router's last chosen logit and the next. They are about 1, and bfloat16 moves them by 0.02.
CLEAR_MARGIN = 0.12


@torch.no_grad()
def logits_of(model, ids=IDS):
    result = model(torch.tensor([ids]), **({"use_cache": False} if hasattr(model, "config") else {}))
    return getattr(result, "logits", result)[0].float().numpy()


class _Margins(TorchFunctionMode):
    """For each token, the least by which any top k was decided."""

    def __init__(self, count):
        super().__init__()
        self.least = np.full(count, np.inf)

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function in (torch.topk, torch.Tensor.topk) and (k := result[0].shape[-1]) < args[0].shape[-1]:
            ranked = args[0].sort(descending=True).values.reshape(len(self.least), -1)
            logits = ranked.log() if (ranked > 0).all() else ranked
            self.least = np.minimum(self.least, (logits[:, k - 1] - logits[:, k]).numpy())
        return result


def clear_ids(model):
    """At a near-tie either expert is right, and the results differ by far more than the rule allows."""
    ids = np.array(IDS)
    generator = np.random.default_rng(0)
    for _ in range(20 * len(ids)):
        with _Margins(len(ids)) as margins:
            logits_of(model, ids.tolist())
        close = margins.least < CLEAR_MARGIN
        if not close.any():
            return ids.tolist()
        ids[close] = generator.integers(VOCABULARY, size=close.sum())
    raise AssertionError("no ids with clear margins were found")


def assert_matches(model, device="cpu", dtype="float32", ids=IDS, **options):
    """`model` is float32. In 16 bits, the allowance comes from a copy of it in that dtype."""
    llm = LLM(model, device=device, dtype=dtype, **{"max_model_len": len(ids), "threads": 1} | options)
    want = logits_of(model, ids)
    allowed = FLOAT32_ERROR
    if dtype != "float32":
        allowed = 2 * relative_error(logits_of(copy.deepcopy(model).to(getattr(torch, dtype)), ids), want)
    for width in (16, 1):
        Reference(want, allowed).check(llm.logits(ids, step_width=width))
    return llm
