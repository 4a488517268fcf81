"""Schemas and tool calls. A random model that is held to a grammar tries every way out of it."""

import itertools
import json

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from onekernel._tokenizer import load_tokenizer
from onekernel.server._body import Fields
from onekernel.server._calls import FORMATS, CallParser, format_of
from onekernel.server._grammar import Vocabulary
from onekernel.server._tools import read_tools
from server.harness import CHAT, HELLO, serving
from support.interfaces import EOS, add_tokenizer, make_scripted
from support.tiny import make_checkpoint

PLACE = {
    "type": "object",
    "properties": {"city": {"$ref": "#/$defs/city"}, "days": {"type": "integer", "minimum": 1, "maximum": 5}},
    "required": ["city", "days"],
    "additionalProperties": False,
    "$defs": {"city": {"enum": ["Oslo", "中山"]}},
}
PLACES = [{"city": city, "days": days} for city in ["Oslo", "中山"] for days in range(1, 6)]
AS_PLACE = {"type": "json_schema", "json_schema": {"name": "place", "schema": PLACE, "strict": True}}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": PLACE, "strict": True}},
    {"type": "function", "function": {"name": "time", "strict": True}},
]
# Keeps a random model from spending its tokens on white space.
TERSE = {"logit_bias": dict.fromkeys([9, 10, 13, 32], -30)}

HERMES_CALL = '<tool_call>\n{"name": "%s", "arguments": %s}\n</tool_call>'
LLAMA_CALL = '{"name": "%s", "parameters": %s}'


def template(call, role_of_results):
    written = call % ("{{ c.function.name }}", "{{ c.function.arguments | tojson }}")
    return (
        "{% for tool in tools or [] %}{{ tool.function.name }},{% endfor %}{% for m in messages %}"
        f"[{{{{ '{role_of_results}' if m.role == 'tool' else m.role }}}}]{{{{ m.content }}}}"
        f"{{% for c in m.tool_calls %}}{written}{{% endfor %}}{{% endfor %}}>"
    )


TEMPLATES = {"hermes": template(HERMES_CALL, "tool"), "llama3_json": template(LLAMA_CALL, "ipython")}


@pytest.fixture(scope="module", params=["hermes", "hermes added", "hermes special", "llama3_json special"])
def caller(request, tmp_path_factory):
    """A folder with each format, and with each way that a tokenizer can hold the markers."""
    name, _, markers = request.param.partition(" ")
    folder = add_tokenizer(
        make_checkpoint(tmp_path_factory.mktemp("caller"), vocab_size=264), 256, TEMPLATES[name]
    )
    if markers:
        tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        add = tokenizer.add_tokens if markers == "added" else tokenizer.add_special_tokens
        add(["<tool_call>", "</tool_call>", "<think>", "<|python_tag|>"])
        tokenizer.save(str(folder / "tokenizer.json"))
    with serving(folder) as client:
        client.folder, client.name = folder, name
        client.call = HERMES_CALL if name == "hermes" else LLAMA_CALL
        yield client


def parse(name, pieces):
    parser = CallParser(FORMATS[name], ["f", "g"])
    results = [*map(parser.add, pieces), parser.add("", last=True)]
    calls = []
    for piece in (piece for _, found in results for piece in found):
        if piece.name:
            calls.append([piece.name, ""])
        calls[piece.index][1] += piece.arguments
    return "".join(content for content, _ in results), calls


TRICKY = '{"a": "}\\"</tool_call>", "b": [{}]}'
BOTH = [["f", TRICKY], ["g", "{}"]]


@pytest.mark.parametrize(
    ("name", "text", "content", "calls"),
    [
        ("hermes", "a <tool <b \n", None, []),
        ("hermes", f"So:\n{HERMES_CALL % ('f', TRICKY)}\n{HERMES_CALL % ('g', '{}')}\n", "So:", BOTH),
        (
            "hermes",
            '<tool_call>{"arguments": {"a":1}, "name": "g"}</tool_call> Done',
            " Done",
            [["g", '{"a": 1}']],
        ),
        ("hermes", '<tool_call>{"name": "f", "arguments": {}</tool_call>!', "!", [["f", "{}"]]),
        ("hermes", '<tool_call>\n{"name": "f", "arguments": {"a": ', "", [["f", '{"a": ']]),
        ("hermes", HERMES_CALL % ("unknown", "{}"), None, []),
        ("hermes", "<tool_call> no JSON </tool_call><tool_call>{broken} <tool_call>{", None, []),
        ("llama3_json", f" {LLAMA_CALL % ('f', TRICKY)}; {LLAMA_CALL % ('g', '{}')}", "", BOTH),
        ("llama3_json", '{"type": "function", "name": "f", "parameters": {"a": 1}}', "", [["f", '{"a": 1}']]),
        ("llama3_json", '{"name": "Ada", "age": 36}', None, []),
        ("llama3_json", f"Write {LLAMA_CALL % ('f', '{}')}", None, []),
    ],
)
@settings(derandomize=True, database=None, deadline=None, max_examples=10)
@given(cuts=st.lists(st.integers(0, 200)))
def test_calls_are_found_however_the_text_is_cut(name, text, content, calls, cuts):
    pieces = [text[a:b] for a, b in itertools.pairwise([0, *sorted(cuts), None])]
    assert parse(name, pieces) == parse(name, text) == (text if content is None else content, calls)


def test_the_format_is_the_one_that_the_template_writes():
    assert {name: format_of(source) for name, source in TEMPLATES.items()} == FORMATS
    assert format_of('{{ "<tool_call>{\\"name\\": 1, \\"arguments\\": 2}" }}') == FORMATS["hermes"]
    assert format_of("<tool_call><function={{ name }}>") is None


def test_every_choice_fits_its_schema_beside_a_free_request(tiny):
    alone = tiny.chat(seed=1, max_tokens=200, ignore_eos=True)
    with tiny.open(CHAT, {"messages": HELLO, "seed": 1, "max_tokens": 200, "ignore_eos": True}) as free:
        choices = tiny.post(CHAT, messages=HELLO, n=12, seed=0, response_format=AS_PLACE, **TERSE)["choices"]
        assert json.loads(free.getresponse().read())["choices"] == [alone]
    assert {choice["finish_reason"] for choice in choices} == {"stop"}
    assert all(json.loads(choice["message"]["content"]) in PLACES for choice in choices)
    assert len({choice["message"]["content"] for choice in choices}) > 1


def test_json_mode_gives_an_object_even_if_the_model_prefers_white_space(tiny):
    bias = {32: 100, ord("}"): 50}
    choice = tiny.complete("hi", response_format={"type": "json_object"}, logit_bias=bias, max_tokens=200)
    assert (json.loads(choice["text"]), choice["finish_reason"]) == ({}, "stop")


def test_a_named_tool_is_called_with_arguments_that_fit_and_they_stream(caller):
    body = {
        "tools": TOOLS,
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "seed": 2,
    } | TERSE
    choice = caller.chat(**body)
    [call] = choice["message"]["tool_calls"]
    assert (choice["finish_reason"], choice["message"]["content"]) == ("stop", None)
    assert (call["type"], call["function"]["name"]) == ("function", "weather")
    assert json.loads(call["function"]["arguments"]) in PLACES

    deltas = [event["choices"][0]["delta"] for event in caller.stream(CHAT, messages=HELLO, **body)]
    pieces = [piece for delta in deltas for piece in delta.get("tool_calls", [])]
    assert not any(delta["content"] for delta in deltas)
    assert [bool(piece.get("id")) for piece in pieces[:3]] == [True, False, False]
    assert "".join(piece["function"]["arguments"] for piece in pieces) == call["function"]["arguments"]


def test_a_required_call_may_be_of_any_tool(caller):
    body = {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False} | TERSE
    choices = caller.post(CHAT, messages=HELLO, n=24, seed=0, **body)["choices"]
    calls = [call["function"] for choice in choices for call in choice["message"]["tool_calls"]]
    assert {choice["finish_reason"] for choice in choices} == {"tool_calls"}
    assert (len(calls), {call["name"] for call in calls}) == (24, {"weather", "time"})
    assert all(json.loads(c["arguments"]) in (PLACES if c["name"] == "weather" else [{}]) for c in calls)


def test_with_strict_tools_the_model_may_talk_or_call_but_not_call_wrongly(caller):
    tokenizer = load_tokenizer(caller.folder)
    vocabulary = Vocabulary(tokenizer, 264, [EOS])

    def allows(text, answer=None, **fields):
        _, tools = read_tools(Fields({"tools": TOOLS} | fields), FORMATS[caller.name])
        guide = vocabulary.guide(tools.grammar(vocabulary.markers(), answer))
        for token_id in [*tokenizer.encode(text, add_special_tokens=False), EOS]:
            if not int.from_bytes(guide.mask, "little") >> token_id & 1:
                return False
            guide.advance(token_id)
        return True

    good = caller.call % ("weather", '{"city": "Oslo", "days": 2}')
    twice = FORMATS[caller.name].separator.join([good, caller.call % ("time", "{}")])
    assert [allows(text) for text in ["Hi <there> {é}\n", good, twice]] == [True] * 3
    assert [allows(text, parallel_tool_calls=False) for text in ["Hi", good, twice]] == [True, True, False]
    assert not allows(good.replace("Oslo", "Rome"))
    assert not allows(good.replace("weather", "other"))
    if caller.name == "hermes":
        assert allows(f"<think>Hm.\n{good}\nDone.")
        assert not allows(f"Hm.{good.replace('Oslo', 'Rome')}")
        assert [allows(text, {"type": "array"}) for text in [good, "[1]", "Hi"]] == [True, True, False]


def test_a_call_that_the_model_chooses_to_make_is_found_without_a_grammar(tmp_path):
    """Whole stretches of the reply are tokens here, since a scripted model can say each token only once."""
    stretches = [
        "Let me see.\n",
        "<tool_call>",
        '\n{"name": "time", "arg',
        'uments": {"a"',
        ": 1}}\n",
        "</tool_call>",
    ]
    folder = make_scripted(tmp_path, [ord(">"), *range(256, 262), EOS], vocab_size=264)
    add_tokenizer(folder, 256, TEMPLATES["hermes"])
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens(stretches)
    tokenizer.save(str(folder / "tokenizer.json"))
    body = {"tools": [{"type": "function", "function": {"name": "time"}}], "temperature": 0}
    with serving(folder) as client:
        choice, forbidden = client.chat(**body), client.chat(**body, tool_choice="none")
    [call] = choice["message"]["tool_calls"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("Let me see.", "tool_calls")
    assert call["function"] == {"name": "time", "arguments": '{"a": 1}'}
    assert forbidden["message"] == {"role": "assistant", "content": "".join(stretches)}


def test_earlier_calls_and_their_results_reach_the_template(caller):
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": '{"days":1}'}}
    messages = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "rain"},
    ]
    answer = caller.post(CHAT, messages=messages, tools=TOOLS, max_tokens=1, return_token_ids=True)
    prompt = load_tokenizer(caller.folder).decode(answer["prompt_token_ids"], skip_special_tokens=False)
    assert prompt.startswith("weather,time,[assistant]" + caller.call % ("weather", '{"days": 1}'))
    assert prompt.endswith("]rain>")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"tools": TOOLS * 2}, "no other tool has"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type"),
        ({"tools": [{"function": {"name": 'a"b'}}]}, "must be a word"),
        ({"tools": TOOLS * 65}, "at most 128"),
        ({"tool_choice": {"function": {"name": "other"}}}, "not among the tools"),
        ({"tool_choice": "any"}, "tool_choice is 'any'"),
    ],
)
def test_bad_tools_are_refused(tiny, fields, words):
    status, message = tiny.refusal(CHAT, {"messages": HELLO, "tools": TOOLS} | fields)
    assert (status, words in message) == (400, True), message
