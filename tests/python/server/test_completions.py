"""What the two endpoints answer, against the Python interface and transformers."""

import json
import shutil

import pytest
import torch
import transformers

from onekernel import LLM, SamplingParams
from onekernel._text import Detokenizer
from onekernel._tokenizer import load_tokenizer
from onekernel.server._model import Settings
from server.harness import CHAT, GREEDY, HELLO, TEXT, serving
from support.interfaces import BOS, CONTEXT, EOS, SCRIPT
from support.tiny import edit_json


@pytest.fixture(scope="module")
def llm(tiny_folder):
    return LLM(tiny_folder, device="cpu", threads=1)


def choices_of(events):
    return [choice for event in events for choice in event["choices"]]


@pytest.mark.parametrize(
    "params",
    [
        {"temperature": 0.7},
        {"top_k": 3},
        {"top_p": 0.3},
        {"min_p": 0.5},
        {"presence_penalty": -2},
        {"frequency_penalty": -1.5},
        {"repetition_penalty": 0.3},
        {"logit_bias": {65: 4.0}},
    ],
    ids=str,
)
def test_each_sampling_parameter_acts_as_in_python(tiny, llm, params):
    shared = {"max_tokens": 40, "seed": 5, "ignore_eos": True}
    [plain], [want] = (llm.generate("hi", SamplingParams(**shared | p)) for p in ({}, params))
    got = tiny.complete("hi", return_token_ids=True, **shared | params)
    assert (got["token_ids"], got["text"], got["finish_reason"]) == (want.token_ids, want.text, "length")
    assert want.token_ids != plain.token_ids


def test_a_tiny_temperature_is_greedy(tiny):
    want = tiny.complete("hi", logprobs=1, **GREEDY)
    assert tiny.complete("hi", logprobs=1, **GREEDY | {"temperature": 1e-8}) == want


def test_each_prompt_gets_n_choices_in_order(tiny):
    prompts = ["one", [BOS, 7, 8]]
    shared = {"max_tokens": 9, "ignore_eos": True, "return_token_ids": True}
    answer = tiny.post(TEXT, prompt=prompts, n=2, seed=3, **shared)
    alone = [tiny.complete(prompt, seed=seed, **shared) for prompt in prompts for seed in (3, 4)]
    assert answer["choices"] == [choice | {"index": index} for index, choice in enumerate(alone)]
    assert len({choice["text"] for choice in alone}) == 4
    assert [answer["usage"][f"{kind}_tokens"] for kind in ("prompt", "completion", "total")] == [7, 36, 43]


def test_a_stream_has_a_chunk_for_each_token_and_then_the_usage(tiny):
    body = {"prompt": "hi", "n": 2, "seed": 1, "max_tokens": 30, "ignore_eos": True, "logprobs": 2}
    whole = tiny.post(TEXT, **body)
    *chunks, last = tiny.stream(TEXT, stream_options={"include_usage": True}, **body)
    assert (last["choices"], last["usage"]) == ([], whole["usage"])
    assert {(chunk["id"], chunk["model"], chunk["usage"]) for chunk in chunks} == {(last["id"], "tiny", None)}
    for want in whole["choices"]:
        own = [choice for choice in choices_of(chunks) if choice["index"] == want["index"]]
        assert "".join(choice["text"] for choice in own) == want["text"]
        assert [choice["finish_reason"] for choice in own] == [None] * 29 + ["length"]
        for key, values in want["logprobs"].items():
            assert [value for choice in own for value in choice["logprobs"][key]] == values


def test_usage_can_come_with_every_chunk(tiny):
    options = {"include_usage": True, "continuous_usage_stats": True}
    events = tiny.stream(CHAT, messages=HELLO, max_tokens=3, stream_options=options, **GREEDY)
    assert [event["usage"]["completion_tokens"] for event in events] == [1, 2, 3, 3]


def test_a_reply_streams_whole_characters_and_names_its_role_once(reciter):
    choices = choices_of(reciter.stream(CHAT, messages=HELLO, temperature=0))
    assert [choice["delta"]["content"] for choice in choices if choice["delta"]["content"]] == list(SCRIPT)
    assert [choice["delta"].get("role") for choice in choices[:2]] == ["assistant", None]
    assert choices[-1]["finish_reason"] == "stop"


@pytest.mark.parametrize("stop", ["STOP", ["never", "STOP"]])
def test_no_part_of_a_stop_string_is_sent(reciter, stop):
    choices = choices_of(reciter.stream(TEXT, prompt=">", temperature=0, max_tokens=99, stop=stop))
    assert "".join(choice["text"] for choice in choices) == "a😀中é "
    assert (choices[-1]["finish_reason"], choices[-1]["stop_reason"]) == ("stop", "STOP")


def test_the_start_of_a_stop_string_is_given_up_at_the_end(reciter):
    assert reciter.chat(temperature=0, stop="STOP!?")["message"]["content"] == SCRIPT


def test_a_stop_id_ends_the_text_before_it(reciter):
    choice = reciter.complete(">", temperature=0, stop_token_ids=[ord(" ")])
    assert (choice["text"], choice["finish_reason"], choice["stop_reason"]) == ("a😀中é", "stop", ord(" "))


def test_parts_nulls_and_the_newer_name_of_max_tokens_are_accepted(reciter):
    messages = [{"role": "user", "content": [{"type": "text", "text": "hi"}], "name": None}]
    nulls = dict.fromkeys(["max_tokens", "stop", "n", "seed", "tools", "logprobs", "stream", "unheard_of"])
    choice = reciter.chat(messages, max_completion_tokens=5, temperature=0, user="me", best_of=1, **nulls)
    assert (choice["message"], choice["finish_reason"]) == ({"role": "assistant", "content": "a😀"}, "length")


def test_template_syntax_inside_a_message_stays_text(tiny):
    messages = [{"role": "developer", "content": "{{ 7 * 7 }}{% if"}]
    answer = tiny.post(CHAT, messages=messages, max_tokens=1, return_token_ids=True)
    assert answer["prompt_token_ids"] == [BOS, *b"[system]{{ 7 * 7 }}{% if", EOS, *b">"]


def test_the_templates_variables_can_be_set(tiny):
    variables = {"eos_token": "$", "add_generation_prompt": False}
    answer = tiny.post(
        CHAT, messages=HELLO, max_tokens=1, return_token_ids=True, chat_template_kwargs=variables
    )
    assert answer["prompt_token_ids"] == [BOS, *b"[user]hello$"]


def test_a_reply_without_max_tokens_may_fill_the_context(tiny):
    assert tiny.post(CHAT, messages=HELLO, **GREEDY)["usage"]["total_tokens"] == CONTEXT


def test_an_echo_has_the_logprobs_of_transformers(tiny_folder):
    with serving(tiny_folder, dtype="float32") as client:
        body = {"prompt": "a b é", "echo": True, "logprobs": 2, "return_token_ids": True} | GREEDY
        choice = client.complete(max_tokens=3, **body)
        scored = client.complete(max_tokens=0, **body)
        streamed = choices_of(client.stream(TEXT, max_tokens=3, **body))
    ids = torch.tensor([BOS, *"a b é".encode(), *choice["token_ids"]])
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_folder, dtype=torch.float32)
    want = model(ids[None, :-1]).logits[0].log_softmax(1).detach()

    got = choice["logprobs"]
    assert got["tokens"][:7] == ["<s>", "a", " ", "b", " ", "bytes:\\xc3", "bytes:\\xa9"]
    assert got["text_offset"][:8] == [0, 0, 1, 2, 3, 4, 4, 5]
    assert (got["token_logprobs"][0], got["top_logprobs"][0]) == (None, None)
    # The tolerance of float32 in `verify`.
    assert got["token_logprobs"][1:] == pytest.approx(want.gather(1, ids[1:, None])[:, 0].tolist(), rel=2e-4)
    top = [list(found.values())[:2] for found in got["top_logprobs"][1:]]
    assert torch.allclose(torch.tensor(top), want.topk(2).values, rtol=2e-4)
    assert (scored["text"], scored["finish_reason"]) == ("a b é", "length")
    assert scored["logprobs"] == {key: values[:7] for key, values in got.items()}
    assert "".join(piece["text"] for piece in streamed) == choice["text"]


def test_an_echo_of_ids_is_their_text_and_may_fill_the_context(tiny):
    choice = tiny.complete([65] * CONTEXT, echo=True, max_tokens=0)
    assert (choice["text"], choice["logprobs"]) == ("A" * CONTEXT, None)


def test_a_replys_logprobs_carry_the_bytes_of_split_characters(reciter):
    content = reciter.chat(temperature=0, logprobs=True, top_logprobs=3)["logprobs"]["content"]
    assert bytes(byte for entry in content for byte in entry["bytes"]) == f"{SCRIPT}</s>".encode()
    for entry in content:
        first, *others = entry.pop("top_logprobs")
        assert (first, len(others)) == (entry, 2)


def test_a_repeated_prompt_reports_its_prefix_hit(tiny):
    first, second = (tiny.post(TEXT, prompt=[201] * 40, **GREEDY) for _ in range(2))
    assert [a["usage"]["prompt_tokens_details"]["cached_tokens"] for a in (first, second)] == [0, 32]
    assert first["choices"] == second["choices"]


def test_the_models_own_sampling_defaults_apply_as_in_vllm(tiny, tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    with edit_json(folder, "generation_config.json") as config:
        config["top_k"] = 1
    greedy, sampled = tiny.complete("hi", temperature=0), tiny.complete("hi", seed=0)
    assert greedy != sampled
    with serving(folder) as client:
        assert (client.complete("hi", seed=0), client.complete("hi", seed=0, top_k=0)) == (greedy, sampled)
    with serving(folder, Settings(generation_config="vllm")) as client:
        assert client.complete("hi", seed=0) == sampled


def test_a_config_alone_serves_token_ids(tiny_folder, tmp_path):
    shutil.copy(tiny_folder / "config.json", tmp_path)
    with serving(tmp_path, random_weights=True) as client:
        choices = choices_of(client.stream(TEXT, prompt=[3, 4], max_tokens=5, logprobs=0, **GREEDY))
        assert [len(choice["token_ids"]) for choice in choices] == [1] * 5
        assert choices[0]["logprobs"]["tokens"] == [f"token_id:{choices[0]['token_ids'][0]}"]
        for body in [{"prompt": "text"}, {"stop": "a"}, {"response_format": {"type": "json_object"}}]:
            status, message = client.refusal(TEXT, {"prompt": [3]} | body)
            assert (status, "needs a tokenizer" in message) == (400, True)
        assert client.refusal(CHAT, {"messages": HELLO})[0] == 400


@pytest.mark.parametrize("unit", [b"\xff", b"\xf0\x9f\x98", b"\x80\xe4\xb8"])
def test_a_long_run_of_stray_bytes_is_not_held_back(tiny_folder, unit):
    detokenizer = Detokenizer(load_tokenizer(tiny_folder), [])
    sent = "".join(map(detokenizer.add, unit * 100))
    assert sent + detokenizer.held() == (unit * 100).decode(errors="replace")
    assert len(detokenizer.held()) <= 16


def test_the_models_are_listed_under_each_name(tiny_folder):
    with serving(tiny_folder, Settings(served_model_name=["a/b", "c"])) as client:
        listed = json.loads(client.request("/v1/models")[1])["data"]
        assert [(card["id"], card["max_model_len"]) for card in listed] == [("a/b", CONTEXT), ("c", CONTEXT)]
        assert json.loads(client.request("/v1/models/a/b")[1]) == listed[0]
        assert client.post(TEXT, model="c", prompt="hi")["model"] == "c"


def test_metrics_count_what_was_served(tiny_folder):
    with serving(tiny_folder) as client:
        for _ in range(2):
            client.complete([9] * 20, max_tokens=5, **GREEDY)
        client.refusal(TEXT, {})
        client.wait_until_idle()
        want = {
            "prompt_tokens_total": 40,
            "generation_tokens_total": 10,
            "prefix_cache_hits_total": 16,
            "time_to_first_token_seconds_count": 2,
            "request_generation_tokens_sum": 10,
        }
        assert {name: client.metric(name, model_name="tiny") for name in want} == want
        assert client.metric("request_success_total", finished_reason="length") == 2
        assert client.metric("request_errors_total", status="400") == 1
