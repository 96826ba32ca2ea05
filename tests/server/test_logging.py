"""What the log says, what it cannot be made to say, and that nothing waits for it."""

import fcntl
import http.client
import json
import re
import subprocess

import pytest

from serving import CHAT, HELLO, MOCK, PATIENCE, small_model
from variants import Variant

FORGERY = "x\x1b]52;c;eA==\x07\nerror(zinc): forged\u009b"


def test_a_model_file_cannot_forge_a_line(zinc, tmp_path):
    model = small_model(tmp_path / "model.gguf", keys={"general.architecture": FORGERY})
    log = zinc("run", model, "hello", status=1).stderr
    assert log.count("\n") == 1 and r"x\x1b]52;c;eA==\x07\nerror(zinc): forged\u009b" in log


def test_each_refusal_is_one_line(serve, model):
    server = serve(model, "-c", 256, "-o", "server.api_key=sesame")
    key = {"x-api-key": "sesame"}
    for path, body, headers, says in [
        (CHAT, {"messages": HELLO}, {"x-api-key": "sesam"}, "401 invalid_api_key"),
        (CHAT, b'{"messages": private', key, "400 invalid_request"),
        (CHAT, {"messages": HELLO, "top_k": "private"}, key, "400 invalid_request (top_k)"),
        (CHAT, None, key, "405 method_not_allowed"),
        ("/v1/completions", {"prompt": "private" * 300}, key, "400 context_length_exceeded"),
        ("/a%1b[2J%0aerror(zinc):", None, key, r"GET /a\x1b[2J\nerror(zinc):: status 404"),
        ("/health", None, {"X-Long": "x" * 65500}, "431"),
    ]:
        start = len(server.log)
        assert server(path, body, headers).status >= 400
        (line,) = server.log[start:].splitlines()
        assert line.startswith("warning(") and says in line
    assert "private" not in server.log and "sesam" not in server.log


def test_one_request_logs_few_lines(serve, model):
    server = serve(model, "-c", 256)
    start = len(server.log)
    tools = [{"type": f"kind{i}"} for i in range(500)]
    server(CHAT, {"messages": HELLO, "tools": tools, "max_tokens": 1})
    assert 0 < server.log[start:].count("\n") <= 10


@pytest.mark.parametrize("reads_later", [True, False])
def test_a_pipe_that_nobody_reads_stops_nothing(zinc, model, reads_later):
    command = zinc.command("serve", model, "-p", 0, "-c", 256, "--backend", "cpu", "-t", 1)
    with subprocess.Popen(command, env=zinc.env, stderr=subprocess.PIPE, text=True) as process:
        try:
            fcntl.fcntl(process.stderr, fcntl.F_SETPIPE_SZ, 4096)
            port = next(filter(None, (re.search(r"on http.*:(\d+)", x) for x in process.stderr)))[1]
            connection = http.client.HTTPConnection("127.0.0.1", int(port), timeout=30)
            body = json.dumps({"prompt": "a", "max_tokens": 1})
            for path, status in [("/" + "x" * 200, 404)] * 700 + [("/v1/completions", 200)] * 100:
                connection.request("POST", path, body)
                response = connection.getresponse()
                assert response.read() and response.status == status
            connection.close()
            if reads_later:
                assert any(re.search(r"\d+ lines were dropped", line) for line in process.stderr)
            process.terminate()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()


def test_a_draft_model_that_fails_is_one_warning(serve, tiny_model, tmp_path):
    draft = Variant.of("qwen3")
    norm = draft.tensor("output_norm.weight")
    norm.values = [float("nan")] * norm.count
    server = serve(tiny_model(), *MOCK, "-c", 256, "--draft", draft.write(tmp_path / "draft.gguf"))
    want = serve(tiny_model(), *MOCK, "-c", 256).chat().choices
    assert [server.chat().choices for _ in range(3)] == [want] * 3
    (warning,) = re.findall("warning.*the draft model failed.*", server.log)
    assert "not finite" in warning
