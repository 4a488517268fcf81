"""Detokenising and stop strings, against decoding everything at once."""

import json
import shutil

import pytest
import tokenizers
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from onekernel import InputError
from onekernel._text import Detokenizer, StopStrings
from onekernel._tokenizer import Tokenizer, load_tokenizer

seeded = settings(derandomize=True, database=None, deadline=None)


@pytest.fixture(scope="module")
def sentencepiece():
    """As Llama 2's: a space is part of the next word, and other characters fall back to bytes."""
    words = ["<s>", "▁", "a", "b", "▁a", "▁b", *(f"<0x{byte:02X}>" for byte in range(256))]
    model = tokenizers.models.BPE(
        {w: i for i, w in enumerate(words)}, [("▁", "a"), ("▁", "b")], byte_fallback=True
    )
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.add_special_tokens(["<s>"])
    normalizers, decoders = tokenizers.normalizers, tokenizers.decoders
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
    )
    return Tokenizer(tokenizer.to_str())


def detokenize(tokenizer, prompt, ids):
    detokenizer = Detokenizer(tokenizer, prompt)
    return "".join(map(detokenizer.add, ids)) + detokenizer.held()


@seeded
@given(prompt=st.text("ab é😀", min_size=1), rest=st.text("ab é😀中\n"))
def test_a_completion_joins_onto_its_prompt_with_its_spaces(sentencepiece, prompt, rest):
    start = sentencepiece.encode(prompt)
    whole = sentencepiece.encode(prompt + rest)
    if whole[: len(start)] != start:  # the prompt's last space became part of a word
        start, rest = start[:-1], " " + rest
    assert detokenize(sentencepiece, start, whole[len(start) :]) == rest.removeprefix("" if start else " ")


@seeded
@given(ids=st.lists(st.integers(0, 300)))
def test_any_bytes_stream_as_they_decode_at_once(tiny, ids):
    tokenizer = load_tokenizer(tiny)
    assert detokenize(tokenizer, list(b"hi"), ids) == tokenizer.decode(ids)


@seeded
@given(pieces=st.lists(st.text("abc", max_size=3)), stop=st.text("abc", min_size=1, max_size=4))
def test_text_passes_up_to_a_stop_string_however_it_is_cut(pieces, stop):
    stops = StopStrings([stop])
    passed = "".join(stops.add(piece) for piece in pieces if not stops.found)
    before, found, _ = "".join(pieces).partition(stop)
    assert (passed + stops.held, stops.found) == (before, bool(found))


def test_truncation_and_padding_saved_in_the_file_leave_a_prompt_alone(tiny):
    saved = tokenizers.Tokenizer.from_file(str(tiny / "tokenizer.json"))
    saved.enable_truncation(3)
    saved.enable_padding(length=20)
    assert Tokenizer(saved.to_str()).encode("hello") == [1, *b"hello"]


def test_tokens_listed_only_in_the_tokenizers_config_are_added_as_in_transformers(tiny, tmp_path):
    shutil.copy(tiny / "tokenizer.json", tmp_path)
    added = {"257": {"content": "<end>", "special": True}, "256": {"content": "<think>", "special": False}}
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "added_tokens_decoder": added}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    oracle, tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path), load_tokenizer(tmp_path)
    ids = tokenizer.encode("<think>a<end>")
    assert ids == oracle.encode("<think>a<end>") == [1, 256, ord("a"), 257]
    assert detokenize(tokenizer, [], ids) == oracle.decode(ids, skip_special_tokens=True)


def test_a_tokenizer_file_with_a_bom_reads_like_a_clean_one(tiny, tmp_path):
    (tmp_path / "tokenizer.json").write_text(
        (tiny / "tokenizer.json").read_text(), "utf-8-sig", newline="\r\n"
    )
    assert load_tokenizer(tmp_path).encode("hello") == [1, *b"hello"]


@pytest.mark.parametrize(
    "contents", [b"", b'{"model":', b"\xff\xfe", b"version https://git-lfs.github.com/spec/v1"]
)
def test_a_damaged_tokenizer_file_is_refused_by_name(tmp_path, contents):
    (tmp_path / "tokenizer.json").write_bytes(contents)
    with pytest.raises(InputError, match=r"^tokenizer\.json.*$"):
        load_tokenizer(tmp_path)


def test_a_tokenizer_file_that_makes_its_library_panic_is_refused_by_name(tiny):
    definition = json.loads((tiny / "tokenizer.json").read_text())
    definition["post_processor"]["special_tokens"] = {}
    with pytest.raises(InputError, match=r"^tokenizer\.json.*$"):
        Tokenizer(json.dumps(definition)).encode("hello")


@pytest.mark.parametrize("model", ["whole_real_model", "real_gpt2"])
def test_a_real_tokenizer_encodes_as_in_transformers(model, request):
    folder = request.getfixturevalue(model)
    text = "  It's 2,025 km—naïve 😀 中文\r\n\tdef f(x):<|endoftext|> "
    assert load_tokenizer(folder).encode(text) == transformers.AutoTokenizer.from_pretrained(folder).encode(
        text
    )
