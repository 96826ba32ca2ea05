"""Structured output: from random weights, and from a scripted model that would rather not."""

import json
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from schemas import SCHEMAS
from scripting import FORMATS
from serving import CHAT, HELLO

POINT = {"type": "object", "properties": {"x": {"enum": [1, 2]}}, "required": ["x"]}


def of_schema(schema):
    return {"type": "json_schema", "json_schema": {"name": "n", "schema": schema, "strict": True}}


@pytest.fixture(scope="session")
def roomy(serve_shared, model):
    return serve_shared(model, "-c", 1024, "--parallel", 8)


@pytest.mark.parametrize("name", SCHEMAS)
def test_random_weights_give_ten_valid_answers(roomy, name):
    def generate(seed):
        fields = {"response_format": of_schema(SCHEMAS[name]), "seed": seed, "temperature": 1}
        return roomy.chat(
            **fields, max_tokens=600, top_p=1, extra_body={"top_k": 0, "min_p": 0}
        ).choices[0]

    finished = []
    with ThreadPoolExecutor(5) as pool:
        for first in range(0, 100, 5):
            choices = pool.map(generate, range(first, first + 5))
            finished += [c.message.content for c in choices if c.finish_reason == "stop"]
            if len(finished) >= 10:
                break
    assert len(finished) >= 10 and len(SCHEMAS) >= 20
    for text in finished:
        jsonschema.validate(json.loads(text), SCHEMAS[name])


@pytest.mark.parametrize("model", FORMATS)
def test_only_the_answer_is_constrained(stage, model):
    reasoning = "free {" if FORMATS[model].reasons else ""
    fields = {"model": model, "max_tokens": 200, "seed": 1}
    stage.say(model, "Prose.", reasoning=reasoning)
    message = stage.server.chat(**fields, response_format=of_schema(POINT)).choices[0].message
    assert message.to_dict().get("reasoning_content", "") == reasoning
    jsonschema.validate(json.loads(message.content), POINT)
    text = '{"a": "<think> <tool_call> </think>"}'
    stage.say(model, text)
    tools = [{"type": "function", "function": {"name": "f"}}]
    fields |= {"response_format": {"type": "json_object"}, "tools": tools}
    assert stage.server.chat(**fields).choices[0].message.content == text
    stage.say(model, "", ("f", {}))
    assert stage.server.chat(**fields).choices[0].finish_reason == "tool_calls"


def test_the_original_switch_keeps_reasoning_out_of_json(stage):
    stage.say("tags", "{}", reasoning="hm")
    fields = {"response_format": {"type": "json_object"}, "extra_body": {"enable_thinking": True}}
    message = stage.server.chat(model="tags", max_tokens=99, **fields).choices[0].message
    assert (message.reasoning_content, message.content) == ("hm", "{}")


def test_the_turn_cannot_end_before_the_answer(stage):
    stage.play("tags", "hm<|im_end|>")
    fields = {"response_format": of_schema(POINT), "extra_body": {"thinking_budget": 9}}
    choice = stage.server.chat(model="tags", max_tokens=99, seed=1, **fields).choices[0]
    jsonschema.validate(json.loads(choice.message.content), POINT)


def test_text_completions_are_constrained_too(server):
    body = {"prompt": "a", "max_tokens": 100, "json_schema": POINT}
    jsonschema.validate(
        json.loads(server("/v1/completions", body).json["choices"][0]["text"]), POINT
    )


@pytest.mark.parametrize("stream", [False, True])
def test_what_cannot_be_enforced_is_refused(server, stream):
    body = {"messages": HELLO, "stream": stream}
    error = server(CHAT, body | {"response_format": of_schema({"not": {"const": 1}})}).error(400)
    assert error["param"] == "response_format" and "not" in error["message"]
    body["messages"] = [*HELLO, {"role": "assistant", "content": "So"}]
    assert (
        server(CHAT, body | {"response_format": of_schema(POINT)}).error(400)["param"] == "messages"
    )
