#!/usr/bin/env python3
"""Records what a release offers to programs: its settings, its flags, and the fields that its
documented commands and requests give. A later build must still have all of it.

    tests/upgrade_surface.py ../zinc-old/build/bin/zinc >tests/upgrade/VERSION.json
"""

import contextlib
import json
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parent / "models"))

from harness import Zinc
from scripting import FORMATS
from serving import CHAT, HELLO, Server, small_model

# Each runs in a folder with the files that it names. Of one with --json, the fields count too.
COMMANDS = [
    "--version --json",
    "check m.gguf --no-self-test --json",
    "run m.gguf hi -n 2 --temp 0 --system-prompt s --top-k 3 --seed 1",
    "run m.gguf --prompt hi -n 2 --raw --graph-dot g.dot --graph-report g.json",
    "-m m.gguf --prompt hi -n 2 --chat",
    "bench m.gguf --pp 2 --tg 2 --depth 0 --batch 1 --runs 1 --json",
    "logits m.gguf --tokens ids.txt --out out.f32 --chunk 1",
    "perplexity m.gguf --file ids.txt --against reference --json",
    "model list --json",
    "model info m.gguf --json",
    "tokenize m.gguf --file ids.txt --no-bos --no-special",
    "template --template ids.txt --vars vars.json --now 2026-01-05T00:00:00",
    "backend list",
    "backend test cpu --filter matmul/q4_k/odd --seed 1",
    "help man",
]

DEFAULTS = "defaults"  # These may change, but an ini file that has the old ones must still open.
SCHEMA = {"type": "object", "properties": {}, "additionalProperties": False}
FUNCTION = {"name": "f", "parameters": SCHEMA}
SHORT = {"model": "any", "temperature": 0, "ignore_eos": True, "max_tokens": 3}
CALLING = {"model": "any", "temperature": 0, "max_tokens": 99}
ANSWERED: dict[str, tuple[str, dict[str, Any]]] = {
    "chat": (CHAT, SHORT | {"messages": HELLO, "logprobs": True, "top_logprobs": 1, "stop": "§"}),
    "chat call": (
        CHAT,
        CALLING
        | {"messages": HELLO, "tools": [{"type": "function", "function": FUNCTION}]}
        | {"tool_choice": "required", "parallel_tool_calls": False, "thinking_budget": 1},
    ),
    "completion": ("/v1/completions", SHORT | {"prompt": [40, 41], "logprobs": 0}),
    "generate": ("/generate", SHORT | {"prompt": "a"}),
    "response": ("/v1/responses", SHORT | {"input": "a", "max_output_tokens": 3}),
    "response call": (
        "/v1/responses",
        CALLING
        | {"input": HELLO, "tools": [{"type": "function"} | FUNCTION], "tool_choice": "required"}
        | {"parallel_tool_calls": False, "reasoning": {"effort": "none"}},
    ),
    "message": ("/v1/messages", SHORT | {"messages": HELLO, "system": "s"}),
    "message call": (
        "/v1/messages",
        CALLING
        | {"messages": HELLO, "tools": [{"name": "f", "input_schema": SCHEMA}]}
        | {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
    ),
}
OTHERS: list[tuple[str, Any]] = [
    ("/v1/messages/count_tokens", {"messages": HELLO}),
    ("/tokenize", {"content": "a"}),
    ("/detokenize", {"tokens": [40]}),
    *((path, None) for path in ("/health", "/stats", "/v1/capabilities", "/v1/models")),
    (CHAT, {"messages": 7}),
    ("/v1/messages", {"messages": 7}),
    ("/v1/models/pull", {"model": "no such model"}),
    ("/v1/models/remove", {"model": "smollm2-135m"}),
    ("/v1/models/activate", {"model": "m.gguf"}),
    ("/v1/models/unload", {}),
]


def fields_of(value: Any, path: str = "") -> Iterator[str]:
    """Each field's path, with its type unless it is null. An event's fields come under its type."""
    if isinstance(value, list):
        for item in value:
            yield from fields_of(item, f"{path}[]")
    elif isinstance(value, dict):
        is_event = path == "[]" and "type" in value
        for key, member in value.items():
            yield from fields_of(member, f"{value['type'] if is_event else path}.{key}")
    elif value is not None:
        yield f"{path}:{'number' if type(value) in (int, float) else type(value).__name__}"
    yield from [path] * (value is None or value in ([], {}))


def run_commands(zinc: Zinc, folder: Path) -> Iterator[tuple[str, Iterator[str]]]:
    (folder / "ids.txt").write_text("1 2, 3")
    (folder / "vars.json").write_text("{}")
    with contextlib.chdir(folder):
        for line in COMMANDS:
            printed = zinc(*line.split(), "--backend", "cpu").stdout
            lines = printed.splitlines() if "--json" in line else []
            if lines:
                yield f"zinc {line}", fields_of(list(map(json.loads, lines)), "lines")
    yield "--graph-report", fields_of(json.loads((folder / "g.json").read_text()))


def send_requests(server: Server) -> Iterator[tuple[str, Iterator[str]]]:
    for name, (path, body) in ANSWERED.items():
        whole = server(path, body | {"stream": False})
        yield f"{name}: {whole.status}", fields_of(whole.json)
        stream = server(path, body | {"stream": True, "stream_options": {"include_usage": True}})
        events = [json.loads(x) for x in re.findall(r"^data: (\{.*)$", stream.text, re.M)]
        # These repeat the whole reply, whose fields are known by now.
        events = [{k: {} if k in ("response", "item") else v for k, v in x.items()} for x in events]
        yield f"{name}, streamed: {stream.status}", fields_of(events)
    yield "/metrics", iter(re.findall(r"^# TYPE (\w+) ", server("/metrics").text, re.M))
    for path, body in OTHERS:
        reply = server(path, body)
        yield f"{path}: {reply.status}", fields_of(reply.json)


def read_help(zinc: Zinc) -> Iterator[tuple[str, Iterator[str]]]:
    """A setting counts with each of its flags, variables and choices."""
    row = r"^\| `(.+?)` \|(.*?)\| (.*?) \| (.*?) \|"
    rows = re.findall(row, zinc("help", "settings").stdout, re.M)
    names = (f"{key}:{x}" for key, also, values, _ in rows for x in words_of(also, values))
    yield "settings", iter([*(row[0] for row in rows), *names])
    yield DEFAULTS, (f"{key}={default}" for key, _, _, default in rows if default)
    overview = zinc("--help").stdout
    for command in re.findall(r"^  ([a-z]+(?: [a-z]+)?) +[A-Z]", overview, re.M):
        own = re.split("Flags (?:for every|of set)", zinc(*command.split(), "--help").stdout)[0]
        flags = re.findall(r"^  (?:-\w+, )?(--[a-z-]+)", own, re.M)
        yield f"zinc {command}", (x for x in flags if all(f"`{x}`" not in row[1] for row in rows))


def words_of(also: str, values: str) -> list[str]:
    return re.findall("`(.+?)`", also) + (values.split(", ") if ", " in values else [])


def record(zinc: Zinc, folder: Path) -> dict[str, str]:
    model = small_model(folder / "m.gguf", FORMATS["hermes"].template())
    with contextlib.closing(Server(zinc, folder / "log", model, "-c", 1024)) as server:
        parts = [read_help(zinc), run_commands(zinc, folder), send_requests(server)]
        return {name: " ".join(sorted(set(found))) for part in parts for name, found in part}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        program = Zinc(Path(sys.argv[1]).resolve(), Zinc.at_home(Path(work, "home")).env)
        print(json.dumps(record(program, Path(work)), indent=0))
