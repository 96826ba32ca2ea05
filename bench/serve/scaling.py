#!/usr/bin/env python3
"""Checks that a server's work on a request grows in step with its size, for each of its models.

Each request is timed whole and at a tenth of its size. That covers parsing, the template, the
tokenizer and compiling tools' schemas. The model never runs: the request is refused at the last
step, for its length or else for an output format that no value fits.
"""

import argparse
import http.client
import json
import random
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

Body = dict[str, Any]


def ask(text: str) -> Body:
    return {"messages": [{"role": "user", "content": text}]}


def prose(size: int) -> Body:
    words = "the quick brown fox isn't here, 1234 Grüße 你好 f(x);\n def\t"
    return ask(" ".join(random.Random(1).choices(words.split(" "), k=size // 5)))


def tool(number: int) -> Body:
    members = {
        f"path_{number}": {"type": "string", "description": "Where it is."},
        "line": {"type": "integer", "minimum": 0, "maximum": 1000 + number},
        "mode": {"type": "string", "enum": ["read", "write"]},
    }
    parameters = {"type": "object", "properties": members, "required": ["line"]}
    function = {"name": f"f{number}", "description": "Does it.", "parameters": parameters}
    return {"type": "function", "function": function | {"strict": True}}


def turns(count: int) -> Body:
    roles = ["user", "assistant"] * (count // 2) + ["user"]
    return {"messages": [{"role": x, "content": f"Message {i}."} for i, x in enumerate(roles)]}


def calls(count: int) -> Body:
    """An agent's history: calls with their results, and now and then a new question."""
    messages = ask("Fix it.")["messages"]
    for i in range(count // 2):
        if i % 10 == 9:
            messages += [{"role": "assistant", "content": "Done."}, *ask(f"Task {i}.")["messages"]]
        call = {"id": f"c{i}", "function": {"name": "f0", "arguments": '{"line": 1}'}}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"c{i}", "content": "Nothing here."})
    return {"messages": [{"role": "system", "content": "Be brief."}, *messages], "tools": [tool(0)]}


def tools(count: int) -> Body:
    return ask("Hi") | {"tools": [tool(i) for i in range(count)]}


def repeated(character: str) -> Callable[[int], Body]:
    return lambda size: ask(f"x{character * (size // len(character.encode()))}x")


CASES: dict[str, tuple[Callable[[int], Body], int]] = {
    "10 MB of prose": (prose, 10**7),
    **{f"1 MB of {c!r}": (repeated(c), 10**6) for c in 'aA1 \n<"中'},
    "2,000 messages": (turns, 2000),
    "1,000 calls": (calls, 2000),
    "200 tools": (tools, 200),
}


def seconds(url: str, body: Body, repeats: int, clock: int) -> float:
    """The mean, after a first try that opens the model's file."""
    data, address = json.dumps(body, ensure_ascii=False).encode(), urlsplit(url)
    connection, ends = http.client.HTTPConnection(address.netloc), []
    for _ in range(1 + repeats):
        connection.request("POST", f"{address.path}/chat/completions", data)
        text = connection.getresponse().read().decode()
        if "context_length_exceeded" not in text and "no value" not in text:
            raise SystemExit(f"{body['model']}: {text}")
        ends.append(time.clock_gettime(clock))
    connection.close()
    return (ends[-1] - ends[0]) / repeats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="such as http://127.0.0.1:8080/v1")
    parser.add_argument("--models", default="", help="only those whose names start so")
    parser.add_argument("--cases", default="", help="only those whose names have this text")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--pid", type=int, help="the server's, to count its processor time (Linux)")
    args = parser.parse_args()
    clock = ~args.pid << 3 | 2 if args.pid else time.CLOCK_MONOTONIC  # as clock_getcpuclockid
    connection = http.client.HTTPConnection(urlsplit(args.url).netloc)
    connection.request("GET", f"{urlsplit(args.url).path}/models")
    models = [
        row
        for row in json.load(connection.getresponse())["data"]
        if row["id"].startswith(args.models)
    ]
    print(f"{'model':32} {'request':16} {'tenth_ms':>9} {'whole_ms':>9} {'ratio':>6}")
    for name, (make, size) in ((k, v) for k, v in CASES.items() if args.cases in k):
        bodies = [make(size // 10), make(size)]
        for model in models:
            if "tools" in bodies[0] and not model["supports_tools"]:
                continue
            fields = {"model": model["id"], "json_schema": False}
            tenth = 1e3 * seconds(args.url, bodies[0] | fields, 10 * args.repeats, clock)
            whole = 1e3 * seconds(args.url, bodies[1] | fields, args.repeats, clock)
            print(f"{model['id']:32.32} {name:16} {tenth:9.1f} {whole:9.1f} {whole / tenth:6.1f}")


if __name__ == "__main__":
    main()
