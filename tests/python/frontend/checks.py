"""The accuracy rule, for a module in memory."""

import copy

import torch

from onekernel import LLM
from support.oracle import FLOAT32_ERROR, Reference, random_ids, relative_error

from .tiny_models import VOCABULARY

# Long enough to pass the tiny models' window and two pages.
IDS = random_ids(40, VOCABULARY)


@torch.no_grad()
def logits_of(model, ids=IDS):
    result = model(torch.tensor([ids]), **({"use_cache": False} if hasattr(model, "config") else {}))
    return getattr(result, "logits", result)[0].float().numpy()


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
