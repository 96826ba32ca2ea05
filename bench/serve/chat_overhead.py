#!/usr/bin/env python3
"""Compares a server's processor time for a long chat with that for the same text as a completion.

For each template it serves a tiny model with the vocabulary of a real model.
That covers reading the body, conversation repair, the template and the tokenizer. The models never
run: each request is refused at the last step, for an output format that no value fits. Linux only.
"""

import argparse
import http.client
import json
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "tests/models")]

from harness import BUILD, Zinc  # noqa: E402
from reference_forward import read_gguf  # noqa: E402
from scripting import FORMATS  # noqa: E402
from serving import CHAT, Server  # noqa: E402
from variants import Variant  # noqa: E402

Body = dict[str, Any]

MEMBERS = {"path": {"type": "string", "description": "Which file."}}
PARAMETERS = {"type": "object", "properties": MEMBERS, "required": ["path"]}
READ = {"name": "read", "description": "Reads a file.", "parameters": PARAMETERS}
# What a real model of each format has as special tokens, beyond those that its replies use.
MARKERS = (
    "<|im_start|> <|im_end|> <tool_response> </tool_response> <|turn> <|tool> <tool|> "
    "<tool_response|> <|start_header_id|> <|end_header_id|>"
)


def write_model(path: Path, vocabulary: Path, template: Path) -> None:
    source = template.read_text()
    given: Any = read_gguf(vocabulary)[0]
    names = list(given["tokenizer.ggml.tokens"])
    types = list(map(int, given["tokenizer.ggml.token_type"]))
    special = " ".join([MARKERS, *(f"{f.controls} {f.markers}" for f in FORMATS.values())])
    added = sorted({name for name in special.split() if name in source} - set(names))
    model = Variant.of("qwen2")
    model.keys |= {f"tokenizer.ggml.{k}": given[f"tokenizer.ggml.{k}"] for k in ("pre", "merges")}
    model.keys |= {"tokenizer.ggml.tokens": names + added, "tokenizer.chat_template": source}
    model.keys["tokenizer.ggml.token_type"] = types + [3] * len(added)
    for tensor in model.tensors:
        if tensor.name in ("token_embd.weight", "output.weight"):
            tensor.shape = (tensor.shape[0], len(names) + len(added))
    model.write(path)


def agent_history(n_calls: int, size: int) -> list[Body]:
    """Its results are lines of Python's own library, and every tenth follows a new question."""
    files = sorted(Path(random.__file__).parent.glob("*.py"))
    code = "".join(path.read_text(errors="replace") for path in files)[:size]
    messages: list[Body] = [{"role": "system", "content": "You are a careful engineer."}]
    for i in range(n_calls):
        if i % 10 == 0:
            messages += [{"role": "assistant", "content": "That is done."}] * (i > 0)
            messages.append({"role": "user", "content": f"Now fix fault {i}."})
        function = {"name": "read", "arguments": json.dumps({"path": f"src/{i}.py"})}
        call = {"id": f"call_{i}", "type": "function", "function": function}
        result = code[size * i // n_calls : size * (i + 1) // n_calls]
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return messages


def milliseconds(
    server: Server, connection: http.client.HTTPConnection, path: str, data: bytes
) -> float:
    clock = ~server.process.pid << 3 | 2  # as clock_getcpuclockid gives it
    before = time.clock_gettime(clock)
    connection.request("POST", path, data)
    text = connection.getresponse().read().decode()
    if "no value" not in text:
        raise SystemExit(text)
    return 1e3 * (time.clock_gettime(clock) - before)


def compare(server: Server, model: str, messages: list[Body], rounds: int) -> list[float]:
    """The medians of the chat, of the completion, and of their ratio, over alternating rounds."""
    tools = [{"type": "function", "function": READ}]
    text = server.prompt(messages, model=model, tools=tools)
    bodies: dict[str, Body] = {
        CHAT: {"messages": messages, "tools": tools},
        "/v1/completions": {"prompt": text},
    }
    requests = [
        (path, json.dumps(body | {"model": model, "json_schema": False}).encode())
        for path, body in bodies.items()
    ]
    connection = server.connect()
    pairs = [[milliseconds(server, connection, *r) for r in requests] for _ in range(rounds)]
    return [
        statistics.median(column) for column in zip(*((a, b, a / b) for a, b in pairs), strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vocabulary", type=Path, help="a GGUF file with byte-level BPE")
    parser.add_argument("templates", type=Path, nargs="+", help="chat templates that have tools")
    parser.add_argument("--zinc", type=Path, default=BUILD / "bin/zinc")
    parser.add_argument("--bytes", type=int, default=360_000, help="of all the tool results")
    parser.add_argument("--calls", default="1,300", help="how many share those bytes")
    parser.add_argument("--rounds", type=int, default=21)
    args = parser.parse_args()
    print(f"{'template':36} {'messages':>8} {'chat_ms':>8} {'text_ms':>8} {'ratio':>6}")
    for template in args.templates:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_model(folder / "model.gguf", args.vocabulary, template)
            zinc = Zinc(args.zinc, Zinc.at_home(folder).env)
            flags = [f"-o=model.tiny.path={folder / 'model.gguf'}", "--parallel", 1]
            server = Server(zinc, folder / "log", *flags, "-c", 2 * args.bytes)
            try:
                for n_calls in map(int, args.calls.split(",")):
                    messages = agent_history(n_calls, args.bytes)
                    chat, text, ratio = compare(server, "tiny", messages, args.rounds)
                    row = f"{len(messages):8} {chat:8.1f} {text:8.1f} {ratio:6.2f}"
                    print(f"{template.stem:36.36} {row}", flush=True)
            finally:
                server.close()


if __name__ == "__main__":
    main()
