"""What the tests of the engine's interfaces share. Their models have one shape, and so one kernel."""

import dataclasses
import itertools
import json
import subprocess
import sys

import tokenizers
import torch

from onekernel import SamplingParams
from support.tiny import edit_json, edit_tensors, make_checkpoint

BOS, EOS = 1, 2
CONTEXT = 256
# Attention makes this many positions take hours, so a run that ends was stopped.
ENDLESS = 1 << 20
# Only so that a hang fails its test.
HANG_SECONDS = 300

TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}[{{ message.role }}]{{ message.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}>{% endif %}"
)
# No byte occurs twice.
SCRIPT = "a😀中é STOP!"


def greedy(max_tokens, **others):
    return SamplingParams(**{"max_tokens": max_tokens, "temperature": 0, "ignore_eos": True} | others)


def add_tokenizer(folder, size=256, template=TEMPLATE):
    """A token's id is its byte, except that 1 and 2 are BOS and EOS."""
    visible = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    stand_ins = itertools.count(256)
    vocabulary = [chr(byte if byte in visible else next(stand_ins)) for byte in range(size)]
    vocabulary[BOS], vocabulary[EOS] = "<s>", "</s>"
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({token: i for i, token in enumerate(vocabulary)}, [])
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", BOS)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def make_scripted(folder, ids, **settings):
    """A model that follows each of `ids` with the next, whatever came before."""
    make_checkpoint(folder, **settings)
    with edit_tensors(folder) as tensors:
        for name, tensor in tensors.items():
            if "o_proj" in name or "down_proj" in name or name == "lm_head.weight":
                tensor.zero_()
        tensors["model.norm.weight"].fill_(1)
        directions = torch.eye(64)
        for index, (token, successor) in enumerate(itertools.pairwise(ids)):
            tensors["model.embed_tokens.weight"][token] = directions[index]
            tensors["lm_head.weight"][successor, index] = 1
    return add_tokenizer(folder)


def make_reciter(folder):
    """After ">" it says SCRIPT and ends."""
    return make_scripted(folder, [*f">{SCRIPT}".encode(), EOS])


def make_endless(folder):
    """It says "abc" over and over."""
    return make_scripted(folder, b"abca", max_position_embeddings=ENDLESS)


def set_token_ids(folder, **ids):
    for name in ["config.json", "generation_config.json"]:
        with edit_json(folder, name) as config:
            config.update(ids)


def start_python(*arguments, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, *map(str, arguments)], **pipes | options)


@dataclasses.dataclass
class Outcome:
    status: int
    out: str
    err: str

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def assert_refused(self, words):
        assert (self.status, self.out, self.err.count("\n")) == (2, "", 1), self.err
        assert words in self.err


def finish(process):
    try:
        out, err = process.communicate(timeout=HANG_SECONDS)
    finally:
        process.kill()
    return Outcome(process.returncode, (out or b"").decode(), err.decode())
