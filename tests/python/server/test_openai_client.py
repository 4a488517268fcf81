"""The official client against the real small model."""

import json

import pytest

from onekernel.server._model import Settings
from server.harness import serving

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]

# The client says this of /v1/completions.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


@pytest.fixture(scope="module")
def openai():
    """Imported late, since the GPU tests are collected on machines without it."""
    import openai

    return openai


@pytest.fixture(scope="module")
def client(openai, whole_real_model):
    # This model's template shows no tools, but a grammar can still make it call one.
    settings = Settings(served_model_name="smol", api_key="key", tool_call_parser="hermes")
    with (
        serving(whole_real_model, settings, max_model_len=512, kv_cache_tokens=2048) as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="key", max_retries=0) as client,
    ):
        yield client


def test_a_reply_is_the_same_whole_and_streamed(client):
    [model] = client.models.list()
    asked = {"model": model.id, "messages": QUESTION, "temperature": 0, "max_completion_tokens": 12}
    whole = client.chat.completions.create(**asked, logprobs=True, top_logprobs=2)
    with client.chat.completions.stream(**asked, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    [choice] = whole.choices
    assert "Paris" in choice.message.content
    assert streamed.choices[0].message.content == choice.message.content
    assert streamed.usage.completion_tokens == whole.usage.completion_tokens == len(choice.logprobs.content)
    assert type(whole).model_validate(whole.to_dict()) == whole


def test_an_echo_scores_the_true_sentence_higher(client):
    prompts = [f"The capital of France is {city}" for city in ("Paris", "Rome")]
    true, false = client.completions.create(
        model="smol", prompt=prompts, echo=True, logprobs=1, max_tokens=0
    ).choices
    assert "".join(true.logprobs.tokens) == true.text == prompts[0]
    assert [true.text.index(token) for token in true.logprobs.tokens] == true.logprobs.text_offset
    assert true.logprobs.token_logprobs[-1] > false.logprobs.token_logprobs[-1]


def test_a_pydantic_model_is_filled_in_as_an_answer_and_as_a_call(openai, client):
    import pydantic

    class Answer(pydantic.BaseModel):
        capital: str

    asked = {"model": "smol", "messages": QUESTION, "temperature": 0, "max_tokens": 60}
    assert (
        "Paris"
        in client.chat.completions.parse(**asked, response_format=Answer).choices[0].message.parsed.capital
    )

    tools = [openai.pydantic_function_tool(Answer)]
    choice = {"type": "function", "function": {"name": "Answer"}}
    with client.chat.completions.stream(**asked, tools=tools, tool_choice=choice) as stream:
        [call] = stream.get_final_completion().choices[0].message.tool_calls
    assert call.function.parsed_arguments == Answer(**json.loads(call.function.arguments))
    assert "Paris" in call.function.parsed_arguments.capital


def test_errors_become_the_clients_exceptions(openai, client):
    with pytest.raises(openai.NotFoundError):
        client.completions.create(model="other", prompt="a")
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()
    with pytest.raises(openai.BadRequestError) as caught:
        client.completions.create(model="smol", prompt="a", max_tokens=999)
    assert caught.value.code == "context_length_exceeded"
