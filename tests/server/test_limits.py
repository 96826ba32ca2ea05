"""The limits of docs/limits.md on requests, and requests below them that could cost the square of
their size. The server is under a cap on memory and processor time."""

import json
import random
import re
import string
import subprocess
import sys

import pytest
from jinja2 import Environment

from capping import Capped
from harness import REPO, Zinc
from schemas import NULL, record, ref
from scripting import AT_HAND, FORMATS, Stage
from serving import CHAT, HELLO, Server
from variants import Variant

# The searches of three publishers' templates, which zinc knows by their text.
SEARCHES = {
    "gemma": """{# <|tool_call> #}{% set loop_messages = messages %}{% for m in messages %}
        {%- set prev_nt = namespace(found=false) %}{% set ns_tool_scan = namespace(stopped=false) %}
        {%- for j in range(loop.index0 - 1, -1, -1) %}{%- if not prev_nt.found -%}
          {% if messages[j].role != 'tool' %}{{ j }}{%- set prev_nt.found = true -%}{% endif %}
        {%- endif %}{% endfor %}
        {%- for k in range(loop.index, messages | length) %}{%- if ns_tool_scan.stopped -%}
          {% elif messages[k].role != 'tool' %}{%- set ns_tool_scan.stopped = true -%}
          {% else %}+{{ k }}{% endif %}{% endfor %},{% endfor %}""",
    "harmony": """{# <|call|> #}{% set loop_messages = messages %}
        {%- set last_tool_call = namespace(name=none) %}{% for m in messages %}
        {%- set later = namespace(found=0) %}
        {%- for future_message in loop_messages[loop.index:] %}
          {%- if future_message.role == 'assistant' and "tool_calls" not in future_message %}
            {%- set later.found = 1 %}{% endif %}{% endfor %}{{ later.found }}{% endfor %}""",
    "hermes": """{# [TOOL_CALLS] #}{% set loop_messages = messages %}{% set system_message = 'S' %}
        {%- set user_messages = loop_messages | selectattr("role", "equalto", "user") | list %}
        {%- for message in messages %}{% if message.role == 'user' %}
          {%- if loop.last and system_message is defined %}S{% else %}u{% endif %}
        {%- endif %}{% endfor %}""",
}
CALL = {"id": "a", "function": {"name": "f", "arguments": {}}}
CALLING = {"role": "assistant", "content": "", "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": "a", "content": "r"}
ANSWER = {"role": "assistant", "content": "a"}


@pytest.fixture
def start_capped(tmp_path):
    home = Zinc.at_home(tmp_path / "home")
    servers = []

    def start(*args):
        log = tmp_path / f"{len(servers)}.log"
        servers.append(Server(Capped(home.path, home.env, mib=1024), log, *args))
        return servers[-1]

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def capped(start_capped, tmp_path):
    """capped(NAME, TEMPLATE) serves a model with that format's tokens."""

    def serve(name, template=""):
        model = FORMATS[name], template or FORMATS[name].template(), []
        return Stage(start_capped, tmp_path, {"m": model}, "-c", 256).server

    return serve


def tool(parameters, name="f"):
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def length(server, messages, **fields):
    """Of a prompt that is longer than the context."""
    error = server(CHAT, {"messages": messages} | fields).error(400)
    assert error["code"] == "context_length_exceeded", error
    return int(re.search(r"resulted in (\d+) tokens\.", error["message"])[1])


def test_tokenizing_stops_far_beyond_the_context(capped):
    """Here each byte is a token."""
    server, most = capped("hermes", "{{ messages[0].content }}"), 256 + 500_000
    whole, cut = ([{"role": "user", "content": "X" * n}] for n in (most, 4 << 20))
    counting = "/v1/messages/count_tokens"
    assert server(counting, {"messages": whole}).json == {"input_tokens": most}
    for path, body in (CHAT, {"messages": cut}), ("/v1/completions", {"prompt": "X " * most}):
        error = server(path, body).error(400)
        assert error["code"] == "context_length_exceeded"
        assert f"resulted in {most + 1} tokens or more." in error["message"]
    for path, body in (counting, {"messages": cut}), ("/tokenize", {"content": "X" * (most + 1)}):
        reply = server(path, body)
        assert reply.status == 400 and f"over {most} tokens" in reply.json["error"]["message"]


def scale(server, case):
    """It fails at a request that does not reach the last step. Its times are not judged here."""
    command = [sys.executable, "-S", REPO / "bench/serve/scaling.py", server.url]
    done = subprocess.run([*command, "--cases", case], capture_output=True, text=True)
    assert done.returncode == 0 and case in done.stdout, done.stderr


@pytest.mark.parametrize(
    "case", ["10 MB of prose", "1 MB of 'a'", "2,000 messages", "200 tools", "Ollama's 2,000"]
)
def test_the_largest_requests_of_the_scaling_benchmark(capped, case):
    scale(capped("hermes"), case)


def test_its_largest_images_and_texts(start_capped, vision_model, encoder):
    scale(start_capped(vision_model("qwen35")), "250 images")
    for name in ("nomic", "xlm-roberta"):
        scale(start_capped(encoder(name)), "1 MB text of 'a'")


def test_a_requests_texts(start_capped, encoder):
    """The query is part of each pair, so a small request can have many tokens."""
    server = start_capped(encoder("qwen3-reranker"))
    body = {"query": "a " * 1000, "documents": [""] * 400_000, "truncate": True}
    assert "over 16777216 tokens in all" in server("/v1/rerank", body).error(400)["message"]


def test_a_requests_vectors(start_capped, tmp_path):
    model = Variant.of("qwen3").write(tmp_path / "m.gguf")
    server = start_capped(model, "--pooling", "last")
    reply = server("/api/embed", {"model": "m.gguf", "input": [""] * (2**24 // 128 + 1)})
    assert reply.status == 400 and "this model takes 131072" in reply.json["error"]


@pytest.mark.parametrize("name", SEARCHES)
def test_a_template_that_searches_the_history_at_each_message(capped, name):
    """20,000 messages would take several times a template's steps, or its memory."""
    source = "{{ tools[0].function.name if tools }}" + SEARCHES[name]
    server, rng = capped(name, source), random.Random(1)
    for _ in range(10):
        turns = rng.choices([[ANSWER, *HELLO], [CALLING, RESULT]], k=6)
        messages = HELLO + [message for turn in turns for message in turn]
        want = Environment().from_string(source).render(messages=messages)
        if name == "hermes":  # the last user's message gets the system's, even before a result
            want = want[:-1] + "S"
        assert server.prompt(messages) == want
    assert length(server, HELLO + [ANSWER, *HELLO, CALLING, RESULT] * 5000) > 5000


def test_a_template_that_searches_the_calls_for_each_result(capped):
    """Gemma 4's search, which for 5,000 calls would take several times a template's steps."""
    source = """{# <|tool_call> #}{{ tools or '' }}{% set message = messages[1] %}
        {%- for follow in messages[2:] %}{% set ns_tname = namespace(name=follow.get('name')) %}
        {%- for tc in message['tool_calls'] -%}{% if tc.get('id') == follow.get('tool_call_id') %}
          {%- set ns_tname.name = tc.function.name %}{% endif %}{% endfor %}
        {{- ns_tname.name }},{% endfor %}"""
    names = [f"f{i}" for i in range(5000)]
    calls = [{"id": name, "function": {"name": name}} for name in names]
    results = [RESULT | {"tool_call_id": name} for name in names]
    prompt = capped("gemma", source).prompt([*HELLO, CALLING | {"tool_calls": calls}, *results])
    assert prompt.split(",")[:-1] == names


def test_the_publishers_templates_take_a_long_history(published):
    messages = [{"role": "system", "content": "s"}, *HELLO]
    messages += [ANSWER, *HELLO, CALLING, RESULT] * 3000
    for model in [*AT_HAND, "mistralai-Mistral-Nemo-Instruct-2407"]:
        assert length(published.server, messages, model=model) > len(messages)
    parallel = [*HELLO, CALLING | {"tool_calls": [CALL] * 5000}, *[RESULT] * 5000]
    assert length(published.server, parallel, model="gemma") > 5000


def test_references_that_multiply(capped):
    """Templates that print types get each reference unfolded, and these never end."""
    server = capped(
        "harmony", "{# <|call|> #}{{ tools[0].function.name }}={{ tools | tojson | length }}"
    )

    def size(*tools):
        return int(server.prompt(HELLO, tools=tools).split("=")[1])

    optional = {"anyOf": [{"$ref": "#"}, NULL]}
    recursive = record(**{f"m{i}": optional for i in range(12)})
    assert size(*(tool(recursive, f"f{i}") for i in range(300))) < 4 << 20
    large = record(**{f"m{i}": ref("x") for i in range(2000)})
    large["$defs"] = {"x": {"enum": list(range(100_000))}}
    assert size(tool(large)) < 4 << 20


def test_references_past_a_tools_limit_stay(capped):
    server = capped("harmony")
    many = record(**{f"m{i}": ref("x") for i in range(2050)}) | {"$defs": {"x": NULL}}
    few = record(m=ref("x")) | {"$defs": {"x": NULL}}
    prompt = server.prompt(HELLO, tools=[tool(many), tool(few, "g")])
    shown = json.JSONDecoder().raw_decode(prompt)[0]
    members = [list(t["function"]["parameters"]["properties"].values()) for t in shown]
    assert members == [[NULL] * 2048 + [ref("x")] * 2, [NULL]]


def test_a_large_message_with_many_calls(capped):
    """Some templates get a message for each call."""
    message = CALLING | {"tool_calls": [CALL] * 10_000} | dict.fromkeys(map(str, range(50_000)), 0)
    server = capped("llama", "{# ipython #}{{ tools or '' }}{{ messages | tojson | length }}")
    assert int(server.prompt([*HELLO, message, *HELLO])) < 4 << 20


def test_the_names_of_tools(capped):
    def error(*tools):
        reply = server("/v1/responses", {"input": "a", "tools": tools})
        return reply.error(400)["message"]

    def function(name):
        return {"type": "function", "name": name}

    server = capped("hermes")
    many = [function(str(i)) for i in range(50_000)]
    assert "1 to 256 bytes" in error({"type": "namespace", "name": "n" * 10**6, "tools": many})
    namesakes = [function("a__b"), *(function(f"a__b_{i}") for i in range(2, 17))]
    space = {"type": "namespace", "name": "a", "tools": [function("b")]}
    assert "tools[16] must be a function with a name" in error(*namesakes, space)


def nested(depth):
    return {"anyOf": [nested(depth - 1)]} if depth else NULL


SCHEMAS = {
    "alternatives": ({"allOf": [{"anyOf": [{}, {}]}] * 40}, "over 1024 alternatives"),
    "depth": (nested(33), "over 32 deep"),
    "at once": ({"allOf": [{"title": str(i)} for i in range(129)]}, "over 128 schemas"),
    "pattern": ({"pattern": "a.{40}$"}, "too large"),
    "groups": ({"pattern": "(" * 33 + ")" * 33}, "nest too deeply"),
    "work": (record(**{f"m{i}": {"pattern": f"{i}.{{9}}$"} for i in range(9999)}), "too large"),
}


def test_schemas(capped):
    server = capped("hermes", "{{ tools[0].function.name if tools }}<tool_call>")
    for name, (schema, says) in SCHEMAS.items():
        error = server(CHAT, {"messages": HELLO, "json_schema": schema}).error(400)
        assert says in error["message"], name
    tools = [tool({}, f"f{i}") for i in range(1025)]
    reply = server(CHAT, {"messages": HELLO, "tools": tools, "tool_choice": "required"})
    assert "1024" in reply.error(400)["message"], reply.text


def test_bodies_and_fields(capped):
    server = capped("hermes")
    biases = dict.fromkeys(map(str, range(1025)), 0)
    for body, status, says in [
        (b" " * ((64 << 20) + 1), 413, "server.max_body_mib"),
        (b"[" * (64 << 20), 400, "more than 128 deep"),
        (b"[" + b"{}," * (21 << 20), 400, "more than 500000 JSON values"),
        ({"messages": HELLO, "stop": ["a"] * 65}, 400, "up to 64"),
        ({"messages": HELLO, "logit_bias": biases}, 400, "up to 1024"),
        ({"messages": HELLO, "top_logprobs": 21}, 400, "from 0 to 20"),
        ({"messages": HELLO, "tools": [tool({}, "f" * 257)]}, 400, "1 to 256 bytes"),
    ]:
        assert says in server(CHAT, body).error(status)["message"]


def test_a_mask_that_takes_too_much_memory(serve, tmp_path):
    """Each pattern follows one letter, so every token leads to a state of its own."""
    server = serve(
        Variant.of("qwen2", embd=32, head_dim=8, vocab=120_000).write(tmp_path / "m.gguf")
    )
    patterns = [{"type": "string", "pattern": f"{c}.{{4}}$"} for c in string.ascii_lowercase]
    schema = {"anyOf": patterns, "minLength": 9}
    reply = server(CHAT, {"messages": HELLO, "json_schema": schema, "max_tokens": 3})
    assert "use fewer alternatives" in reply.error(500)["message"]
    assert server.chat().usage.completion_tokens > 0
