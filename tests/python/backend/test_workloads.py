"""Whole models, each as one kernel, held to the accuracy rule against eager PyTorch in float32."""

import copy
import math
import re

import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

import onekernel
import workloads
from backend.common import compiled, error_of
from support.oracle import FLOAT32_ERROR

pytestmark = pytest.mark.usefixtures("no_grad")

ENCODER = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 48}


def tiny(kind, family, **settings):
    """Weights large enough for every part to matter, which transformers' own are not."""
    model = getattr(transformers, kind).from_config(transformers.AutoConfig.for_model(family, **settings))
    for name, tensor in model.state_dict().items():
        if tensor.dim() > 1:
            tensor.normal_(0, tensor[0].numel() ** -0.5)
        elif name.endswith(("bias", "running_mean")):
            tensor.normal_(0, 0.3)
        elif tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    return model


def trained(kind, name):
    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)


def trained_resnet18():
    """timm's weights, in transformers' network."""
    renamings = [
        (r"^conv1", "resnet.embedder.embedder.convolution"),
        (r"^bn1", "resnet.embedder.embedder.normalization"),
        (r"^fc", "classifier.1"),
        (r"^layer(\d)", lambda match: f"resnet.encoder.stages.{int(match[1]) - 1}.layers"),
        (r"conv(\d)", lambda match: f"layer.{int(match[1]) - 1}.convolution"),
        (r"bn(\d)", lambda match: f"layer.{int(match[1]) - 1}.normalization"),
        (r"downsample.0", "shortcut.convolution"),
        (r"downsample.1", "shortcut.normalization"),
    ]
    state = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    for pattern, replacement in renamings:
        state = {re.sub(pattern, replacement, name): tensor for name, tensor in state.items()}
    model = workloads.WORKLOADS["ResNet-18"][0]()
    model.load_state_dict(state)
    return model


def padded_texts(model):
    return workloads.text_encoder(model, lengths=(16, 9, 1))


def tiny_llama():
    return tiny("AutoModelForCausalLM", "llama", **ENCODER, num_key_value_heads=1, vocab_size=50)


def tiny_whisper():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 48}
    both = {f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in sizes.items()}
    ids = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 0)
    settings = {"d_model": 32, "max_source_positions": 20, "vocab_size": 50}
    return tiny("AutoModelForSpeechSeq2Seq", "whisper", **both, **ids, **settings)


def tiny_t5():
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 2, "vocab_size": 50}
    return tiny("AutoModelForSeq2SeqLM", "t5", **sizes)


def tiny_resnet():
    sizes = {
        "embedding_size": 8,
        "hidden_sizes": [8, 16],
        "depths": [1, 1],
        "image_size": 24,
        "num_labels": 40,
    }
    return tiny("AutoModelForImageClassification", "resnet", layer_type="basic", **sizes)


TINY = {
    "bert": (lambda: tiny("AutoModel", "bert", **ENCODER, vocab_size=50), padded_texts),
    "vit": (
        lambda: tiny("AutoModelForImageClassification", "vit", **ENCODER, image_size=32, num_labels=40),
        workloads.image_classifier,
    ),
    "whisper": (tiny_whisper, workloads.speech_step),
    "t5": (tiny_t5, workloads.translation_step),
    "resnet": (tiny_resnet, workloads.image_classifier),
    "recommender": (lambda: workloads.Recommender(3, 20, 8), workloads.recommendation),
    "llama": (tiny_llama, workloads.decoder_step),
}
TRAINED = {
    "MiniLM-L6": (lambda: trained("AutoModel", "sentence-transformers/all-MiniLM-L6-v2"), padded_texts),
    "ViT-base": (
        lambda: trained("AutoModelForImageClassification", "google/vit-base-patch16-224"),
        workloads.image_classifier,
    ),
    "Whisper-tiny": (
        lambda: trained("AutoModelForSpeechSeq2Seq", "openai/whisper-tiny"),
        workloads.speech_step,
    ),
    "T5-small": (lambda: trained("AutoModelForSeq2SeqLM", "google-t5/t5-small"), workloads.translation_step),
    "ResNet-18": (trained_resnet18, workloads.image_classifier),
    "SmolLM2-135M": (
        lambda: trained("AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct"),
        workloads.decoder_step,
    ),
}
DECODERS = (workloads.decoder_step, workloads.speech_step, workloads.translation_step)
# A decoder's error in one step is mostly one shift of all its logits, so a few steps say little about it.
STEPS = 32


def converted(model, device, dtype):
    """Like loading in that dtype, this leaves what no checkpoint holds, such as RoPE's frequencies."""
    model = copy.deepcopy(model).to(device)
    for tensor in model.state_dict(keep_vars=True).values():
        tensor.data = tensor.data.to(dtype) if tensor.is_floating_point() else tensor.data
    return model


def results(workload, function, tokens):
    """A decoder is forced through `tokens`, and each step sees what the ones before it cached."""
    calls = [[token.to(workload.inputs[0], copy=True)] for token in tokens] or [workload.inputs]
    return torch.stack([function(*inputs).cpu() for inputs in calls])


def cases():
    for name in TINY | TRAINED:
        for dtype in ("float32", "bfloat16"):
            quick = name in TINY and dtype == ("bfloat16" if name == "llama" else "float32")
            yield pytest.param(name, dtype, marks=[] if quick else [pytest.mark.slow])


@pytest.mark.parametrize(("name", "dtype"), list(cases()))
def test_a_model_is_one_kernel_and_accurate(device, record, name, dtype):
    make_model, make_call = (TINY | TRAINED)[name]
    model = make_model().eval()
    tokens = torch.randint(model.config.vocab_size, (STEPS, 1, 1)) if make_call in DECODERS else []
    reference = make_call(model)
    want = results(reference, reference.function, tokens)

    model = converted(model, device, getattr(torch, dtype))
    ours, allowed = make_call(model), FLOAT32_ERROR
    got = results(ours, compiled(ours.function, fullgraph=True), tokens)
    if dtype != "float32":
        ours.rewind()
        allowed = 2 * error_of(results(ours, ours.function, tokens), want)

    print(f"{name} in {dtype}: an error of {error_of(got, want):.2g}, of {allowed:.2g} allowed")
    assert error_of(got, want) <= allowed < 0.5
    assert (len(record.graphs), len(record.launches)) == (1, len(got))


def test_a_static_cache_is_updated_in_place_and_never_copied(device):
    model = tiny_llama().to(device).eval()
    cache = transformers.StaticCache(model.config, max_cache_len=1009)
    ids = torch.tensor([[3, 4, 5]], device=device)
    model(input_ids=ids, past_key_values=cache)
    size = cache.layers[0].keys.numel()

    report = onekernel.explain(model, input_ids=ids[:, :1], past_key_values=cache)

    assert (report.kernels, report.fallbacks) == (1, [])
    assert cache.get_seq_length() == 3
    stages = report.plans[0].print_stages()
    large = [
        index
        for index, count in re.findall(r"^tensor (\d+) .* : (\d+) of", stages, re.M)
        if int(count) >= size
    ]
    loops = r"^body (\d+) (\w+) over (\d+) batches, (\d+) rows, (\d+) columns and a depth of (\d+)"
    writes = {
        body: math.prod(map(int, extents if kind == "scatter" else extents[:3]))
        for body, kind, *extents in re.findall(loops, stages, re.M)
    }
    written = [
        writes[body] for index, body in re.findall(r"tensor (\d+) = body (\d+)", stages) if index in large
    ]
    # Only the keys and the values are so large, and one position of each is written.
    assert len(large) == 2
    assert written == [size // 1009] * 2
