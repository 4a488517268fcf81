"""A server with a draft answers as one without."""

import json

import pytest

from server.harness import CHAT, GREEDY, HELLO, TEXT, serving
from support.interfaces import ENDLESS


@pytest.fixture(scope="module")
def speculating(tiny_folder):
    with serving(tiny_folder, draft=[str(tiny_folder), "ngram"], draft_adapts=False) as client:
        yield client


@pytest.mark.parametrize(
    "body", [GREEDY, {"seed": 3, "n": 2, "stop": ["a", "e", "i"], "presence_penalty": 1}]
)
def test_a_stream_has_the_same_chunk_for_each_token(tiny, speculating, body):
    def chunks(client):
        events = client.stream(TEXT, prompt="hello", max_tokens=40, logprobs=2, **body)
        return sorted((choice for event in events for choice in event["choices"]), key=lambda c: c["index"])

    assert chunks(speculating) == chunks(tiny)


def test_a_schema_holds_beside_a_request_that_speculates(tiny, speculating):
    schema = {"type": "array", "items": {"enum": ["Oslo", "中山"]}, "minItems": 3, "maxItems": 3}
    held = {"type": "json_schema", "json_schema": {"name": "cities", "schema": schema}}
    body = {"messages": HELLO, "seed": 0, "max_tokens": 80, "logit_bias": dict.fromkeys([9, 10, 13, 32], -30)}
    free = {"prompt": "a", "max_tokens": 150} | GREEDY
    with speculating.open(TEXT, free) as other:
        choices = speculating.post(CHAT, response_format=held, **body)["choices"]
        assert json.loads(other.getresponse().read())["choices"] == tiny.post(TEXT, **free)["choices"]
    assert choices == tiny.post(CHAT, response_format=held, **body)["choices"]
    assert len(json.loads(choices[0]["message"]["content"])) == 3


def test_metrics_count_acceptance_and_a_client_that_leaves_frees_its_pages(endless_folder):
    options = {"draft": endless_folder, "draft_adapts": False, "draft_branches": 1, "draft_depth": 3}
    with serving(endless_folder, kv_cache_tokens=ENDLESS, **options) as client:
        assert client.complete("a", max_tokens=9, **GREEDY)["text"] == "bca" * 3
        client.wait_until_idle()
        names = ["drafts", "draft_tokens", "accepted_tokens"]
        assert [client.metric(f"spec_decode_num_{name}_total") for name in names] == [2, 6, 6]

        forever = {"prompt": "a", "max_tokens": ENDLESS - 2} | GREEDY
        with client.open(TEXT, forever | {"stream": True}) as connection:
            events = (json.loads(line[6:]) for line in connection.getresponse() if line.strip())
            assert "".join(next(events)["choices"][0]["text"] for _ in range(30)) == "bca" * 10
            events.close()
        client.wait_until_idle()
        assert client.post(TEXT, **forever, stop="ab")["choices"][0]["text"] == "bc"
        client.wait_until_idle()
