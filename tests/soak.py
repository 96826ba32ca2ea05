#!/usr/bin/env python3
"""A long run of the server on loopback, against clients that do everything at once.

The server has three small random models, with full attention, a window and recurrent state, on the
mock GPU and in a pool so small that requests are paused and prefixes spill. The mock computes on
the reference path, where a request's logits are the same in any batch. So each answer, logprobs
included, must equal that of a second server which runs one request at a time and caches nothing.

Clients work in rounds. After each the server must be idle and hold no pages, and the run sleeps to
keep to its share of a core. It needs Linux's /proc.
"""

import argparse
import contextlib
import http.client
import itertools
import json
import os
import random
import re
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median_low
from typing import Any

sys.path.append(str(Path(__file__).parent / "models"))

from harness import Zinc
from scripting import FORMATS
from serving import CHAT, MOCK, PATIENCE, Reply, Server, receive
from variants import Variant

SMALL = {"embd": 32, "ff": 32, "heads": 1, "kv_heads": 1, "head_dim": 32}
MODELS: dict[str, dict[str, Any]] = {
    "qwen3": {"layers": 1},
    "gemma3": {"layers": 2, "period": 2},
    "qwen35": {"layers": 2, "period": 2, "delta_heads": 1, "head_dim": 64},
}
CONTEXT = 2048
ROUNDS_PER_MODEL = 4  # in the last of which a few clients ask for the others
CYCLE = ROUNDS_PER_MODEL * len(MODELS)
SETTLING_SECONDS = 1.5  # an idle server returns its free memory within a second
MEMORY_SLACK_KIB = 1024

PATH = {"type": "string", "maxLength": 6}
# What must agree in two replies, wherever it stands in them.
COMPARED = {"content", "text", "delta", "reasoning_content", "name", "arguments", "partial_json"}
COMPARED |= {"logprob", "token_logprobs", "finish_reason", "stop_reason"}
COMPARED |= {"prompt_tokens", "completion_tokens", "output_tokens"}
BAD: list[tuple[str, Any, int]] = [
    (CHAT, b'{"messages": [', 400),
    (CHAT, b"\xff\xfe" * 4000, 400),
    (CHAT, {"messages": 7}, 400),
    (CHAT, {"messages": [{"role": "user", "content": "a b " * CONTEXT}]}, 400),
    (CHAT, {"messages": [{"role": "user", "content": "a"}], "model": "absent"}, 404),
    (CHAT, {"messages": [{"role": "user", "content": "a"}], "json_schema": {"$ref": "#/x"}}, 400),
    ("/v1/completions", {"prompt": [1 << 30]}, 400),
    ("/v1/messages", {"messages": [{"role": "nobody"}]}, 400),
    ("/v1/absent", {}, 404),
]


def essence(reply: Reply) -> dict[str, str]:
    """What a reply says, without its ids and times, or where a stream was cut into events."""
    assert reply.status == 200, reply.text
    found: dict[str, str] = defaultdict(str)

    def visit(key: str, value: Any) -> None:
        assert key != "error" or value is None, reply.text
        if isinstance(value, dict):
            for item in value.items():
                visit(*item)
        elif isinstance(value, list):
            for element in value:
                visit(key, element)
        elif key in COMPARED and value not in (None, ""):
            found[key] += value if isinstance(value, str) else f"{value} "

    events = re.findall(r"^data: (\{.*)$", reply.text, re.MULTILINE)
    visit("", [json.loads(text) for text in events or [reply.text]])
    assert found.keys() & {"completion_tokens", "output_tokens"}, reply.text
    return found


def send(server: Server, path: str, body: Any) -> http.client.HTTPConnection:
    """Unlike the server's own method, this keeps no list of connections."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port, PATIENCE)
    connection.request("POST", path, body if isinstance(body, bytes) else json.dumps(body).encode())
    return connection


class Client:
    def __init__(self, seed: str, server: Server, judges: dict[str, Server]) -> None:
        self.random = random.Random(seed)
        self.server, self.judges = server, judges
        self.history: list[dict[str, str]] = []

    def words(self, most: int) -> str:
        size = self.random.randint(most // 2, most)
        return "".join(self.random.choices("abcdefghij  .", k=size))

    def request(self, model: str, **fields: Any) -> dict[str, Any]:
        return {
            "model": model,
            "messages": [{"role": "user", "content": self.words(40)}],
            "max_tokens": self.random.randint(1, 40),
            "temperature": self.random.choice([0, 1]),
            "seed": self.random.randrange(1 << 30),
            "logprobs": self.random.random() < 0.7,
            "stream": self.random.random() < 0.5,
            "stream_options": {"include_usage": True},
        } | fields

    def ask(self, path: str, body: dict[str, Any]) -> dict[str, str]:
        got = essence(receive(send(self.server, path, body)))
        want = essence(receive(send(self.judges[body["model"]], path, body)))
        assert got == want, f"{path} {body}\n  got {got}\n  but alone {want}"
        return got

    def turn(self, model: str) -> None:
        if not 0 < len(self.history) < 6:
            self.history = [{"role": "system", "content": "Everyone shares this prefix. " * 5}]
        self.history.append({"role": "user", "content": self.words(30)})
        said = self.ask(CHAT, self.request(model, messages=self.history))
        self.history.append({"role": "assistant", "content": said["content"][:12]})

    def long_prompt(self, model: str) -> None:
        body = self.request(model, prompt=self.words(CONTEXT - 250), logprobs=1, ignore_eos=True)
        self.ask("/v1/completions", body | {"max_tokens": 200})

    def tool_call(self, model: str) -> None:
        name = f"tool_{self.random.randrange(1 << 20)}"
        schema = {"type": "object", "properties": {"path": PATH}, "required": ["path"]}
        function = {"name": name, "parameters": schema | {"additionalProperties": False}}
        body = self.request(model, tools=[{"type": "function", "function": function}])
        body |= {"tool_choice": "required", "parallel_tool_calls": False, "max_tokens": 300}
        said = self.ask(CHAT, body | {"thinking_budget": 4})
        assert said["name"] == name and list(json.loads(said["arguments"])) == ["path"], said

    def other_api(self, model: str) -> None:
        usual = {"model": model, "temperature": 0, "stream": self.random.random() < 0.5}
        messages = [{"role": "user", "content": self.words(80)}]
        if self.random.random() < 0.5:
            self.ask("/v1/messages", usual | {"messages": messages, "max_tokens": 16})
        else:
            self.ask("/v1/responses", usual | {"input": messages, "max_output_tokens": 16})

    def disconnect(self, model: str) -> None:
        """In the upload, at once, or in the answer."""
        body = self.request(model, stream=True, ignore_eos=True, max_tokens=500)
        moment = self.random.randrange(3)
        if moment == 0:
            connection = http.client.HTTPConnection("127.0.0.1", self.server.port, PATIENCE)
            connection.request("POST", CHAT, b'{"messages', {"Content-Length": "999"})
        else:
            connection = send(self.server, CHAT, body)
        if moment == 2:
            with connection.getresponse() as response:
                assert response.status == 200
                response.read(self.random.randrange(1500))
        connection.close()

    def bad_request(self, model: str) -> None:
        path, body, status = self.random.choice(BAD)
        body = {"model": model} | body if isinstance(body, dict) else body
        reply = receive(send(self.server, path, body))
        assert reply.status == status and reply.json["error"]["message"], reply.text

    def act(self, model: str, strays: float) -> str:
        if self.random.random() < strays:
            model = self.random.choice(list(MODELS))
        weights = {self.turn: 12, self.long_prompt: 2, self.tool_call: 4, self.other_api: 4}
        weights |= {self.disconnect: 6, self.bad_request: 4}
        (action,) = self.random.choices(list(weights), list(weights.values()))
        action(model)
        return action.__name__


def write_model(path: Path, architecture: str) -> Path:
    model = Variant.of(architecture, **SMALL | MODELS[architecture])
    model.keys["tokenizer.chat_template"] = FORMATS["hermes"].template()
    return model.write(path)


def cpu_seconds(servers: list[Server]) -> float:
    ticks = 0
    for server in servers:
        fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
        ticks += int(fields[11]) + int(fields[12])
    return time.process_time() + ticks / os.sysconf("SC_CLK_TCK")


def holdings(server: Server) -> dict[str, int]:
    process = Path(f"/proc/{server.process.pid}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    return {
        "resident_kib": int(status["VmRSS"].split()[0]),
        "threads": int(status["Threads"]),
        "descriptors": len(list((process / "fd").iterdir())),
    }


def check_idle(server: Server) -> dict[str, int]:
    """A request that was abandoned at once may arrive late, so this allows the server some time."""
    deadline = time.monotonic() + PATIENCE
    held = ["requests_running", "requests_waiting", "requests_paused"]
    held += ["kv_used_tokens", "kv_window_used_tokens", "recurrent_used_states"]
    while True:
        stats: dict[str, int] = server("/stats").json
        if not any(stats[name] for name in held):
            break
        assert time.monotonic() < deadline, f"with no clients, the server has {stats}"
        time.sleep(0.05)
    assert not re.search(r'status="5', metrics := server("/metrics").text), metrics
    assert not re.search(r"^error.*", server.log, re.MULTILINE), server.log[-4000:]
    return stats


def check_flat(samples: list[dict[str, int]]) -> dict[str, list[int]] | None:
    """After the first quarter of the samples, the median of the later half may be no higher than
    that of the earlier. None if there are too few to tell."""
    warm = samples[len(samples) // 4 :]
    if len(warm) < 6:
        return None
    halves = warm[: len(warm) // 2], warm[len(warm) // 2 :]
    figures = {}
    for name in samples[0]:
        slack = MEMORY_SLACK_KIB if name == "resident_kib" else 0
        early, late = figures[name] = [median_low(x[name] for x in half) for half in halves]
        assert late <= early + slack, f"{name} grew from {early} to {late}"
    return figures


def soak(folder: Path, seconds: float, n_clients: int, share: float, seed: int) -> dict[str, Any]:
    """Runs for that long, and on to the end of a model's rounds. Returns what happened."""
    zinc = Zinc.at_home(folder / "home")
    paths = {name: write_model(folder / f"{name}.gguf", name) for name in MODELS}
    with contextlib.ExitStack() as stack:

        def start(name: str, *settings: str, flags: list[Any]) -> Server:
            options = [f"-o={setting}" for setting in settings]
            server = Server(zinc, folder / f"{name}.log", "-c", CONTEXT, *flags, *options)
            stack.callback(server.close)
            return server

        alone = ["scheduler.prefix_cache=0", "speculation.lookup=0", "cpu.reference=1"]
        judges = {x: start(x, *alone, flags=[paths[x], "--parallel", 1]) for x in MODELS}
        tight = [f"scheduler.kv_tokens={CONTEXT}", "scheduler.cache_ram_mib=1"]
        tight += ["scheduler.step_tokens=128", *(f"model.{x}.path={paths[x]}" for x in MODELS)]
        server = start("server", *tight, flags=[*MOCK, "--parallel", 16])
        clients = [Client(f"{seed} {i}", server, judges) for i in range(n_clients)]
        pool = stack.enter_context(ThreadPoolExecutor(n_clients))

        counts: Counter[str] = Counter()
        samples = []
        everyone = [server, *judges.values()]
        began, cpu_before = time.monotonic(), cpu_seconds(everyone)
        for number in itertools.count():
            tenure, step = divmod(number, ROUNDS_PER_MODEL)
            model = list(MODELS)[tenure % len(MODELS)]
            strays = 0.3 * (step == ROUNDS_PER_MODEL - 1)
            actions = [pool.submit(client.act, model, strays) for client in clients]
            counts.update(action.result() for action in actions)
            stats = check_idle(server)
            if step == ROUNDS_PER_MODEL - 2:  # a switch restarts these counters
                kept = ("cache_hits_total", "pauses_total", "cache_restored_bytes_total")
                counts.update({name: stats[name] for name in kept})
            busy = cpu_seconds(everyone) - cpu_before
            time.sleep(max(0, began + busy / share - time.monotonic()))
            elapsed = time.monotonic() - began
            if number % CYCLE == CYCLE - 2:  # always with the same model loaded
                time.sleep(SETTLING_SECONDS)
                samples.append(holdings(server))
                print(f"{elapsed:.0f} s, {number + 1} rounds: {samples[-1]}", file=sys.stderr)
            if elapsed >= seconds and strays:
                break
        counts["model_loads"] = server.log.count(" is ready")
    totals = {"seconds": round(elapsed), "cpu_seconds": round(busy, 1), "rounds": number + 1}
    return totals | {"counts": counts, "early_and_late": check_flat(samples)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=1200, help="how long to run")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--share", type=float, default=1 / 3, help="of a core, for all processes")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="zinc-soak-") as folder:
        print(json.dumps(soak(Path(folder), args.seconds, args.clients, args.share, args.seed)))


if __name__ == "__main__":
    main()
