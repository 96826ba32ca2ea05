"""Anthropic's messages. test_tools.py has the tool loops."""

import json

import anthropic
import pytest

from serving import HELLO, MOCK, SLOW

MESSAGES = "/v1/messages?beta=true"
TOOL = {"name": "f", "description": "d", "input_schema": {"type": "object"}, "cache_control": {}}
FUNCTION = {"name": "f", "description": "d", "parameters": {"type": "object"}}


def text(words):
    return {"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}


def create(stage, **fields):
    return stage.anthropic.messages.create(
        **{"model": "hermes", "messages": HELLO, "max_tokens": 200} | fields
    )


def test_a_request_becomes_the_same_prompt_as_its_chat_twin(stage):
    answer = [
        {"type": "thinking", "thinking": "hm", "signature": "any"},
        {"type": "redacted_thinking", "data": "x"},
        text("a"),
    ]
    answer += [
        {"type": "tool_use", "id": f"t{i}", "name": "f", "input": {"z": i, "a": 0}}
        for i in range(3)
    ]
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
    results = [
        text("more"),
        {"type": "tool_result", "tool_use_id": "t0", "content": "r", "is_error": True},
        {"type": "tool_result", "tool_use_id": "t1", "content": [text("s"), image]},
        {"type": "tool_result", "tool_use_id": "t2"},
    ]
    fields = {
        "system": [text("x-anthropic-billing-header: cch=1;"), text("be brief")],
        "messages": [
            *HELLO,
            {"role": "assistant", "content": answer},
            {"role": "user", "content": results},
            {"role": "system", "content": "late"},
        ],
        "tools": [TOOL, {"type": "web_search_20250305", "name": "web_search"}],
        "thinking": {"type": "enabled", "budget_tokens": 1024},
    }
    calls = [
        {
            "type": "function",
            "function": {"name": "f", "arguments": {"z": i, "a": 0}},
            "id": f"t{i}",
        }
        for i in range(3)
    ]
    twin = [{"role": "system", "content": "be brief"}, *HELLO]
    twin.append(
        {"role": "assistant", "content": "a", "tool_calls": calls, "reasoning_content": "hm"}
    )
    contents = ["Error:\nr", "s\n[image omitted: text-only model]", ""]
    twin += [
        {"role": "tool", "content": c, "tool_call_id": f"t{i}"} for i, c in enumerate(contents)
    ]
    twin.append({"role": "user", "content": "more\n\nlate"})
    stage.say("hermes", "ok")
    tools = [{"type": "function", "function": FUNCTION}]
    length = stage.server.chat(
        twin, model="hermes", tools=tools, extra_body={"enable_thinking": True}
    ).usage.prompt_tokens
    assert stage.anthropic.messages.count_tokens(model="hermes", **fields).input_tokens == length
    usage = create(
        stage, **fields, metadata={"user_id": "u"}, extra_body={"context_management": {}}
    ).usage
    # The cache holds the twin's prompt, so it has every token but the last only if they are equal.
    assert (
        usage.input_tokens,
        usage.cache_read_input_tokens,
        usage.cache_creation_input_tokens,
    ) == (1, length - 1, 0)
    assert "tools[1] has no input_schema" in stage.server.log


def test_the_shape_of_a_stream(stage):
    length = stage.say("hermes", "t", ("f", {}), reasoning="r")
    body = {
        "model": "hermes",
        "messages": HELLO,
        "max_tokens": 200,
        "tools": [TOOL],
        "stream": True,
    }
    start, *middle, ending, stop = stage.server(
        MESSAGES, body, {"anthropic-beta": "x"}
    ).named_events
    assert start["message"]["content"] == [] and start["message"]["stop_reason"] is None
    assert (
        start["message"]["usage"]["output_tokens"] == 0 < start["message"]["usage"]["input_tokens"]
    )
    steps = [(e["index"], (e.get("content_block") or e.get("delta") or e)["type"]) for e in middle]
    assert list(dict.fromkeys(steps)) == [
        (index, kind)
        for index, kinds in enumerate(
            [
                "thinking thinking_delta signature_delta",
                "text text_delta",
                "tool_use input_json_delta",
            ]
        )
        for kind in [*kinds.split(), "content_block_stop"]
    ]
    assert ending["delta"] == {"stop_reason": "tool_use", "stop_sequence": None}
    assert ending["usage"]["output_tokens"] == length and stop == {"type": "message_stop"}


def test_stop_sequences_and_exact_numbers(stage):
    stage.say("hermes", "one, two")
    reply = create(stage, stop_sequences=["x", ","])
    assert (reply.content[0].text, reply.stop_reason, reply.stop_sequence) == (
        "one",
        "stop_sequence",
        ",",
    )
    arguments = {"pi": 3.141592653589793, "big": 2**70}
    stage.say("hermes", "", ("f", arguments))
    assert create(stage, tools=[TOOL]).content[0].input == arguments


def test_a_call_that_is_cut_off_or_broken_does_not_break_the_client(stage):
    fields = {"model": "hermes", "messages": HELLO, "tools": [TOOL]}
    length = stage.play("hermes", '<tool_call>{"name": "f", "arguments": {"a": "b" c}}<|im_end|>')
    for limit in range(1, length + 1):
        with stage.anthropic.messages.stream(**fields, max_tokens=limit) as stream:
            reply = stream.get_final_message()
    assert reply.content[0].input == {"a": None, "_raw": '{"a": "b" c}}'}


@pytest.mark.parametrize(
    ("choice", "count"),
    [
        ({"type": "auto"}, 2),
        ({"type": "auto", "disable_parallel_tool_use": True}, 1),
        ({"type": "none"}, 0),
        ({"type": "tool", "name": "f"}, 1),
        ({"type": "any"}, 2),
    ],
)
def test_tool_choice(stage, choice, count):
    stage.say("hermes", "", ("f", {}), ("f", {}))
    blocks = create(stage, tools=[TOOL], tool_choice=choice, extra_body={"seed": 1}).content
    assert sum(block.type == "tool_use" for block in blocks) == count


@pytest.mark.parametrize(
    ("thinking", "thought"),
    [
        (None, ""),
        ({"type": "disabled"}, ""),
        ({"type": "enabled", "budget_tokens": 2}, "ab"),
        ({"type": "novel"}, "abc"),
    ],
)
def test_thinking(stage, thinking, thought):
    stage.play("tags", "abc<|im_end|>")
    blocks = create(stage, model="tags", extra_body={"thinking": thinking}).content
    assert "".join(block.thinking for block in blocks if block.type == "thinking") == thought


def test_an_output_format(stage):
    stage.say("hermes", "prose", reasoning="hm")
    config = {"effort": "max", "format": {"type": "json_schema", "schema": {"const": [1]}}}
    assert json.loads(create(stage, output_config=config).content[-1].text) == [1]


def test_the_list_of_models_passes_strict_validation(stage):
    client = stage.anthropic.with_options(_extra_kwargs={"_strict_response_validation": True})
    rows = list(client.models.list())
    assert {row.id for row in rows} == set(stage.formats)
    assert client.models.retrieve("hermes").max_input_tokens == 32768


def test_errors(stage):
    with pytest.raises(anthropic.BadRequestError) as refusal:
        create(stage, messages=[{"role": "user", "content": "." * 40000}], stream=True)
    error = refusal.value.body
    assert error["type"] == "error" and error["error"]["type"] == "invalid_request_error"
    assert error["error"]["message"].startswith("prompt is too long: 400")
    assert error["error"]["message"].endswith(" tokens > 32768 maximum")
    with pytest.raises(anthropic.NotFoundError):
        create(stage, model="other")
    for bad in (
        {"messages": []},
        {"messages": [{"role": "tool"}]},
        {"tool_choice": {}},
        {"tools": 1},
    ):
        reply = stage.server(MESSAGES, {"model": "hermes", "messages": HELLO} | bad)
        assert reply.status == 400 and next(iter(bad)) in reply.json["error"]["message"]


def test_pings_a_failure_in_mid_stream_and_counting_while_busy(serve, model):
    body = {"messages": HELLO, "max_tokens": 5, "stream": True}
    server = serve(model, *MOCK, "-o", "mock.spoil_run=4")
    assert server(MESSAGES, body).named_events[-1]["error"]["type"] == "api_error"
    server = serve(model, *SLOW, "--parallel", 1, "-o", "server.heartbeat=0.1")
    server.send(MESSAGES, body | {"max_tokens": 20000, "ignore_eos": True})
    server.wait_for_load(1)
    waiting = server.send(MESSAGES, body).getresponse()
    assert [waiting.readline() for _ in range(4)][-1] == b"event: ping\n"
    assert server("/v1/messages/count_tokens", {"messages": HELLO}).json["input_tokens"] > 0
