"""The shapes of the benchmarked models: only the numbers that decide their speed.

`python benchmarks/presets.py NAME FOLDER` makes a folder for `onekernel bench --random-weights` and
`onekernel explain`.
"""

import argparse
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

# For the other families, it is the name in lower case.
MODEL_TYPES = {"GPTNeoX": "gpt_neox", "Qwen3Moe": "qwen3_moe", "GptOss": "gpt_oss"}


@dataclass(frozen=True)
class Preset:
    family: str
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    inner: int
    vocabulary: int
    context: int
    tied: bool = False
    # With this, it is an EAGLE-3 head that can propose so many different tokens.
    draft_vocabulary: int | None = None
    # What only its family has, where that differs from the default.
    settings: Mapping[str, object] = field(default_factory=dict)

    def config(self) -> dict[str, object]:
        config = {
            "architectures": [f"{self.family}ForCausalLM"],
            "model_type": MODEL_TYPES.get(self.family, self.family.lower()),
            "dtype": "bfloat16",
            "num_hidden_layers": self.layers,
            "hidden_size": self.hidden,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "head_dim": self.head_size,
            "intermediate_size": self.inner,
            "vocab_size": self.vocabulary,
            "max_position_embeddings": self.context,
            "tie_word_embeddings": self.tied,
            **self.settings,
        }
        if self.draft_vocabulary is None:
            return config
        return config | {
            "architectures": ["LlamaForCausalLMEagle3"],
            "draft_vocab_size": self.draft_vocabulary,
        }

    def write(self, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.config(), indent=2) + "\n")
        return folder


PRESETS = {
    "SmolLM2-135M": Preset("Llama", 30, 576, 9, 3, 64, 1536, 49152, 8192, tied=True),
    "Qwen3-0.6B": Preset("Qwen3", 28, 1024, 16, 8, 128, 3072, 151936, 40960, tied=True),
    "Llama-3.2-1B": Preset("Llama", 16, 2048, 32, 8, 64, 8192, 128256, 131072, tied=True),
    "Qwen2.5-7B": Preset("Qwen2", 28, 3584, 28, 4, 128, 18944, 152064, 131072),
    "Llama-3.1-8B": Preset("Llama", 32, 4096, 32, 8, 128, 14336, 128256, 131072),
    "Qwen3-8B": Preset("Qwen3", 36, 4096, 32, 8, 128, 12288, 151936, 40960),
}
# The hand-written baseline does not know the families from here on. Only the count of LongRoPE's factors
# matters to the speed, so they are made up.
_LONG_ROPE = {"rope_type": "longrope", "short_factor": [1] * 48, "long_factor": [32] * 48}
_QWEN_EXPERTS = {
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "norm_topk_prob": True,
}
_GPT_OSS_EXPERTS = {"num_local_experts": 32, "num_experts_per_tok": 4}
OTHER_PRESETS = {
    "Gemma-2-2B": Preset("Gemma2", 26, 2304, 8, 4, 256, 9216, 256000, 8192, tied=True),
    "Phi-3-mini": Preset(
        "Phi3", 32, 3072, 32, 32, 96, 8192, 32064, 131072, settings={"rope_parameters": _LONG_ROPE}
    ),
    "gpt-oss-20b": Preset("GptOss", 24, 2880, 64, 8, 64, 2880, 201088, 131072, settings=_GPT_OSS_EXPERTS),
    "Qwen3-30B-A3B": Preset("Qwen3Moe", 48, 2048, 32, 4, 128, 6144, 151936, 40960, settings=_QWEN_EXPERTS),
}
# These families are not built in.
CAPTURED_PRESETS = {
    "Pythia-1.4B": Preset("GPTNeoX", 24, 2048, 16, 16, 128, 8192, 50304, 2048),
    "OLMo-2-7B": Preset("Olmo2", 32, 4096, 32, 32, 128, 11008, 100352, 4096),
}
ALL_PRESETS = PRESETS | OTHER_PRESETS | CAPTURED_PRESETS
# These are projected onto several GPUs.
LARGE_PRESETS = {
    "Qwen3-32B": Preset("Qwen3", 64, 5120, 64, 8, 128, 25600, 151936, 40960),
    "Llama-3.1-70B": Preset("Llama", 80, 8192, 64, 8, 128, 28672, 128256, 131072),
}
# These run only as the draft of another model.
HEAD_PRESETS = {
    "Qwen3-8B-EAGLE3": Preset("Llama", 1, 4096, 32, 8, 128, 12288, 151936, 40960, draft_vocabulary=32000),
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes a preset's config.json.")
    presets = ALL_PRESETS | HEAD_PRESETS
    parser.add_argument("preset", choices=presets)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    if (arguments.folder / "config.json").exists():
        parser.error(f"{arguments.folder} already has a config.json: choose another folder")
    presets[arguments.preset].write(arguments.folder)


if __name__ == "__main__":
    main()
