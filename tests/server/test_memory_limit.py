"""The server under a limit on memory that the kernel enforces (ulimit -d), and large bodies."""

import contextlib
import json
import os
import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from capping import SANITIZED, Capped
from serving import CHAT, ENDLESS, HELLO, Server, until
from variants import Variant

TEXT = "/v1/completions"
MIB = 1 << 20


@pytest.fixture(scope="module")
def heavy(session_dir):
    """A page of its KV cache takes 1 MiB, but little work."""
    variant = Variant.of("qwen3", heads=16, kv_heads=16, head_dim=256)
    return variant.write(session_dir / "heavy.gguf")


@pytest.fixture
def capped(zinc, tmp_path):
    with contextlib.ExitStack() as stack:

        def start(mib, *args):
            limited = Capped(zinc.path, zinc.env, mib=mib, seconds=600)
            server = Server(limited, tmp_path / "capped.log", *args)
            return stack.enter_context(contextlib.closing(server))

        yield start


def large_body(mib):
    words = random.Random(1).choices(["alpha", "beta", "gamma", "delta"], k=1000)
    text = " ".join(words) * (mib * MIB // 5000)
    return json.dumps({"messages": [{"role": "user", "content": text[: mib * MIB]}]}).encode()


def fill_cache(server, seeds):
    """Each prompt leaves a page."""
    bodies = [{"prompt": random.Random(s).choices(range(256), k=8), "max_tokens": 1} for s in seeds]
    return [server(TEXT, body).status for body in bodies]


def peak_mib(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def processor_seconds(server):
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


@pytest.mark.skipif(SANITIZED, reason="a sanitized build cannot start under a limit")
def test_a_thousand_prompts_and_eight_large_bodies(capped, heavy):
    server = capped(512, heavy, "-c", 256)
    body = large_body(18)
    statuses = fill_cache(server, range(800))
    assert 64 * MIB < server.metric("cache_ram_bytes") <= 256 * MIB
    with ThreadPoolExecutor(9) as pool:
        more = pool.submit(fill_cache, server, range(800, 1000))
        replies = list(pool.map(lambda _: server(CHAT, body), range(8)))
    assert statuses + more.result() == [200] * 1000
    assert [reply.error(400)["code"] for reply in replies] == ["context_length_exceeded"] * 8
    assert server.chat().usage.completion_tokens > 0


@pytest.mark.skipif(SANITIZED, reason="a sanitized build cannot start under a limit")
def test_the_cache_gives_way_and_what_cannot_fit_is_refused(capped, heavy):
    server = capped(512, heavy, "-c", 256)
    assert fill_cache(server, range(300)) == [200] * 300
    full = server.metric("cache_ram_bytes")
    assert server(CHAT, large_body(26)).error(400)["code"] == "context_length_exceeded"
    assert server.metric("cache_ram_bytes") < full <= 256 * MIB
    assert "MiB of memory" in server(CHAT, large_body(60)).error(413)["message"]
    assert fill_cache(server, range(300, 310)) == [200] * 10


def test_bodies_in_flight_share_one_budget(serve, model):
    server = serve(model, "-c", 256, "--parallel", 1, "-o", "server.queue=0")
    # A sanitized build is so slow that the last large body would wait too long, and get 429.
    before, body = peak_mib(server), large_body(4 if SANITIZED else 18)
    with ThreadPoolExecutor(8) as pool:
        assert [reply.status for reply in pool.map(lambda _: server(CHAT, body), range(8))] == [
            400
        ] * 8
    assert SANITIZED or peak_mib(server) - before < 400


def test_bodies_that_are_only_announced_hold_nothing(serve, model):
    server = serve(model, "-c", 256)
    for _ in range(16):
        server.raw().sendall(b"POST /tokenize HTTP/1.1\r\nContent-Length: 60000000\r\n\r\n{")
    padded = {"messages": HELLO, "max_tokens": 1, "padding": "x" * 2 * MIB}
    assert server(CHAT, padded).status == 200


def test_a_full_budget_turns_large_bodies_away_and_lets_small_ones_in(serve, model):
    flags = ["-c", 1 << 17, "--parallel", 8, "-o", "server.client_timeout=3"]
    server = serve(model, *flags)
    body = json.dumps(ENDLESS | {"padding": "x" * 60 * MIB}).encode()
    for count in (1, 2):
        server.send(CHAT, body)
        server.wait_for_load(count)
    small = {"messages": HELLO, "max_tokens": 1, "padding": "x" * 200_000}
    assert server(CHAT, small).status == 200
    assert server(CHAT, body).error(429)["code"] == "memory_full"


SLOW_TEMPLATE = """{% if messages[0].content == 'slow' %}{% for i in range(5000) %}
    {%- for j in range(5000) %}{% set x = j + i %}{% endfor %}{% endfor %}{% endif %}hello"""


@pytest.mark.parametrize("work", ["tokenizing", "rendering"])
def test_work_stops_with_its_client(serve, tmp_path, work):
    """Whole, the work takes several seconds. It is processor time that is measured."""
    variant = Variant.of("qwen2")
    variant.keys["tokenizer.chat_template"] = SLOW_TEMPLATE
    tokens, types, merges = (
        variant.keys[f"tokenizer.ggml.{x}"] for x in ("tokens", "token_type", "merges")
    )
    for power in range(8):
        run = "~" * 2**power
        tokens[300 + power], types[300 + power] = run * 2, 1
        merges[300 - 256 + power] = f"{run} {run}"
    del merges[300 - 256 + 8 :]
    server = serve(variant.write(tmp_path / "model.gguf"), "-c", 256)
    slow = {"messages": [{"role": "user", "content": "slow"}]}
    start = processor_seconds(server)
    if work == "tokenizing":
        leaving = server.send(TEXT, {"prompt": "~" * 32 * MIB})
    else:
        leaving = server.send(CHAT, slow)
    until(lambda: processor_seconds(server) > start + 0.3)
    leaving.close()
    until(lambda: 'zinc_http_responses_total{status="4' in server("/metrics").text)
    assert server.metric('http_responses_total{status="499"}') == 1
