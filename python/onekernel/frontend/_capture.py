"""From a module, or a folder that transformers can load, to a checkpoint for the engine."""

import contextlib
import logging
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch

from onekernel import _core
from onekernel._core import lift
from onekernel._errors import InputError, one_line
from onekernel._files import read_json
from onekernel._options import Options
from onekernel._progress import busy, log
from onekernel.frontend import _facts
from onekernel.frontend._trace import record
from onekernel.frontend._translate import translate

# For a model that states no limit. A longer one only takes more memory for the cache.
_DEFAULT_CONTEXT = 2048
_MOST_CONTEXT = 2**24  # positions pass through float32
# A trace borrows the model's attributes, and PyTorch's tracer is one for the process.
_TURN = threading.RLock()


@contextlib.contextmanager
def _capturing(model: object) -> Iterator[None]:
    """Names the model in a refusal, and keeps what the libraries say about a forward pass off stderr."""
    if isinstance(model, Path):
        config = read_json(model / "config.json")
        classes = config.get("architectures")
        name = f'model_type "{config.get("model_type")}"'
        name += f" ({classes[0]})" if isinstance(classes, list) and classes else ""
    else:
        name = type(model).__name__
    loggers = [logging.getLogger(each) for each in ("transformers", "torch._subclasses.fake_tensor")]
    with _TURN, warnings.catch_warnings(action="ignore"), busy("capturing the model"):
        levels = [logger.level for logger in loggers]
        try:
            for logger in loggers:
                logger.setLevel(logging.CRITICAL)
            yield
        except InputError as error:
            raise InputError(one_line(f"{name[:200]} cannot be captured: {error}")) from error.__cause__
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


def _module_of(model: object, options: Options, *, with_weights: bool) -> torch.nn.Module:
    if isinstance(model, Path):
        from onekernel.frontend import _folder

        config = _folder.read_config(model)
        dtype = _facts.DTYPES.get(options.dtype)
        return (
            _folder.with_weights(model, config, dtype)
            if with_weights
            else _folder.without_weights(config, dtype)
        )
    module: torch.nn.Module = getattr(model, "_orig_mod", model)  # under torch.compile's wrapper
    for name, parameter in module.named_parameters():
        if parameter.is_meta and with_weights:
            raise InputError(f"{name} is on the meta device: load its weights, or set random_weights")
    return module


def _context(module: torch.nn.Module, asked: int | None) -> tuple[int, str | None]:
    """And why it is that, if the model does not say so."""
    stated = _facts.stated_context(module)
    limit = min(stated or _MOST_CONTEXT, _MOST_CONTEXT)
    if asked is not None:
        if not 1 <= asked <= limit:
            raise InputError(f"max_model_len is {asked}, but must be 1 to the model's limit of {limit}")
        return asked, None
    if stated is None:
        return _DEFAULT_CONTEXT, "the model states no limit: set max_model_len for another"
    if (switch := _facts.rope_switch(module)) and switch < limit:
        return switch, "LongRoPE would change every position past that"
    return limit, None


def _trace(module: torch.nn.Module, length: int, options: Options, *, random_weights: bool) -> lift.Trace:
    dtype = _facts.own_dtype(module)
    # The core rounds a float32 trace to any dtype. Another trace has roundings of its own in it.
    widened = dtype != torch.float32 and _facts.DTYPES.get(options.dtype, dtype) != dtype
    recording = record(module, length, {dtype: torch.float32} if widened else {})
    return translate(recording, torch.float32 if widened else dtype, random_weights=random_weights)


def check_capturable(folder: Path, options: Options) -> None:
    """Finds most refusals from config.json alone."""
    with _capturing(folder):
        module = _module_of(folder, options, with_weights=False)
        length, _ = _context(module, options.max_model_len)
        _trace(module, max(min(length, lift.OUTLINE_TOKENS), 2), options, random_weights=True).outline()


def capture(model: object, options: Options, tokenizer: object = None) -> _core.Checkpoint:
    """`model` is a module, or a Path. A tokenizer may know special ids that the model does not."""
    with _capturing(model):
        module = _module_of(model, options, with_weights=not options.random_weights)
        context, why = _context(module, options.max_model_len)
        bos = _facts.token_ids(module, "bos_token_id", tokenizer)
        eos = _facts.token_ids(module, "eos_token_id", tokenizer)

        # The short trace comes first, since a model that loops over its tokens would take long to refuse.
        length = max(context, 2)  # with one token, no axis would stand for them
        trace = _trace(
            module, min(length, lift.OUTLINE_TOKENS), options, random_weights=options.random_weights
        )
        outline = trace.outline()
        if length > lift.OUTLINE_TOKENS:
            try:
                trace = _trace(module, length, options, random_weights=options.random_weights)
                trace.outline().check_same(outline)
            except InputError as error:
                advice = f"at a max_model_len of {length}, which you can lower"
                raise InputError(f"{advice}, {error}") from error.__cause__
        core_options = options.to_core()
        core_options.max_model_len = context
        checkpoint = trace.checkpoint(core_options, type(module).__name__, bos[0] if bos else None, eos)
    if isinstance(model, Path) and options.frontend == "auto":
        log.warning("%s is not built in, so it was captured from transformers", type(module).__name__)
    if why:
        log.warning("the context is %d tokens, since %s", context, why)
    return checkpoint
