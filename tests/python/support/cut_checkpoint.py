"""Cuts a Llama-like checkpoint down to its first layers and vocabulary rows.

The cut keeps trained weights, with their outliers, in a folder small enough to carry to a machine without a
network. Point ONEKERNEL_TEST_MODEL at it there.
"""

import argparse
import json
import re
from pathlib import Path

from safetensors.torch import load_file, save_file


def cut_checkpoint(source, target, layers, vocab_size):
    config = json.loads((source / "config.json").read_text())
    layers = min(layers, config["num_hidden_layers"])
    vocab_size = min(vocab_size, config["vocab_size"])
    config |= {"num_hidden_layers": layers, "vocab_size": vocab_size}

    kept = {}
    for name, tensor in load_file(source / "model.safetensors").items():
        if layer := re.search(r"\.layers\.(\d+)\.", name):
            if int(layer[1]) < layers:
                kept[name] = tensor
        else:
            kept[name] = tensor[:vocab_size].clone() if tensor.ndim == 2 else tensor

    target.mkdir(parents=True, exist_ok=True)
    (target / "config.json").write_text(json.dumps(config, indent=2))
    save_file(kept, target / "model.safetensors", {"format": "pt"})


if __name__ == "__main__":
    from onekernel._hub import find_model

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", type=Path, help="the folder to write")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="an id or a folder")
    parser.add_argument("--layers", type=int, default=3)
    parser.add_argument("--vocab-size", type=int, default=4096)
    args = parser.parse_args()
    source = find_model(args.model, check_config=lambda _: None)
    cut_checkpoint(source, args.target, args.layers, args.vocab_size)
