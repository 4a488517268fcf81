"""Bad input gets one line in OpenAI's shape."""

import json
import socket

import pytest

from onekernel.cli import main
from onekernel.server import _limits
from onekernel.server._model import Settings
from server.harness import CHAT, HELLO, TEXT, serving
from support.interfaces import CONTEXT


def schema(value):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": value}}}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"max_tokens": -1}, "max_tokens is -1"),
        ({"max_tokens": 0}, "max_tokens is 0"),
        ({"max_tokens": 1.5}, "must be an integer"),
        ({"max_tokens": 10**30}, "out of range"),
        ({"max_tokens": CONTEXT}, "maximum context length"),
        ({"top_p": 0}, "top_p is 0"),
        ({"temperature": float("nan")}, "NaN"),
        ({"temperature": "hot"}, "must be a number"),
        ({"user": "\ud800"}, "lone surrogate"),
        ({"n": 0}, "n is 0"),
        ({"n": True}, "must be an integer"),
        ({"n": _limits.CHOICES + 1}, f"1 to {_limits.CHOICES}"),
        ({"best_of": 2}, "best_of is 2"),
        ({"min_tokens": 5}, "min_tokens is 5"),
        ({"made\nup": 1}, "made up is not supported"),
        ({"stream_options": {"made_up": 1}}, "stream_options"),
        ({"stop": [1]}, "stop is [1]"),
        ({"stop": "a" * 257}, "at most 32 strings"),
        ({"stop_token_ids": [256]}, "out of range"),
        ({"logit_bias": {"a": 1}}, "keys must be token ids"),
        ({"logit_bias": {"256": 1}}, "out of range"),
        ({"presence_penalty": 3}, "presence_penalty is 3"),
        ({"response_format": {"type": "yaml"}}, "response_format.type"),
        ({"response_format": {"type": "json_schema"}}, "json_schema is required"),
        ({"response_format": {"type": "json_object"}, "ignore_eos": True}, "ignore_eos"),
        (schema({"type": "array", "uniqueItems": True}), "uniqueItems"),
        (schema({"$ref": "#/nowhere"}), "nowhere"),
        (schema({"const": "a" * _limits.SCHEMA_BYTES}), f"at most {_limits.SCHEMA_BYTES}"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_parameter_is_named(tiny, fields, words, stream):
    for path, body in [(TEXT, {"prompt": "hi"}), (CHAT, {"messages": HELLO})]:
        status, message = tiny.refusal(path, body | {"stream": stream} | fields)
        assert (status, words in message) == (400, True), message


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        (TEXT, b'{"prompt": ', "not valid JSON"),
        (TEXT, b"", "not valid JSON"),
        (TEXT, b'{"prompt": "\xff"}', "not valid UTF-8"),
        (TEXT, b'{"prompt": "a", "temperature": 1e999}', "finite"),
        (TEXT, b'{"seed": ' + b"9" * 9999 + b"}", "not valid JSON"),
        (TEXT, b"[]", "must be an object"),
        (TEXT, b'{"user": ' + b"[" * 64 + b"]" * 64 + b"}", "nested more than 64"),
        (TEXT, b"[" * 1_000_000, "nested more than 64"),
        (TEXT, {}, "prompt is required"),
        (TEXT, {"prompt": 5}, "list of token ids"),
        (TEXT, {"prompt": [1, "a"]}, "must be an integer"),
        (TEXT, {"prompt": [256]}, "out of range"),
        (TEXT, {"prompt": [5] * CONTEXT}, "maximum context length"),
        (TEXT, {"prompt": "a" * 4_000_000}, f"over {CONTEXT} tokens"),
        (TEXT, {"prompt": ["a"] * 65, "n": 2}, "at most 128"),
        (TEXT, {"prompt": "a", "logprobs": 21}, "0 to 20"),
        (CHAT, {"messages": []}, "at least one"),
        (CHAT, {"messages": ["hi"]}, "messages[0]"),
        (CHAT, {"messages": [{"role": "robot", "content": "hi"}]}, "messages[0].role"),
        (CHAT, {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "must be text"),
        (CHAT, {"messages": HELLO, "top_logprobs": 2}, "needs logprobs"),
        (CHAT, {"messages": HELLO, "chat_template": "{{ 1 }}"}, "chat_template is not supported"),
        (CHAT, {"messages": HELLO, "tools": [{"function": {"name": "a"}}]}, "needs a chat template"),
        (CHAT, {"messages": HELLO, "tool_choice": "required"}, "no tools"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_is_explained(tiny, path, body, words):
    status, message = tiny.refusal(path, body)
    assert (status, words in message) == (400, True), message


def test_a_body_at_the_limits_is_served(tiny):
    body = b'{"prompt": "\\ud83d\\ude00", "metadata": ' + b"[" * 63 + b"]" * 63 + b"}"
    assert tiny.request(TEXT, body.ljust(_limits.BODY_BYTES))[0] == 200


def test_a_large_body_is_refused_whether_or_not_it_says_its_size(tiny):
    assert tiny.refusal(TEXT, b"", {"Content-Length": str(_limits.BODY_BYTES + 1)})[0] == 413
    assert tiny.refusal(TEXT, iter([b" " * _limits.BODY_BYTES, b" "]))[0] == 413


def test_a_body_that_never_comes_is_given_up(tiny, monkeypatch):
    monkeypatch.setattr(_limits, "BODY_SECONDS", 0.01)
    assert tiny.refusal(TEXT, b"{", {"Content-Length": "9"})[0] == 408


def test_an_unknown_model_path_method_or_encoding_has_its_status(tiny):
    assert tiny.refusal(TEXT, {"model": "other", "prompt": "hi"})[0] == 404
    assert tiny.refusal("/v1/models/other")[0] == 404
    assert tiny.refusal("/v1/embeddings%0A", {})[0] == 404
    assert tiny.refusal(TEXT)[0] == tiny.refusal("/health", {})[0] == 405
    assert tiny.refusal(TEXT, b"x", {"Content-Encoding": "gzip"})[0] == 415


def test_an_answer_that_is_too_large_to_keep_is_refused(tiny, monkeypatch):
    monkeypatch.setattr(_limits, "ANSWER_ENTRIES", 50)
    body = {"prompt": "hi", "max_tokens": 51, "ignore_eos": True}
    assert "stream it" in tiny.refusal(TEXT, body)[1]
    assert "would repeat" in tiny.refusal(TEXT, {"prompt": "a" * 50, "echo": True})[1]
    assert len(tiny.stream(TEXT, **body)) == 51


def test_a_key_guards_everything_but_health_and_metrics(tiny_folder):
    with serving(tiny_folder, Settings(api_key=["one", "two"])) as client:
        for header in ["", "Bearer", "Bearer on", "Basic one", "one", "Bearer é"]:
            for path, body in [("/v1/models", None), (TEXT, {"prompt": "hi"})]:
                assert client.refusal(path, body, {"Authorization": header})[0] == 401
        status, answer = client.request(TEXT, {"prompt": "hi"}, {"Authorization": "Bearer two"})
        assert (status, json.loads(answer)["model"]) == (200, str(tiny_folder))
        assert client.request("/health")[0] == client.request("/metrics")[0] == 200


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--api-key", ""], "api_key"),
        (["--port", "70000"], "0 to 65535"),
        (["--max-requests", "0"], "max_requests"),
        (["--tool-call-parser", "mistral"], "hermes"),
        ([], "Address already in use"),
    ],
)
def test_the_command_refuses_before_it_loads(tiny_folder, capsys, flags, words):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        capsys.readouterr()
        assert main(["serve", str(tiny_folder), "--port", str(taken.getsockname()[1]), *flags]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert words in line
