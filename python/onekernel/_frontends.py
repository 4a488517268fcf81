"""Chooses between the built-in decoder definition and capture, and has that one check a model."""

import dataclasses
import importlib.util
import os
import reprlib
import sys
from pathlib import Path

from onekernel import _core
from onekernel._core import lift
from onekernel._errors import InputError, one_line
from onekernel._files import read_json
from onekernel._hub import find_model
from onekernel._options import Options


def is_captured(folder: Path, options: Options) -> bool:
    """The built-in front end says what is wrong with a folder that names no family."""
    try:
        family = read_json(folder / "config.json").get("model_type")
    except (InputError, OSError):
        return False
    if not isinstance(family, str) or options.frontend == "builtin":
        return False
    if options.frontend == "auto" and family in lift.built_in_families():
        return False
    for package in ("torch", "transformers"):
        if importlib.util.find_spec(package) is None:
            why = "the torch front end"
            if options.frontend == "auto":
                families = ", ".join(lift.built_in_families())
                why = f'model_type "{one_line(family[:100])}" is not built in ({families}), and capturing it'
            raise InputError(f"{why} needs {package}: `pip install torch transformers`")
    return True


def find_folder(model: str | os.PathLike[str], options: Options) -> Path:
    def check_config(folder: Path) -> None:
        if is_captured(folder, options):
            from onekernel import frontend

            frontend.check_capturable(folder, options)
        else:
            _core.Checkpoint(folder, dataclasses.replace(options, random_weights=True).to_core())

    return find_model(model, None if options.random_weights else check_config)


def check_folder(folder: Path, options: Options) -> _core.Checkpoint:
    if not is_captured(folder, options):
        return _core.Checkpoint(folder, options.to_core())
    from onekernel import frontend

    return frontend.capture(folder, options)


def check_object(model: object, options: Options, tokenizer: object) -> _core.Checkpoint:
    # Whoever has a module has imported torch.
    if not isinstance(model, getattr(sys.modules.get("torch.nn"), "Module", ())):
        raise InputError(
            f"the model is {reprlib.repr(model)}, but must be a Hugging Face id, a folder or a torch module"
        )
    if options.frontend == "builtin":
        raise InputError("the builtin front end reads a folder: for a model object, use auto or torch")
    from onekernel import frontend

    return frontend.capture(model, options, tokenizer)
