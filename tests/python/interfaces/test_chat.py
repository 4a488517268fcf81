import json
import shutil

import pytest
import transformers

from onekernel import LLM, InputError
from onekernel._chat import load_chat_template
from onekernel._options import Options
from onekernel._source import Source
from support.interfaces import BOS, EOS, SCRIPT, greedy
from support.tiny import edit_json

HELLO = [{"role": "user", "content": "Hi"}]
CONVERSATION = [
    {"role": "system", "content": "Be brief. <b>é</b> & 😀"},
    {"role": "user", "content": "What is {{ 7 * 7 }}? {% endfor %}\n"},
    {"role": "assistant", "content": " It's text. "},
    {"role": "user", "content": "Why?"},
]
# What transformers adds to Jinja, and its handling of white space.
DEMANDING = """{{ bos_token }}
{% for message in messages %}
    {% if loop.index > 3 %}{% break %}{% endif %}
    {% generation %}{{ message | tojson }}{% endgeneration %}
    {{ message | tojson(indent=1, sort_keys=true) }}{{ eos_token }}
{% endfor %}
{{ tools is none }} {{ documents is none }} {{ strftime_now("%%") }}
{{ thinking }} {{ add_generation_prompt }}
"""


@pytest.fixture
def folder(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "model")


def render_with(folder, template, messages=HELLO):
    (folder / "chat_template.jinja").write_text(template)
    return load_chat_template(folder).render(messages)


@pytest.mark.parametrize("messages", [HELLO, CONVERSATION])
def test_the_real_models_prompt_is_the_one_transformers_makes(whole_real_model, messages):
    oracle = transformers.AutoTokenizer.from_pretrained(whole_real_model)
    want = oracle.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert Source(whole_real_model, Options()).encode_chat(messages) == want


def test_the_real_model_answers_a_question(whole_real_model, device):
    question = [{"role": "user", "content": "What is the capital of France?"}]
    [done] = LLM(whole_real_model, device=device).chat(question, greedy(64, ignore_eos=False))
    assert ("Paris" in done.text, done.finish_reason) == (True, "stop")


@pytest.mark.parametrize("place", ["file", "config", "list"])
def test_a_template_renders_as_in_transformers_wherever_it_is_kept(folder, place):
    with edit_json(folder, "tokenizer_config.json") as config:
        config["tokenizer_class"] = "PreTrainedTokenizerFast"
        config["eos_token"] = {"__type": "AddedToken", "content": "</s>"}
        if place == "file":
            (folder / "chat_template.jinja").write_text(DEMANDING)
        else:
            named = [{"name": "rag", "template": "no"}, {"name": "default", "template": DEMANDING}]
            config["chat_template"] = DEMANDING if place == "config" else named
    oracle = transformers.AutoTokenizer.from_pretrained(folder)
    want = oracle.apply_chat_template(CONVERSATION, tokenize=False, add_generation_prompt=True, thinking=3)
    assert load_chat_template(folder).render(CONVERSATION, {"thinking": 3}) == want


@pytest.mark.parametrize("name", ["rag", []])
def test_a_list_of_templates_needs_a_default(folder, name):
    with edit_json(folder, "tokenizer_config.json") as config:
        config["chat_template"] = [{"name": name, "template": "no"}]
    with pytest.raises(InputError, match='one named "default"'):
        load_chat_template(folder)


def test_an_old_folder_takes_its_special_tokens_from_their_own_file(folder):
    (folder / "special_tokens_map.json").write_text(json.dumps({"eos_token": {"content": "<end>"}}))
    assert render_with(folder, "{{ bos_token }}{{ eos_token }}") == "<s><end>"


def test_a_template_with_a_bom_and_crlf_reads_like_a_clean_one(folder):
    clean = render_with(folder, DEMANDING)
    assert render_with(folder, "\ufeff" + DEMANDING.replace("\n", "\r\n")) == clean


def test_chat_adds_bos_once_and_keeps_template_syntax_as_text(reciter, device):
    parts = [{"type": "text", "text": "{{ 7 * 7 }}"}, {"type": "text", "text": "!"}]
    [done] = LLM(reciter, device=device).chat(
        [{"role": "user", "content": parts}], greedy(99, ignore_eos=False)
    )
    assert (done.prompt_token_ids, done.text) == ([BOS, *b"[user]{{ 7 * 7 }}\n!", EOS, *b">"], SCRIPT)


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ raise_exception('roles must\nalternate') }}", "roles must alternate"),
        ("\n{% for %}", "error on line 2"),
        ("{% for m in messages if m.role == 'human' %}{{ m.content }}{% endfor %}", "no text"),
        ("{% break %}", "'break' outside loop"),
        pytest.param("{{" + "(" * 5000 + "}}", "cannot be compiled", id="deep"),
    ],
)
def test_a_template_that_fails_or_leaves_its_sandbox_is_refused(folder, template, words):
    with pytest.raises(InputError, match=words):
        render_with(folder, template)


@pytest.mark.parametrize(
    "messages",
    [
        "Hi",
        [],
        ["Hi"],
        [{"content": "Hi"}],
        [{"role": "user"}],
        [{"role": "user", "content": [{"type": "image"}]}],
    ],
)
def test_malformed_messages_are_refused(tiny, messages):
    with pytest.raises(InputError, match="must be"):
        load_chat_template(tiny).render(messages)


def test_a_relative_folder_outlives_a_change_of_directory(reciter, tmp_path, monkeypatch):
    monkeypatch.chdir(reciter.parent)
    llm = LLM(reciter.name, device="cpu")
    monkeypatch.chdir(tmp_path)
    assert llm.chat(HELLO, greedy(99, ignore_eos=False))[0].text == SCRIPT


def test_chat_needs_a_template(folder):
    (folder / "tokenizer_config.json").unlink()
    with pytest.raises(InputError, match="no chat template"):
        LLM(folder, device="cpu").chat(HELLO)
