"""Queues, disconnects, failures and shutdown, on a mock GPU that can be slow or break."""

import configparser
import contextlib
import json
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from harness import REPO, mock_module
from serving import CHAT, ENDLESS, HELLO, MOCK, PATIENCE, SLOW, client_of, receive, until

ON = {"ignore_eos": True}


def test_a_busy_server_queues_then_refuses_and_still_answers_questions(serve, model):
    limits = ["--parallel", 1, "-o", "server.queue=1", "-o", "server.heartbeat=0.02"]
    server = serve(model, *SLOW, *limits)
    running = server.send(CHAT, ENDLESS)
    server.wait_for_load(1)
    queued = server.chat(stream=True, max_tokens=2, extra_body=ON)
    assert next(queued).choices[0].delta.role == "assistant"
    assert [next(queued).choices[0].delta.to_dict() for _ in range(2)] == [{}, {}]
    with pytest.raises(openai.RateLimitError) as caught:
        server.chat()
    assert int(caught.value.response.headers["Retry-After"]) > 0
    assert server.client.models.list().data and server("/tokenize", {"content": "a"}).status == 200
    assert server.metric("requests_waiting") == 1
    running.close()
    assert list(queued)[-1].choices[0].finish_reason == "length"


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_ends_the_work_and_keeps_what_was_read(serve, model, stream):
    server = serve(model, *SLOW, "--parallel", 1, "-o", "scheduler.step_tokens=4")
    ids = [65 + i % 26 for i in range(20000)]
    running = server.send("/v1/completions", {"prompt": ids, "stream": stream})
    until(lambda: server.metric("steps_total") >= 4)
    queued = server.send(CHAT, ENDLESS | {"stream": stream})
    server.wait_for_load(1, 1)
    queued.close()
    server.wait_for_load(1, 0)
    running.close()
    server.wait_for_load(0)
    assert server.metric("kv_used_tokens") == server.metric("generated_tokens_total") == 0
    retry = server.client.completions.create(model="", prompt=ids[:17], max_tokens=1)
    assert retry.usage.prompt_tokens_details.cached_tokens == 16


def test_a_long_prompt_does_not_stall_a_stream(serve, model):
    server = serve(model, *SLOW, "-o", "scheduler.step_tokens=8")
    stream = server.chat(stream=True, max_tokens=None, logit_bias={65: 100})
    until(lambda: next(stream).choices[0].delta.content)
    server.send("/v1/completions", {"prompt": [66] * 29000, "max_tokens": 1})
    until(lambda: server.metric("requests_running") == 2)
    for _ in range(int(server.metric("generated_tokens_total")) + 5):
        next(stream)
    assert server.metric("requests_running") == 2
    stream.close()


@pytest.mark.parametrize("stream", [False, True])
def test_a_failed_request_says_so_and_leaves_the_server_usable(serve, model, stream):
    server = serve(model, *MOCK, "-o", "mock.refuse_run=5")
    with pytest.raises(openai.APIError, match="told to refuse") as caught:
        list(server.chat(stream=stream, extra_body=ON))
    assert isinstance(caught.value, openai.InternalServerError) != stream
    assert server.chat(extra_body=ON).usage.completion_tokens == 8
    assert server("/health").status == 200


def begin_upload(server, body):
    """A request that is under way until its body is sent."""
    headers = {"Content-Length": str(len(body)), "Expect": "100-continue"}
    connection = server.send(CHAT, b"", headers)
    assert connection.sock.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 100"
    return connection


def test_a_lost_device_fails_the_stream_the_health_check_and_the_process(serve, model):
    server = serve(model, *MOCK, "-o", "mock.lose_run=5")
    keeps_it_up = begin_upload(server, b"{}")
    *chunks, last = server(CHAT, ENDLESS | {"stream": True}).events
    assert "told to lose the device" in last["error"]["message"]
    assert not any(chunk["choices"][0]["finish_reason"] for chunk in chunks)
    health = server("/health")
    assert (health.status, health.json["status"]) == (503, "failed")
    keeps_it_up.close()
    assert server.process.wait(PATIENCE) == 1


def test_while_the_model_loads(serve, model):
    never = ["--backend", mock_module("hang"), "-o", f"backend.probe_timeout={PATIENCE}"]
    server = serve(model, *never, "-o", "server.heartbeat=0.02", ready=False)
    health = server("/health")
    assert (health.status, health.json["status"]) == (503, "loading")
    stream = server.chat(stream=True)
    assert next(stream).choices[0].delta.role and next(stream).choices[0].delta.to_dict() == {}
    server.kill()


def test_a_signal_cancels_a_load(serve, model, tmp_path):
    """The backend is chosen automatically, and the CPU must not be tried next."""
    shutil.copy(mock_module("mock"), tmp_path)
    flags = ["--backend", "auto", "-o", f"backend.backend_path={tmp_path}", "-o", "backend.probe=0"]
    server = serve(model, *flags, "-o", "mock.endless_load=1", ready=False)
    server.logged("loading until cancelled")
    server.process.send_signal(signal.SIGTERM)
    assert server.process.wait(PATIENCE) == 0
    assert "is ready" not in server.log and "error" not in server.log


def test_a_signal_cancels_the_self_test(serve, model):
    stuck = ["--backend", mock_module("mock"), "-o", f"mock.delay_ms={10 * PATIENCE * 1000}"]
    server = serve(model, *stuck, "-o", f"backend.probe_timeout={2 * PATIENCE}", ready=False)

    def testing():
        listed = subprocess.run(["pgrep", "-f", "-g", str(server.process.pid), "self-test"])
        return listed.returncode == 0

    until(testing)
    server.process.send_signal(signal.SIGTERM)
    assert server.process.wait(PATIENCE) == 0 and not testing()
    assert "error" not in server.log


def test_a_model_that_cannot_be_loaded(zinc, serve, model):
    failing = [*MOCK, "-o", "mock.fail_create=1"]
    assert "told to fail" in zinc.error("serve", model, "-p", 0, *failing)
    flags = [f"model.good.path={model}", f"model.bad.path={model}", "model.bad.backend.device=9"]
    server = serve(*(f"-o={flag}" for flag in flags))
    assert (
        server(CHAT, {"model": "bad", "messages": HELLO}).error(500)["code"] == "model_not_loaded"
    )
    assert server.chat(model="good").model == "good"


def test_sigterm_lets_requests_finish(serve, model):
    server = serve(model)
    body = json.dumps(ENDLESS | {"max_tokens": 20, "stream": True}).encode()
    under_way = begin_upload(server, body)
    server.process.terminate()
    until(lambda: server("/health").json["status"] == "draining")
    assert server(CHAT, ENDLESS).error(503)["code"] == "shutting_down"
    under_way.send(body)
    assert receive(under_way).events[-2]["choices"][0]["finish_reason"] == "length"
    assert server.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("timeout", [0, 3600])
def test_the_timeout_or_a_second_signal_ends_the_draining(serve, model, timeout):
    server = serve(model, *SLOW, "--parallel", 1, "-o", f"server.drain_timeout={timeout}")
    running = server.send(CHAT, ENDLESS | {"stream": True})
    server.wait_for_load(1)
    queued = server.send(CHAT, ENDLESS)
    server.wait_for_load(1, 1)
    server.process.terminate()
    if timeout:
        server.logged("stopping after")
        server.process.terminate()
    assert receive(running).events[-1]["error"]["code"] == "shutting_down"
    assert receive(queued).error(503) and server.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("waiting", [False, True])
def test_a_second_signal_ends_a_server_that_is_stuck(serve, model, waiting):
    never = ["--backend", mock_module("hang"), "-o", f"backend.probe_timeout={10 * PATIENCE}"]
    server = serve(model, *never, ready=False)
    if waiting:
        server.send(CHAT, ENDLESS)
    server.wait_for_load(0, int(waiting))
    try:
        until(lambda: server.process.terminate() or server.process.poll() is not None)
        assert server.process.returncode == -signal.SIGTERM
    finally:
        with contextlib.suppress(ProcessLookupError):
            server.kill()


def test_named_models_take_turns(serve, model, tiny_model, tmp_path):
    (tmp_path / "zinc.ini").write_text(
        f"[model]\ncontext = 512\n[model.One-1.5B]\npath = {model}\nsampling.max_tokens = 3\n"
        f"[model.two]\npath = {tiny_model()}\ncontext = 128\nsampling.max_tokens = 5\n"
    )
    server = serve("two", "--config", tmp_path / "zinc.ini")
    rows = [(row.id, row.context_length, row.active) for row in server.client.models.list()]
    assert rows == [("two", 128, True), ("One-1.5B", 512, False)]

    def ask(name):
        reply = server.chat(model=name, max_tokens=None, extra_body=ON)
        return reply.model, reply.usage.completion_tokens

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, ["one-1.5b", "two"] * 2)) == [("One-1.5B", 3), ("two", 5)] * 2
    with pytest.raises(openai.NotFoundError):
        ask("three")
    assert ask("two") == ask("") == ask("claude-opus") == ask("gpt-5")


def test_a_models_row_is_the_same_before_it_is_loaded(serve, model):
    flags = [f"model.a.path={model}", f"model.org/b.path={model}", "scheduler.kv_tokens=128"]
    server = serve(*(f"-o={flag}" for flag in flags))
    before = server.client.models.retrieve("org/b")
    assert (before.id, before.context_length, before.active) == ("org/b", 128, False)
    assert list(server.client.models.list())[1] == before
    server.chat(model="org/b")
    after = server.client.models.retrieve("ORG/B")
    assert (after.context_length, after.active) == (128, True)
    assert server("/v1/models/c").error(404)["code"] == "model_not_found"


def test_the_service_does_not_restart_for_ever(zinc, tmp_path):
    unit = configparser.ConfigParser()
    unit.read(REPO / "conf/zinc.service")
    zinc.error(
        "serve", "-o", "server.prot=1", status=int(unit["Service"]["RestartPreventExitStatus"])
    )
    zinc.error("serve", "-m", tmp_path / "absent.gguf", status=1)
    burst, interval = (int(unit["Unit"][f"StartLimit{key}"]) for key in ("Burst", "IntervalSec"))
    assert burst * int(unit["Service"]["RestartSec"]) < interval


def test_the_load_generator(server):
    command = [sys.executable, "-S", REPO / "bench/serve/load.py", server.url, "--clients", "1,6"]
    command += ["--requests", "2", "--words", "9", "--tokens", "7", "--ignore-eos", "--json"]
    lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    rows = [json.loads(line) for line in lines]
    assert [(r["clients"], r["requests"], r["tokens"]) for r in rows] == [(1, 2, 14), (6, 12, 84)]
    assert all(r["first_p50_ms"] <= r["latency_p50_ms"] <= r["latency_p95_ms"] for r in rows)


@pytest.fixture
def nginx(tmp_path):
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if not program:
        pytest.skip("nginx is not installed")
    started = []

    def start(first, second):
        # Bound but not listening, this keeps the port from everyone but nginx, which names it.
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        example = (REPO / "conf/nginx.conf").read_text()
        for old, new in ((8080, port), (8081, first.port), (8082, second.port)):
            assert f"127.0.0.1:{old}" in example
            example = example.replace(f"127.0.0.1:{old}", f"127.0.0.1:{new}")
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
        (tmp_path / "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}"
            f"http {{ access_log off; {folders}\n{example}}}"
        )
        command = [program, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
        with holder:
            started.append(subprocess.Popen(command))
            until(lambda: (tmp_path / "nginx.pid").exists() or started[-1].poll() is not None)
        return client_of(port)

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_nginx_keeps_conversations_together_and_outlives_a_server(serve, model, nginx):
    servers = [serve(model), serve(model)]
    client = nginx(*servers)

    def ask(session):
        before = servers[1].metric("requests_total")
        named = {"X-Session-Id": f"session {session}"}
        stream = client.chat.completions.create(
            model="any", messages=HELLO, max_tokens=2, stream=True, extra_headers=named
        )
        assert list(stream)[-1].choices[0].finish_reason
        return servers[1].metric("requests_total") - before

    homes = [ask(session) for session in range(32)]
    assert set(homes) == {0, 1} and [ask(session) for session in range(32)] == homes
    keeps_it_up = begin_upload(servers[0], b"{}")
    servers[0].process.terminate()
    servers[0].logged("stopping after")
    assert ask(homes.index(0)) == 1
    keeps_it_up.close()
    assert servers[0].process.wait(PATIENCE) == 0
    assert all(ask(session) == 1 for session in range(32))
