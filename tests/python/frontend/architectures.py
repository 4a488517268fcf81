"""Tries every causal language model of the installed transformers, and prints docs/architectures.md.

    PYTHONPATH=python:tests/python python -m frontend.architectures > docs/architectures.md

A model that is accepted but breaks the accuracy rule is an error, and no row of the table.
"""

import dataclasses
import re
import sys
import tempfile
import warnings

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from onekernel import LLM, InputError
from support.oracle import Reference, relative_error

from .checks import assert_matches, clear_ids, logits_of
from .tiny_models import tiny_model

# Refused, though dense and with ordinary softmax attention.
DENSE = {
    "moshi": "Eager attention gets no causal mask unless the caller passes one.",
    "xlm": "Its mask depends on how much padding the whole sequence has.",
    "xmod": "It picks each language's adapter by a boolean index.",
}
# Refused, and neither that nor of a kind below.
OTHERS = {
    **dict.fromkeys(["big_bird", "megatron-bert", "rembert", "roformer"], "Bidirectional, even as a decoder"),
    **dict.fromkeys(["axk2", "deepseek_v32", "glm_moe_dsa", "hy_v4"], "Sparse attention"),
    **dict.fromkeys(["granite_swa", "granitemoe_swa"], "Sinks by a logsumexp"),
    "blt": "Byte patches",
    "cpmant": "Learned relative positions",
    "doge": "A mask computed from the values",
    "gemma4_assistant": "A draft head without ids",
    "gemma4_unified_assistant": "A draft head without ids",
    "musicgen": "Several codebooks",
    "musicgen_melody": "Several codebooks",
    "prophetnet": "Several streams",
    "reformer": "Chunked and hashed attention",
    "xlnet": "Relative positions, not causal",
}
# By the names of a model's modules.
KINDS = {
    "Recurrent or convolutional": "Mamba|Conv1d|Rwkv|LSTM|Lightning|DeltaNet|ShortConv",
    "Experts": "Experts|Moe(MLP|Block)|MoE",
}


@dataclasses.dataclass
class Row:
    family: str
    kind: str = ""
    refusal: str | None = None


def check_bfloat16(model):
    """Through a folder, since casting an object would also round RoPE's frequencies."""
    with tempfile.TemporaryDirectory() as folder:
        model.to(torch.bfloat16).save_pretrained(folder)
        wide, narrow = (
            type(model).from_pretrained(folder, dtype=dtype, attn_implementation="eager")
            for dtype in (torch.float32, torch.bfloat16)
        )
        ids = clear_ids(wide)
        want = logits_of(wide, ids)
        allowed = 2 * relative_error(logits_of(narrow, ids), want)
        Reference(want, allowed).check(LLM(narrow, device="cpu", threads=1).logits(ids))


def attempt(family):
    try:
        model = tiny_model(family)
    except ImportError:
        return Row(family, "Not tried", "transformers needs further packages to build it")
    try:
        assert_matches(model, max_model_len=None)
        check_bfloat16(model)
    except InputError as error:
        names = " ".join({type(module).__name__ for module in model.modules()})
        kinds = [kind for kind, pattern in KINDS.items() if re.search(pattern, names)]
        kind = "Dense" if family in DENSE else OTHERS.get(family) or ", ".join(kinds).capitalize()
        return Row(family, kind, str(error).partition(" cannot be captured: ")[2] or str(error))
    return Row(family)


def sweep(families=MODEL_FOR_CAUSAL_LM_MAPPING_NAMES):
    rows = []
    for family in sorted(families):
        print(family, file=sys.stderr, flush=True)
        with warnings.catch_warnings(action="ignore"):
            rows.append(attempt(family))
    return rows


def page(rows):
    matching = [row for row in rows if row.refusal is None]
    dense = [row for row in rows if row.kind == "Dense"]
    lines = [
        "# Architectures",
        "",
        f"Of the {len(rows)} causal language models of transformers {transformers.__version__}, "
        f"{len(matching)} match when [captured](capture.md). None gives wrong",
        "results. Each was built at a tiny size with random weights, and run on the CPU. A match meets the",
        "[accuracy rule](models.md#accuracy) over 40 tokens, in float32 and in bfloat16. Other settings of a",
        "family may be refused. `tests/python/frontend/architectures.py` writes this page.",
        "",
        "## Dense softmax decoders that are refused",
        "",
        "| `model_type` | Why |",
        "|---|---|",
        *(f"| `{row.family}` | {DENSE[row.family]} |" for row in dense),
        "",
        "## All",
        "",
        "| `model_type` | Result | Kind | The message |",
        "|---|---|---|---|",
    ]
    for row in rows:
        result = "matches" if row.refusal is None else "not tried" if row.kind == "Not tried" else "refused"
        kind = row.kind if result == "refused" else ""
        lines.append(f"| `{row.family}` | {result} | {kind} | {row.refusal or ''} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    print(page(sweep(sys.argv[1:] or MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)), end="")
