"""OpenAI's responses. test_tools.py has the tool loops."""

import json
import re

import pytest
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from serving import HELLO, MOCK, SLOW

RESPONSES = "/v1/responses"
FUNCTION = {"type": "function", "name": "f", "parameters": {"type": "object"}, "strict": False}
CUSTOM = {
    "type": "custom",
    "name": "apply_patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: x"},
}
SPACE = {"type": "namespace", "name": "mcp", "description": "", "tools": [FUNCTION]}


def ask(stage, **fields):
    return stage.server(RESPONSES, {"model": "hermes", "input": "hello"} | fields)


def test_a_request_becomes_the_same_prompt_as_its_chat_twin(stage):
    stage.say("hermes", "ok", reasoning="hm é")
    reasoning = ask(stage).json["output"][0]
    items = [
        {"role": "developer", "content": [{"type": "input_text", "text": "two"}]},
        {"type": "message", "role": "user", "content": "hello"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "a"}]},
        {
            "type": "function_call",
            "call_id": "1",
            "name": "f",
            "namespace": "mcp",
            "arguments": "{}",
        },
        {"type": "web_search_call", "id": "unknown"},
        {"type": "custom_tool_call", "call_id": "2", "name": "apply_patch", "input": "p"},
        reasoning | {"content": None},
        {
            "type": "function_call_output",
            "call_id": "1",
            "output": [{"type": "input_text", "text": "r"}],
        },
        {"type": "custom_tool_call_output", "call_id": "2", "output": "s"},
    ]
    functions = [
        {"name": "mcp__f", "arguments": {}},
        {"name": "apply_patch", "arguments": {"input": "p"}},
    ]
    calls = [{"type": "function", "function": f, "id": str(i + 1)} for i, f in enumerate(functions)]
    twin = [{"role": "system", "content": "one\n\ntwo"}, *HELLO]
    twin.append(
        {"role": "assistant", "content": "a", "tool_calls": calls, "reasoning_content": "hm é"}
    )
    twin += [{"role": "tool", "content": c, "tool_call_id": str(i + 1)} for i, c in enumerate("rs")]
    tools = [{"type": "function", "function": {"name": "mcp__f", "parameters": {"type": "object"}}}]
    length = stage.server.chat(
        twin, model="hermes", tools=tools, reasoning_effort="high"
    ).usage.prompt_tokens
    ignored = {
        "include": ["reasoning.encrypted_content"],
        "store": False,
        "prompt_cache_key": "k",
        "text": {"verbosity": "low"},
    }
    usage = ask(
        stage,
        instructions="one",
        input=items,
        tools=[SPACE, {"type": "web_search"}],
        reasoning={"effort": "high"},
        **ignored,
    ).json["usage"]
    assert (usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]) == (
        length,
        length - 1,
    )
    assert "'web_search' was left out" in stage.server.log


def test_the_shape_of_a_stream(stage):
    length = stage.say("hermes", "t", ("f", {}), ("apply_patch", {"input": "p"}), reasoning="r")
    events = ask(stage, tools=[FUNCTION, CUSTOM], stream=True).named_events
    for number, event in enumerate(events):
        assert TypeAdapter(ResponseStreamEvent).validate_python(event).sequence_number == number
    contents = [
        "reasoning_text.delta reasoning_text.done",
        "content_part.added output_text.delta output_text.done content_part.done",
        "function_call_arguments.delta function_call_arguments.done",
        "custom_tool_call_input.delta custom_tool_call_input.done",
    ]
    assert list(dict.fromkeys((e.get("output_index"), e["type"]) for e in events)) == [
        (None, "response.created"),
        *(
            (i, f"response.{kind}")
            for i, kinds in enumerate(contents)
            for kind in f"output_item.added {kinds} output_item.done".split()
        ),
        (None, "response.completed"),
    ]
    response = events[-1]["response"]
    assert response["output"] == [e["item"] for e in events if e["type"].endswith("item.done")]
    assert (
        response["usage"]["output_tokens"]
        == length
        > response["usage"]["output_tokens_details"]["reasoning_tokens"]
        > 0
    )


def test_names_in_namespaces_come_back_as_they_were_sent(stage):
    stage.say("hermes", "", ("f", {}), ("mcp__f", {}), ("mcp__f_2", {}))
    output = ask(stage, tools=[FUNCTION, FUNCTION | {"name": "mcp__f"}, SPACE]).json["output"]
    assert [(item.get("namespace"), item["name"]) for item in output] == [
        (None, "f"),
        (None, "mcp__f"),
        ("mcp", "f"),
    ]


def test_a_custom_tool_gets_raw_text_and_is_not_run_if_cut_off(stage):
    patch = '*** Begin\n+"é" \\ 🙂\n*** End\n'
    body = json.dumps({"name": "apply_patch", "arguments": {"input": patch}})
    length = stage.play("hermes", f"<tool_call>{body}</tool_call><|im_end|>")
    events = ask(stage, tools=[CUSTOM], stream=True).named_events
    assert "".join(event.get("delta", "") for event in events) == patch
    assert events[-2]["item"]["type"] == "custom_tool_call" and events[-2]["item"]["input"] == patch
    events = ask(stage, tools=[CUSTOM], stream=True, max_output_tokens=length - 10).named_events
    assert not any(event["type"].endswith(".done") for event in events)
    assert events[-1]["type"] == "response.incomplete"
    assert events[-1]["response"]["incomplete_details"] == {"reason": "max_output_tokens"}
    assert patch.startswith(events[-1]["response"]["output"][0]["input"])


def test_a_forced_call_and_an_output_format(stage):
    stage.say("hermes", "prose")
    empty = FUNCTION | {"parameters": {"additionalProperties": False}}
    named = ask(stage, tools=[empty], tool_choice={"type": "function", "name": "f"}, seed=2).json
    assert named["output"][-1]["name"] == "f"
    wanted = {"format": {"type": "json_schema", "name": "n", "schema": {"const": [1]}}}
    assert json.loads(
        stage.openai.responses.create(
            model="hermes", input="a", text=wanted, extra_body={"seed": 2}
        ).output_text
    ) == [1]


def test_allowed_tools(stage):
    allowed = [{"type": "function", "name": "f", "namespace": "mcp"}]
    fields = {"model": "hermes", "input": "a", "tools": [FUNCTION, SPACE]}
    stage.say("hermes", "", ("f", {}), ("mcp__f", {}))
    choice = {"type": "allowed_tools", "mode": "auto", "tools": allowed}
    output = stage.openai.responses.create(**fields, tool_choice=choice).output
    assert [item.namespace for item in output if item.type == "function_call"] == ["mcp"]
    unknown = choice | {"tools": [{"type": "function", "name": "other"}]}
    assert "'other'" in ask(stage, **fields, tool_choice=unknown).error(400)["message"]


def test_input_tokens(stage):
    fields = {"model": "hermes", "input": "hello", "instructions": "a", "tools": [FUNCTION]}
    stage.say("hermes", "ok")
    counted = stage.openai.responses.input_tokens.count(**fields)
    assert counted.object == "response.input_tokens"
    assert counted.input_tokens == stage.openai.responses.create(**fields).usage.input_tokens


def test_truncation_drops_the_oldest_turns_and_then_the_oldest_steps(witness):
    def kept(items):
        witness.say("hermes", "ok")
        reply = ask(witness, instructions="RULES", input=items, tools=[FUNCTION], truncation="auto")
        assert reply.status == 200, reply.text
        assert ("warnings" in reply.json) == (len(items) > 1)
        return re.findall(r"RULES|[A-Z]\d", witness.last_text("hermes"))

    def turn(i):
        question = {"role": "user", "content": f"Q{i}" + "." * 10000}
        return [question, {"role": "assistant", "content": f"A{i}"}]

    def step(i):
        call = {"type": "function_call", "call_id": f"c{i}", "name": "f", "arguments": f"C{i}"}
        output = f"R{i}" + "." * 10000
        return [call, {"type": "function_call_output", "call_id": f"c{i}", "output": output}]

    last = [{"role": "user", "content": "Q9"}]
    assert kept(last) == ["RULES", "Q9"]
    turns, steps = ([item for i in range(5) for item in make(i)] for make in (turn, step))
    assert kept(turns + last) == ["RULES", "Q3", "A3", "Q4", "A4", "Q9"]
    assert kept(turns + last + steps) == ["RULES", "Q9", "C3", "R3", "C4", "R4"]
    error = ask(witness, input="." * 40000, truncation="auto").error(400)
    assert error["code"] == "context_length_exceeded"


def test_overflow(stage):
    assert ask(stage, input="." * 40000).error(400)["code"] == "context_length_exceeded"
    created, failed = ask(stage, input="." * 40000, stream=True).named_events
    assert (created["type"], failed["type"]) == ("response.created", "response.failed")
    assert failed["response"]["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("previous_response_id", "resp_1"),
        ("background", True),
        ("input", []),
        ("truncation", "middle"),
        ("max_output_tokens", "x"),
    ],
)
def test_refusals(stage, field, value):
    assert ask(stage, **{field: value}).error(400)["param"] == field


def test_keeping_alive_and_a_failure_in_mid_stream(serve, model):
    body = {"input": "hello", "max_output_tokens": 5, "stream": True}
    server = serve(model, *MOCK, "-o", "mock.spoil_run=4")
    assert server(RESPONSES, body).named_events[-1]["response"]["status"] == "failed"
    server = serve(model, *SLOW, "--parallel", 1, "-o", "server.heartbeat=0.1")
    server.send(RESPONSES, body | {"max_output_tokens": 20000, "ignore_eos": True})
    server.wait_for_load(1)
    waiting = server.send(RESPONSES, body).getresponse()
    assert [waiting.readline() for _ in range(4)][-1] == b"event: response.in_progress\n"
