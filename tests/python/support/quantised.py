"""Writes quantised checkpoints as their makers do, each beside a twin with the dequantised weights.

A scheme has the `config` of its checkpoints. Its `code` takes a matrix [outputs, inputs], and returns its
tensors by the ends of their names, and the values that they stand for.
"""

import dataclasses
import re
import shutil
import zlib
from pathlib import Path

import torch

from support.tiny import edit_json, edit_tensors

LINEARS = r".*(_proj|\.w[123]|\.c_attn|\.c_fc)(\.weight)?"
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]
FP4_LEVELS = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def _blocks(matrix, height, width):
    """Zero-padded, as [rows of blocks, height, columns of blocks, width]."""
    rows, columns = matrix.shape
    padded = torch.nn.functional.pad(matrix, (0, -columns % width, 0, -rows % height))
    return padded.unflatten(1, (-1, width)).unflatten(0, (-1, height))


def _spread(per_block, height, width, shape):
    return per_block.repeat_interleave(height, 0).repeat_interleave(width, 1)[: shape[0], : shape[1]]


def _words(nibbles):
    """Eight of each row's to an int32, the first lowest."""
    padded = torch.nn.functional.pad(nibbles.long(), (0, -nibbles.shape[1] % 8))
    return (padded.unflatten(1, (-1, 8)) << torch.arange(0, 32, 4)).sum(2).to(torch.int32)


@dataclasses.dataclass(frozen=True)
class Fp8:
    """`block` is the rows and columns that share a scale, with None for all."""

    block: tuple = (None, None)
    scale_name: str = "weight_scale"
    compressed: bool = False

    @property
    def config(self):
        blocks = None if None in self.block else list(self.block)
        if not self.compressed:
            own = {"weight_block_size": blocks, "fmt": "e4m3"} if blocks else {}
            return {"quant_method": "fp8", "activation_scheme": "dynamic" if blocks else "static"} | own
        strategy = "block" if blocks else "channel" if self.block[0] else "tensor"
        weights = {"type": "float", "num_bits": 8, "strategy": strategy, "block_structure": blocks}
        return compressed_config("float-quantized", weights)

    def code(self, matrix, generator):
        height, width = (own or whole for own, whole in zip(self.block, matrix.shape, strict=True))
        largest = _blocks(matrix, height, width).abs().amax((1, 3))
        # Large blocks would all have much the same scale.
        scales = largest / 448 * (1 + 3 * torch.rand(largest.shape, generator=generator))
        scales = scales.bfloat16() if self.compressed else scales
        each = _spread(scales.float(), height, width, matrix.shape)
        codes = (matrix / each).clamp(-448, 448).to(torch.float8_e4m3fn)
        tensors = {"weight": codes, self.scale_name: scales}
        if self.block == (None, None):
            tensors[self.scale_name] = scales.reshape([1] if self.compressed else [])
            tensors["input_scale"] = torch.tensor(0.02)
        return tensors, codes.float() * each


@dataclasses.dataclass(frozen=True)
class Int4:
    group: int = 32
    symmetric: bool = False
    act_order: bool = False
    scale_dtype = torch.float16

    def round(self, matrix, generator):
        """The codes, [outputs, groups] of scales and of zero points, each column's group, and the values."""
        columns = matrix.shape[1]
        size = columns if self.group == -1 else self.group
        order = torch.randperm(columns, generator=generator) if self.act_order else torch.arange(columns)
        groups = order.argsort() // size
        grouped = _blocks(matrix[:, order], 1, size)[:, 0]
        low, high = grouped.amin(2).clamp(max=0), grouped.amax(2).clamp(min=0)
        scales = (2 * torch.maximum(-low, high) if self.symmetric else high - low) / 15
        scales = scales.to(self.scale_dtype)
        zeros = torch.full(scales.shape, 8) if self.symmetric else (-low / scales).round().clamp(0, 15).long()
        if not self.symmetric:
            zeros[0, 0], zeros[-1, -1] = 0, 15
        each = scales.float()[:, groups]
        codes = ((matrix / each).round() + zeros[:, groups]).clamp(0, 15)
        return codes, scales, zeros, groups.int(), (codes - zeros[:, groups]) * each


class Awq(Int4):
    @property
    def config(self):
        return {"quant_method": "awq", "bits": 4, "group_size": self.group, "version": "gemm"}

    def code(self, matrix, generator):
        codes, scales, zeros, _, values = self.round(matrix, generator)

        def words(by_output):
            return _words(by_output.T.unflatten(1, (-1, 8))[..., AWQ_ORDER].flatten(1))

        return {"qweight": words(codes), "qzeros": words(zeros), "scales": scales.T}, values


@dataclasses.dataclass(frozen=True)
class Gptq(Int4):
    format: str = "gptq"

    @property
    def config(self):
        own = {"group_size": self.group, "sym": self.symmetric, "desc_act": self.act_order}
        return {"quant_method": "gptq", "bits": 4, "checkpoint_format": self.format} | own

    def code(self, matrix, generator):
        codes, scales, zeros, groups, values = self.round(matrix, generator)
        zeros = _words(zeros.T) - (0x11111111 if self.format == "gptq" else 0)
        return {"qweight": _words(codes).T, "qzeros": zeros, "scales": scales.T, "g_idx": groups}, values


class W4A16(Int4):
    scale_dtype = torch.bfloat16

    @property
    def config(self):
        weights = {"type": "int", "num_bits": 4, "symmetric": self.symmetric, "strategy": "channel"}
        if self.group != -1:
            order = "group" if self.act_order else "weight"
            weights |= {"strategy": "group", "group_size": self.group, "actorder": order}
        return compressed_config("pack-quantized", weights)

    def code(self, matrix, generator):
        codes, scales, zeros, groups, values = self.round(matrix, generator)
        tensors = {"weight_packed": _words(codes), "weight_scale": scales}
        tensors["weight_shape"] = torch.tensor(matrix.shape)
        if not self.symmetric:
            tensors["weight_zero_point"] = _words(zeros.T).T
        if self.act_order:
            tensors["weight_g_idx"] = groups
        return tensors, values


class Mxfp4:
    @property
    def config(self):
        plain = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
        return {"quant_method": "mxfp4", "modules_to_not_convert": plain}

    def code(self, matrix, _generator):
        blocks = matrix.unflatten(1, (-1, 32))
        exponents = (blocks.abs().amax(2, keepdim=True) / 6).log2().ceil()
        codes = ((blocks / 2**exponents).unsqueeze(3) - FP4_LEVELS).abs().argmin(3)
        tensors = {
            "weight_blocks": (codes[..., ::2] | codes[..., 1::2] << 4).to(torch.uint8),
            "weight_scales": (exponents[..., 0] + 127).to(torch.uint8),
        }
        return tensors, (FP4_LEVELS[codes] * 2**exponents).flatten(1)


def compressed_config(form, weights):
    return {
        "quant_method": "compressed-tensors",
        "format": form,
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        "ignore": ["lm_head"],
        "sparsity_config": {},
    }


def _code_stack(scheme, name, stack, generator):
    """compressed-tensors joins its experts after it has quantised them, and the others before."""
    is_module = scheme.config["quant_method"] == "compressed-tensors"
    parts = 2 if is_module and "gate_up" in name else 1
    coded = [scheme.code(part, generator) for matrix in stack for part in matrix.chunk(parts)]
    tensors = {}
    for ending in coded[0][0]:
        joined = torch.stack([own[ending] for own, _ in coded]).unflatten(0, (len(stack), parts))
        full = f"{name}.{ending}" if is_module else name + ending.removeprefix("weight")
        tensors[full] = joined.flatten(1, min(2, joined.ndim - 1))
    return tensors, torch.stack([values for _, values in coded]).view(stack.shape)


def quantise(plain, folder, scheme, only=LINEARS):
    """Writes `folder`/quantised and `folder`/twin, and returns both. `only` matches the tensors to code."""
    quantised, twin = (shutil.copytree(plain, Path(folder, name)) for name in ("quantised", "twin"))
    with edit_json(quantised) as config:
        config["quantization_config"] = scheme.config
    with edit_tensors(quantised) as tensors, edit_tensors(twin) as exact:
        for name in [name for name in tensors if re.fullmatch(only, name)]:
            weights = tensors.pop(name).float()
            is_transposed = config["model_type"] == ("gpt2" if weights.ndim == 2 else "gpt_oss")
            weights = weights.mT.contiguous() if is_transposed else weights
            # Matrices with the same input get the same act-order, as they do from a quantiser.
            source = re.sub(r"\.[qkv]_proj|\.(gate|up)_proj", "", name)
            generator = torch.Generator().manual_seed(zlib.crc32(source.encode()))
            if weights.ndim == 3:
                coded, values = _code_stack(scheme, name, weights, generator)
            else:
                own, values = scheme.code(weights, generator)
                coded = {name.removesuffix("weight") + ending: tensor for ending, tensor in own.items()}
            tensors |= coded
            exact[name] = values.mT if is_transposed else values
    return quantised, twin
