"""What `LLM` takes from a model object, and that it leaves the object alone."""

import gc
import weakref

import numpy as np
import pytest
import tokenizers
import torch
import transformers

from onekernel import LLM, InputError, SamplingParams
from support.interfaces import SCRIPT, add_tokenizer, greedy, make_reciter
from support.oracle import reference

from .checks import IDS, assert_matches, logits_of
from .spelled import decoder
from .tiny_models import tiny_model


@pytest.mark.parametrize(
    ("own", "dtype"), [("bfloat16", "auto"), ("float16", "auto"), ("bfloat16", "float16")]
)
def test_a_16_bit_object_matches_from_its_device(tmp_path, device, own, dtype):
    tiny_model("phi").to(getattr(torch, own)).save_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(device)
    llm = LLM(model, device=device, dtype=dtype)
    assert llm.dtype == (own if dtype == "auto" else dtype)
    reference(tmp_path, IDS, llm.dtype).check(llm.logits(IDS))


def test_an_object_is_traced_in_eval_mode_and_left_as_it_was():
    def remembering(x):
        model.last = x
        model.history.append(x)
        return model.dropout(x)

    model = decoder(mix=remembering)
    model.dropout, model.history = torch.nn.Dropout(0.5), []
    model.train()
    before = [dict(vars(module)) for module in model.modules()]

    llm = LLM(model, device="cpu", max_model_len=40)

    for module, attributes in zip(model.modules(), before, strict=True):
        assert vars(module).keys() == attributes.keys()
        assert all(vars(module)[name] is value for name, value in attributes.items())
        assert not module._forward_hooks
    assert model.history == []
    np.testing.assert_allclose(llm.logits(IDS), logits_of(model.eval()), atol=1e-4)


class Table:
    rows = None

    def __call__(self, length):
        if self.rows is None:
            self.rows = torch.arange(64.0)[:, None].sin()
        return self.rows[:length]


def test_a_table_that_a_plain_object_fills_on_first_use_stays_empty():
    model = decoder(mix=lambda x: x + model.table(x.shape[1]))
    model.table = Table()
    llm = LLM(model, device="cpu", max_model_len=40)
    assert model.table.rows is None
    np.testing.assert_allclose(llm.logits(IDS), logits_of(model), atol=1e-4)


def test_a_cache_in_a_plain_object_is_refused_by_name():
    model = decoder(mix=lambda x: x + model.table.rows.add_(1))
    model.table = Table()
    model.table.rows = torch.zeros(1)
    with pytest.raises(InputError, match=r"changes table\.rows"):
        LLM(model, device="cpu", max_model_len=40)
    assert model.table.rows == 0


def test_a_compiled_function_inside_the_model_is_traced_through():
    assert_matches(decoder(mix=torch.compile(lambda x: x.sin(), backend="eager")))


def test_hooks_and_weights_that_are_strided_or_computed_count():
    model = decoder()
    model.q.weight.data = model.q.weight.data.T.contiguous().T
    model.up.register_forward_hook(lambda _module, _inputs, output: output + 0.5)
    torch.nn.utils.parametrize.register_parametrization(model.down, "weight", torch.nn.Tanh())
    assert_matches(model)


def test_the_llm_does_not_keep_the_objects_weights():
    model = decoder()
    llm = LLM(model, device="cpu")
    want = llm.logits(IDS)
    weight = weakref.ref(model.head.weight.untyped_storage())
    del model
    gc.collect()
    assert weight() is None
    assert (llm.logits(IDS) == want).all()


def test_an_object_brings_its_tokenizer_and_eos(tmp_path):
    model = transformers.AutoModelForCausalLM.from_pretrained(make_reciter(tmp_path))
    done = LLM(model, device="cpu").generate(">", SamplingParams(max_tokens=50, temperature=0))[0]
    assert (done.text, done.finish_reason) == (SCRIPT, "stop")


def test_a_tokenizer_may_be_given(tmp_path):
    model = decoder()
    with pytest.raises(InputError, match="give LLM a `tokenizer`"):
        LLM(model, device="cpu").generate("hi")
    add_tokenizer(tmp_path)
    for tokenizer in (tmp_path, tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))):
        done = LLM(model, device="cpu", tokenizer=tokenizer, max_model_len=8).generate("hi", greedy(1))[0]
        assert done.prompt_token_ids[-2:] == list(b"hi")
    with pytest.raises(InputError, match="the tokenizer is 5"):
        LLM(model, tokenizer=5)


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (lambda model: model.to("meta"), {}, "on the meta device"),
        (lambda model: model.double(), {}, "is float64"),
        (lambda model: model, {"frontend": "builtin"}, "reads a folder"),
    ],
)
def test_an_object_that_cannot_be_used_is_refused(change, options, words):
    with pytest.raises(InputError, match=words):
        LLM(change(decoder()), device="cpu", **options)
