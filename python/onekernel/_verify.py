"""Compares an engine with transformers, teacher-forced, over all logits and after every layer."""

import dataclasses
import importlib.util
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onekernel import _core
from onekernel._errors import Error, InputError, one_line
from onekernel._files import read_json
from onekernel._source import Source

try:
    import torch
    import transformers

    from onekernel.frontend import layers_of
except ImportError as error:
    raise Error(
        f"verify needs {error.name}: install the `verify` extra, or `pip install torch transformers`"
    ) from None

FLOAT32_ERROR = 2e-4
# The prompt's path and the path of decoding.
STEP_WIDTHS = (16, 1)

Outputs = dict[str, NDArray[np.float32]]


@dataclasses.dataclass(frozen=True)
class Comparison:
    name: str
    error: float
    allowed_error: float

    @property
    def ok(self) -> bool:
        return self.error <= self.allowed_error


def check_comparable(source: Source) -> None:
    """Refuses a model whose weights transformers would not have too."""
    if (coding := source.options.quantization) in ("fp8", "int4"):
        raise InputError(f"verify compares a checkpoint's own weights: leave out --quantization {coding}")
    assert source.folder is not None
    _dequantising(source.folder)


def _dequantising(folder: Path) -> Any:
    """The `quantization_config` with which transformers dequantises a checkpoint, or None for a plain one."""
    config = read_json(folder / "config.json")
    settings = config.get("quantization_config") or config.get("compression_config")
    if not settings:
        return None
    method = settings["quant_method"].lower()
    if method == "mxfp4":
        return transformers.Mxfp4Config(dequantize=True)
    # It would pass over the scales of FP8's other kinds, which have another name.
    if method != "fp8" or not settings.get("weight_block_size"):
        raise InputError(
            f"verify cannot check this {method} checkpoint: transformers itself dequantises only MXFP4, and "
            "fp8 in blocks"
        )
    if importlib.util.find_spec("accelerate") is None:
        raise InputError("transformers needs accelerate to dequantise fp8: `pip install accelerate`")
    return transformers.FineGrainedFP8Config(dequantize=True)


def compare(engine: _core.Engine, source: Source, ids: list[int]) -> list[Comparison]:
    """The residual after each layer, and last the logits.

    The error is ‖got - want‖ / ‖want‖ against float32. In 16 bits it may be twice transformers' own.
    """
    check_comparable(source)
    dtype = engine.info.dtype.name
    assert source.folder is not None
    # A captured model has only the layers that give a row for each token.
    want = _oracle(source.folder, "float32", ids)
    want = {name: rows for name, rows in want.items() if source.checkpoint.has_output(name)}
    own = None if dtype == "float32" else _oracle(source.folder, dtype, ids)
    runs = [engine.evaluate(ids, list(want), width) for width in STEP_WIDTHS]
    comparisons = []
    for name, right in want.items():
        allowed = FLOAT32_ERROR if own is None else 2 * _error(own[name], right)
        if not math.isfinite(allowed) or not np.isfinite(right).all():
            raise Error(
                f"transformers' own {name} is not finite in {dtype}, so there is nothing to compare with"
            )
        comparisons.append(Comparison(name, max(_error(run[name], right) for run in runs), allowed))
    return comparisons


def _error(got: NDArray[np.float32], want: NDArray[np.float32]) -> float:
    exact = want.astype(np.float64)
    with np.errstate(all="ignore"):
        error = float(np.linalg.norm(got - exact) / max(float(np.linalg.norm(exact)), math.ulp(0)))
    return math.inf if math.isnan(error) else error


def _oracle(folder: Path, dtype: str, ids: list[int]) -> Outputs:
    transformers.logging.disable_progress_bar()
    dequantising = _dequantising(folder)
    try:
        # Casting after loading would also round RoPE's frequencies, and other attention may drop settings.
        model = transformers.AutoModelForCausalLM.from_pretrained(
            folder,
            dtype=getattr(torch, dtype),
            attn_implementation="eager",
            use_safetensors=True,
            trust_remote_code=False,
            **({} if dequantising is None else {"quantization_config": dequantising}),
        )
    except Exception as error:
        raise Error(f"transformers cannot load the model: {one_line(error)}") from error
    if dequantising is not None:
        # It dequantises MXFP4 to bfloat16, which is exact, but would then compute the experts in that.
        for parameter in model.parameters():
            parameter.data = parameter.data.to(getattr(torch, dtype))

    outputs: Outputs = {}

    def keep(name: str, output: Any) -> None:
        batch = output[0] if isinstance(output, tuple | list) else output
        outputs[name] = batch[0].float().numpy().copy()

    # Hooks, because the last of transformers' hidden states is taken after the final norm.
    for index, layer in enumerate(layers_of(model)):
        layer.register_forward_hook(
            lambda _layer, _inputs, output, name=f"layers.{index}": keep(name, output)
        )
    with torch.no_grad():
        keep("logits", model(torch.tensor([ids]), use_cache=False).logits)
    return outputs
