"""Mixtures of experts: transformers' own, and ones that are spelled out."""

import copy

import pytest
import torch
from torch import nn

from onekernel import LLM, InputError
from onekernel.frontend._translate import _Reader
from support.oracle import FINEST_MODES, assert_accurate, on

from .checks import assert_matches, clear_ids
from .spelled import WIDTH, decoder
from .tiny_models import tiny_model

EXPERTS, CHOSEN, INNER = 6, 3, 40


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(("device", "dtype"), [on("cpu", "bfloat16"), on("cuda", "bfloat16")])
def test_a_folder_of_a_family_without_code_matches(tmp_path, device, dtype):
    model = tiny_model("granitemoe", residual_multiplier=0.6, attention_multiplier=0.3).to(torch.bfloat16)
    model.save_pretrained(tmp_path)
    assert_accurate(tmp_path, device, dtype, clear_ids(model.float()))


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gpt_oss", {}),
        ("qwen2_moe", {}),
        slow("granitemoe", {"num_experts_per_tok": 1}),
        slow("granitemoe", {"num_experts_per_tok": 4}),
        slow("mixtral", {}),
        slow("olmoe", {}),
        slow("qwen3_moe", {"norm_topk_prob": True, "num_experts_per_tok": 3}),
        slow("deepseek_v2", {"routed_scaling_factor": 2.5}),
    ],
)
@pytest.mark.parametrize(("device", "dtype"), FINEST_MODES)
def test_an_object_matches_and_keeps_its_config(family, settings, device, dtype):
    model = tiny_model(family, **settings)
    config, before = model.config, copy.deepcopy(vars(model.config))
    assert_matches(model, device, dtype, clear_ids(model))
    assert vars(config) == before
    assert all(module.config is config for module in model.modules() if hasattr(module, "config"))


def by_softmax(logits):
    weights, indices = logits.softmax(-1).topk(CHOSEN)
    return weights / weights.sum(-1, keepdim=True), indices


class Mixture(nn.Module):
    """`route` takes the logits, and gives the weights and the indices."""

    def __init__(self, route):
        super().__init__()
        self.route = route
        self.router = nn.Linear(WIDTH, EXPERTS)
        self.up = nn.Parameter(torch.empty(EXPERTS, WIDTH, INNER))
        self.down = nn.Parameter(torch.empty(EXPERTS, WIDTH, INNER))

    def forward(self, x):
        weights, indices = self.route(4 * self.router(x[0]))
        inner = torch.einsum("tw,tkwi->tki", x[0], self.up[indices]).relu()
        rows = torch.einsum("tki,tkwi->tkw", inner, self.down[indices])
        return x + torch.einsum("tkw,tk->tw", rows, weights)


def by_sigmoid(logits):
    indices = logits.topk(CHOSEN, sorted=False).indices
    return 2.5 * logits.gather(-1, indices).sigmoid(), indices


@pytest.mark.parametrize("route", [by_softmax, by_sigmoid])
@pytest.mark.parametrize(("device", "dtype"), FINEST_MODES)
def test_experts_that_are_looked_up_by_a_top_k_match(route, device, dtype):
    model = decoder(mix=Mixture(route))
    assert_matches(model, device, dtype, clear_ids(model))


def test_experts_are_read_as_they_load_and_only_in_their_own_dtype(monkeypatch):
    model = decoder(mix=Mixture(by_softmax)).to(torch.bfloat16)
    sizes = []
    read = _Reader.__call__

    def counting(self, argument, dims, strides, offset, element, out):
        if self.tensors[argument].data_ptr() in (model.mix.up.data_ptr(), model.mix.down.data_ptr()):
            sizes.append(len(out))
        read(self, argument, dims, strides, offset, element, out)

    monkeypatch.setattr(_Reader, "__call__", counting)
    LLM(model, device="cpu", max_model_len=3, threads=1)
    assert sum(sizes) == model.mix.up.nbytes + model.mix.down.nbytes


def corrected(logits):
    indices = (logits + torch.arange(EXPERTS)).topk(CHOSEN).indices
    return logits.gather(-1, indices), indices


def in_groups(logits):
    weights, indices = logits.unflatten(-1, (CHOSEN, -1)).topk(1)
    return weights[..., 0], indices[..., 0]


def with_indices(change):
    def route(logits):
        weights, indices = by_softmax(logits)
        return weights, change(indices)

    return route


ROUTERS = {
    "a correction bias": (corrected, "chooses its experts by one score and weighs them by another"),
    "groups": (in_groups, "takes a top k within groups"),
    "the smallest": (lambda logits: logits.topk(CHOSEN, largest=False), "computes integers"),
    "a capacity": (
        lambda logits: by_softmax(logits * (logits >= logits.T.topk(2).values[:, -1])),
        "top k of the tokens",
    ),
    "fewer experts": (with_indices(lambda indices: indices.clamp(0, EXPERTS - 2)), "top k's indices"),
    "neighbours": (with_indices(lambda indices: indices - 1), "top k's indices"),
    "another order": (with_indices(lambda indices: indices.flip(-1)), "top k's indices|experts alike"),
    "the first token's": (with_indices(lambda indices: indices[:1].expand_as(indices)), "experts alike"),
}


@pytest.mark.parametrize(("route", "words"), ROUTERS.values(), ids=ROUTERS)
def test_a_router_that_no_route_computes_is_refused(route, words):
    with pytest.raises(InputError, match=f"^Decoder cannot be captured: mix .*({words})"):
        LLM(decoder(mix=Mixture(route)), device="cpu")


@pytest.mark.parametrize(
    ("family", "settings", "words"),
    [
        ("deepseek_v3", {"n_group": 2}, "gate takes a top k within groups"),
        slow("deepseek_v3", {}, "gate chooses its experts by one score and weighs them by another"),
        slow("phimoe", {}, "router computes integers from the tokens"),
        slow("llama4_text", {}, "router marks its top k"),
    ],
)
def test_a_family_with_such_a_router_is_refused(family, settings, words):
    with pytest.raises(InputError, match=words):
        LLM(tiny_model(family, **settings), device="cpu")
