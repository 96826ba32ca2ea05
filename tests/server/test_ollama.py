"""Ollama's API, through its official Python client."""

import json
from datetime import UTC, datetime

import numpy as np
import ollama
import pytest

from encoders import VECTOR_LIMITS, distance, expected
from managing import stock
from scripting import FORMATS
from serving import CHAT, ENDLESS, HELLO, PATIENCE, SLOW, Server, until

WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
    },
}
CALLS = [("weather", {"city": "Oslo", "at": 0.12345678901234}), ("weather", {"city": "Lima"})]


def client_of(server, **options):
    host = f"http://127.0.0.1:{server.port}"
    return ollama.Client(host, timeout=PATIENCE, trust_env=False, verify=False, **options)


@pytest.fixture(scope="module")
def scripted(stage):
    return client_of(stage.server)


@pytest.fixture(scope="module")
def client(server):
    return client_of(server)


def refusal(status, call, *args, **fields):
    with pytest.raises(ollama.ResponseError) as caught:
        call(*args, **fields)
    assert caught.value.status_code == status, caught.value
    return caught.value.error


def parts_of(call, stream, *args, **fields):
    parts = list(call(*args, stream=True, **fields)) if stream else [call(*args, **fields)]
    assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]
    return parts


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", ["hermes", "tags", "gemma"])
def test_chat(stage, scripted, name, stream):
    n_tokens = stage.say(name, "Let me look.", *CALLS, reasoning="Two cities.")
    parts = parts_of(scripted.chat, stream, name + ":latest", HELLO, tools=[WEATHER], think=True)
    assert "".join(part.message.content for part in parts) == "Let me look."
    assert "".join(part.message.thinking or "" for part in parts) == "Two cities."
    calls = [call.function for part in parts for call in part.message.tool_calls or []]
    assert [(call.name, call.arguments) for call in calls] == CALLS
    last = parts[-1]
    assert (last.model, last.done_reason, last.eval_count) == (name + ":latest", "stop", n_tokens)
    assert last.total_duration >= last.prompt_eval_duration + last.eval_duration > 0
    assert abs((datetime.fromisoformat(last.created_at) - datetime.now(UTC)).total_seconds()) < 600


def test_a_conversation_gives_the_prompt_of_its_chat_completion(witness):
    def ask(send, result, thinking):
        calls = [{"function": {"name": name, "arguments": {"n": 1}}} for name in ("a", "b")]
        answer = {"role": "assistant", "content": "", thinking: "Hm.", "tool_calls": calls}
        results = [{"role": "tool", "content": name * 3, result: name} for name in ("b", "a")]
        send([{"role": "system", "content": "Be brief."}, *HELLO, answer, *results])
        return witness.last_text("hermes")

    witness.say("hermes", "ok")
    body = {"model": "hermes", "tools": [WEATHER]}
    own = client_of(witness.server)
    got = ask(lambda x: own.chat(messages=x, think=False, **body), "tool_name", "thinking")
    want = ask(
        lambda x: witness.server(CHAT, body | {"messages": x, "enable_thinking": False}),
        "name",
        "reasoning_content",
    )
    assert json.loads(got.split("]False")[0] + "]") == json.loads(want.split("]False")[0] + "]")
    assert got.split("]False")[1] == want.split("]False")[1]
    assert got.index("aaa") < got.index("bbb") and "Hm." in got


@pytest.mark.parametrize("stream", [False, True])
def test_generate(witness, stream):
    generate = client_of(witness.server).generate
    witness.say("hermes", "Hi.", reasoning="Greet.")
    parts = parts_of(generate, stream, "hermes", "hello", system="Be brief.")
    assert "".join(part.response for part in parts) == "Hi."
    assert "".join(part.thinking or "" for part in parts) == "Greet."
    assert witness.last_text("hermes") == witness.server.prompt(
        [{"role": "system", "content": "Be brief."}, *HELLO]
    )
    assert parts[-1].prompt_eval_count == len(witness.last_prompt())
    parts_of(generate, stream, "hermes", "as it is", raw=True)
    assert witness.last_text("hermes") == "as it is"


@pytest.mark.parametrize("stream", [False, True])
def test_options_and_logprobs_are_a_chat_completions(server, client, model, stream):
    options = {"seed": 7, "temperature": 1.5, "top_k": 20, "repeat_penalty": 1.3}
    want = server.chat(max_tokens=12, logprobs=True, top_logprobs=2, extra_body=options).choices[0]
    fields = {"options": options | {"num_predict": 12}, "logprobs": True, "top_logprobs": 2}
    parts = parts_of(client.chat, stream, model.name, HELLO, **fields)
    assert "".join(part.message.content for part in parts) == want.message.content
    assert parts[-1].done_reason == "length"
    got = [entry for part in parts for entry in part.logprobs or []]
    assert [x.token for x in got] == [x.token for x in want.logprobs.content]
    assert [x.top_logprobs[1].logprob for x in got] == pytest.approx(
        [x.top_logprobs[1].logprob for x in want.logprobs.content], abs=1e-2
    )


def test_format(client, model):
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    schema["additionalProperties"] = False
    assert set(json.loads(client.generate(model.name, "hi", format=schema).response)) == {"ok"}
    begun = client.chat(model.name, HELLO, format="json", options={"num_predict": 8})
    assert begun.message.content.lstrip().startswith("{")


def test_what_is_refused(server, client, model):
    seen = [{"role": "user", "content": "What is this?", "images": [b"png"]}]
    assert "only text" in refusal(400, client.chat, model.name, seen)
    assert "only text" in refusal(400, client.generate, model.name, "what?", images=[b"png"])
    assert "/api/chat" in refusal(400, client.generate, model.name, "hi", context=[1])
    assert "'template'" in refusal(400, client.generate, model.name, "hi", template="{{ .Prompt }}")
    assert "'system'" in refusal(400, client.generate, model.name, "hi", raw=True, system="s")
    assert "'mirostat'" in refusal(400, client.chat, model.name, HELLO, options={"mirostat": 2})
    assert "duration" in refusal(400, client.chat, model.name, HELLO, keep_alive="soon")
    assert "fill-in-the-middle" in refusal(400, client.generate, model.name, "a", "b")
    for call in (client.show, client.generate, client.delete):
        assert "'llama3' not found" in refusal(404, call, "llama3")
    assert "no route" in refusal(404, client.copy, "a", "b")
    assert server("/api/delete", {"model": "a"}).headers["Allow"] == "DELETE"


def test_what_is_left_out_is_said(stage, server, model):
    old = [{"role": "user", "content": "x" * 300}, {"role": "assistant", "content": "y"}]
    options = {"num_ctx": 9999, "num_gpu": 1, "num_predict": 1}
    body = {"model": model.name, "messages": [*old, *HELLO], "options": options}
    reply = server("/api/chat", body)
    assert reply.headers["Content-Type"] == "application/x-ndjson"
    warnings = " ".join(json.loads(reply.text.splitlines()[-1])["warnings"])
    assert all(x in warnings for x in ("context is 256", "'num_gpu'", "oldest 2 messages"))
    assert server("/api/chat", body | {"truncate": False}).status == 400
    seen = [{"role": "user", "content": "x", "images": ["cG5n"]}, old[1], *HELLO]
    assert "image" in server("/api/chat", body | {"messages": seen, "stream": False}).text
    length = stage.say("hermes", "", CALLS[0])
    body = {"model": "hermes", "messages": HELLO, "tools": [WEATHER], "stream": False}
    cut = stage.server("/api/chat", body | {"options": {"num_predict": length - 12}}).json
    assert "tool_calls" not in cut["message"] and "cut off" in cut["warnings"][0]


def test_a_field_of_another_route_is_not_dropped_in_silence(server, model):
    def send(route, **fields):
        body = {"model": model.name, "stream": False, "options": {"num_predict": 1}}
        return server(f"/api/{route}", body | fields).json

    assert "/api/generate" in send("chat", prompt="hi")["error"]
    assert "/api/chat" in send("generate", messages=HELLO)["error"]
    assert "/api/chat" in send("generate", prompt="hi", tools=[WEATHER])["error"]
    for route, fields, says in [
        ("chat", {"temperature": 0}, "'temperature' had no effect, since it belongs in 'options'"),
        ("chat", {"max_tokens": 5}, "'max_tokens' had no effect"),
        ("chat", {"prompt": "hi"}, "'prompt' had no effect"),
        ("chat", {"raw": True}, "'raw' had no effect"),
        ("generate", {"messages": HELLO}, "'messages' had no effect"),
        ("generate", {"raw": True, "think": True}, "'think' had no effect"),
    ]:
        own = {"messages": HELLO} if route == "chat" else {"prompt": "hi"}
        (warning,) = send(route, **own | fields)["warnings"]
        assert says in warning
    empty = {"suffix": "", "system": "", "template": "", "raw": False, "context": None}
    assert "warnings" not in send("generate", prompt="hi", **empty)


def test_show_has_the_system_prompt_and_the_template_in_force(serve, model, tmp_path):
    template = tmp_path / "own.jinja"
    template.write_text("{% for m in messages %}[{{ m.content }}]{% endfor %}")
    server = serve(model, "-c", 256, "--chat-template", template, "--system-prompt", "Be brief.")
    shown = server("/api/show", {"model": model.name}).json
    assert (shown["system"], shown["template"]) == ("Be brief.", template.read_text())


def test_tags_show_and_version(server, client, scripted, model, zinc):
    (row,) = client.list().models
    assert (row.model, row.size) == (model.name + ":latest", model.stat().st_size)
    assert row.modified_at.timestamp() == int(model.stat().st_mtime) and len(row.digest) == 64
    assert (row.details.family, row.details.quantization_level) == ("qwen2", "F32")
    shown = client.show(row.model)
    assert shown.details == row.details and shown.modelinfo["qwen2.context_length"] == 256
    assert shown.modelinfo["general.architecture"] == "qwen2" and "top_k 40" in shown.parameters
    assert shown.capabilities == ["completion", "tools"]
    assert scripted.show("hermes").capabilities == ["completion", "tools", "thinking"]
    assert scripted.show("hermes").template == FORMATS["hermes"].template()
    assert server("/api/version").json["zinc"] in zinc("--version").stdout


def test_embed_and_embeddings(serve, encoder, model):
    path, cases = encoder("qwen3-embedding"), expected("qwen3-embedding")["cases"]
    server = serve("-c", 256, f"-o=model.chat.path={model}", f"-o=model.e.path={path}")
    client = client_of(server)
    texts, want = ([case[key] for case in cases] for key in ("text", "vector"))
    assert client.show("e").capabilities == ["embedding"]
    assert client.embed("e").embeddings == [] and len(client.ps().models) == 2
    reply = client.embed("e:latest", texts, options={"temperature": 1})
    assert distance(reply.embeddings, want) < VECTOR_LIMITS["f32"]
    assert reply.prompt_eval_count == sum(len(case["ids"]) for case in cases)
    short = client.embed("e", texts[0], dimensions=8).embeddings
    assert distance(short, [cases[0]["first_8"]]) < VECTOR_LIMITS["f32"]
    raw = client.embeddings("e", texts[0]).embedding
    assert abs(np.linalg.norm(raw) - 1) > 0.1
    assert distance([raw / np.linalg.norm(raw)], want[:1]) < VECTOR_LIMITS["f32"]

    long = "honey " * 400
    assert "too long" in refusal(400, client.embed, "e", long, truncate=False)
    assert (
        "lost their ends" in server("/api/embed", {"model": "e", "input": long}).json["warnings"][0]
    )
    server.logged("lost their ends")
    other = {"model": "e", "input": "a", "encoding_format": "base64"}
    assert "'encoding_format' had no effect" in server("/api/embed", other).json["warnings"][0]
    assert "'input'" in server("/api/embed", {"model": "e", "prompt": "a"}).json["error"]
    assert "/api/embed" in server("/api/embeddings", {"model": "e", "input": "a"}).json["error"]
    assert "chat" in refusal(400, client.embed, "chat", "a")
    assert "embed" in refusal(400, client.chat, "e", HELLO)
    client.embed("e", "a", keep_alive=0)
    until(lambda: [x.name for x in client.ps().models] == ["chat:latest"])


def test_keep_alive_ps_and_stop(serve, model, zinc):
    server = serve(*SLOW, *(f"-o=model.{name}.path={model}" for name in "ab"))
    client, port = client_of(server), ["--port", server.port]

    def minutes_left():
        now = datetime.now(UTC)
        return {
            x.name: round((x.expires_at - now).total_seconds() / 60) for x in client.ps().models
        }

    assert client.generate("b", keep_alive="1h30m").done_reason == "load"
    assert minutes_left()["b:latest"] == 90 and minutes_left()["a:latest"] > 1e6
    assert all(x.size_vram == x.size > 0 and x.context_length == 30000 for x in client.ps().models)
    header, b, a = (line.split() for line in zinc("ps", *port).stdout.splitlines())
    assert (header[0], b[:2], b[-2:], a[0]) == ("NAME", ["b", "mock"], ["90", "min"], "a")
    client.chat("b", HELLO, options={"num_predict": 1}, keep_alive=0)
    until(lambda: list(minutes_left()) == ["a:latest"])
    running = server.send(CHAT, ENDLESS)
    server.wait_for_load(1)
    assert "in use" in zinc("stop", "a", *port, status=1).stderr
    running.close()
    server.wait_for_load(0)
    assert "not found" in zinc("stop", "c", *port, status=1).stderr
    zinc("stop", "a", *port)
    assert json.loads(zinc("ps", "--json", *port).stdout) == {"schema_version": 1, "models": []}
    assert server.chat(model="local", max_tokens=1).model == "a"
    server.close()
    assert "no zinc server" in zinc("ps", *port, status=1).stderr


def test_pull_and_delete(zinc, hub, model, tmp_path):
    stock(zinc, hub, model)
    server = Server(zinc, tmp_path / "log", "-c", 256)
    client = client_of(server)
    try:
        hub.faults["one-Q8_0.gguf"] = ["stall"]
        progress = client.pull("one:latest", stream=True)
        half = next(x for x in progress if x.completed)
        assert half.completed < half.total == model.stat().st_size and half.digest
        assert server("/v1/models/remove", {"model": "one", "force": True}).status == 200
        assert "stopped" in refusal(-1, list, progress)
        assert client.pull("one").status == "success"
        assert [x.status for x in client.pull("two", stream=True)][-1] == "success"
        assert [x.model for x in client.list().models] == ["one:latest", "two:latest"]
        assert client.generate("two", "hi", options={"num_predict": 1}).eval_count == 1
        assert client.delete("two:latest").status == "success"
        assert [x.model for x in client.list().models] == ["one:latest"] and not client.ps().models
        assert "zinc model pull two" in refusal(404, client.show, "two")
        assert "llama3" in refusal(400, client.pull, "llama3")
    finally:
        server.close()


def test_deleting_a_section_leaves_its_model(zinc, hub, model, tmp_path):
    stock(zinc, hub, model)
    zinc("pull", "one")
    sections = ["-o=model.reviewer.id=one", "-o=model.one.context=128"]
    server = Server(zinc, tmp_path / "log", "-c", 256, *sections)
    client = client_of(server)
    try:
        for name in ("reviewer", "Reviewer:latest"):
            assert "name one to delete" in refusal(400, client.delete, name)
        assert client.generate("reviewer", "hi", options={"num_predict": 1}).eval_count == 1
        assert client.delete("one").status == "success"
        assert not client.list().models
    finally:
        server.close()


def test_the_guards(serve, model):
    server = serve(model, "-c", 256, "-o", "server.api_key=secret")
    assert "key" in refusal(401, client_of(server).list)
    foreign = {"Authorization": "Bearer secret", "Origin": "http://localhost:1"}
    page = client_of(server, headers=foreign)
    assert "manage" in refusal(403, page.pull, "one")
    assert "manage" in refusal(403, page.delete, model.name)
    assert "unload" in refusal(403, page.generate, model.name, keep_alive=0)
    body = {"model": model.name, "prompt": "hi", "keep_alive": 0, "stream": False}
    reply = server("/api/generate", body | {"options": {"num_predict": 1}}, foreign).json
    assert "'keep_alive' had no effect" in reply["warnings"][0] and len(page.ps().models) == 1
