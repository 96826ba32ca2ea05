#!/usr/bin/env python3
"""Checks that a server's work on a request grows in step with its size, for each of its models.

Each request is timed whole and at a tenth of its size. That covers parsing, the template, the
tokenizer, decoding images and compiling tools' schemas. The model never runs: the request is
refused at the last step, for its length, for an output format that no value fits, or for its last
text.
"""

import argparse
import base64
import http.client
import json
import random
import struct
import time
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import urlsplit

Body = dict[str, Any]
EMBED, SEES = "/v1/embeddings", "supports_images"


def ask(text: str) -> Body:
    return {"messages": [{"role": "user", "content": text}]}


def prose(size: int) -> str:
    words = "the quick brown fox isn't here, 1234 Grüße 你好 f(x);\n def\t"
    return " ".join(random.Random(1).choices(words.split(" "), k=size // 5))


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


def repeated(character: str, body: Callable[[str], Body] = ask) -> Callable[[int], Body]:
    return lambda size: body(f"x{character * (size // len(character.encode()))}x")


def png(width: int, height: int, n_empty_chunks: int = 0) -> str:
    """A grey ramp, in base64."""

    def chunk(kind: bytes, data: bytes = b"") -> bytes:
        checksum = zlib.crc32(kind + data)
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", checksum)

    rows = b"".join(b"\0" + bytes([y % 256]) * width for y in range(height))
    file = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", struct.pack(">II5B", width, height, 8, 0, 0, 0, 0))
    file += chunk(b"IDAT") * n_empty_chunks + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND")
    return base64.b64encode(file).decode()


def showing(*files: str) -> Body:
    parts = [{"type": "image_url", "image_url": f"data:image/png;base64,{x}"} for x in files]
    return {"messages": [{"role": "user", "content": parts}]}


def embedding(*texts: str) -> Body:
    return {"input": [*texts, None], "truncate": True}


def ranking(count: int) -> Body:
    return {"query": prose(100), "documents": [*[prose(500)] * count, None], "truncate": True}


class Case(NamedTuple):
    make: Callable[[int], Body]
    size: int
    needs: str = "generate"  # a model's task, or a field of its row
    path: str = "/v1/chat/completions"


CASES = {
    "10 MB of prose": Case(lambda size: ask(prose(size)), 10**7),
    **{f"1 MB of {c!r}": Case(repeated(c), 10**6) for c in 'aA1 \n<"中'},
    "2,000 messages": Case(turns, 2000),
    "1,000 calls": Case(calls, 2000, "supports_tools"),
    "200 tools": Case(tools, 200, "supports_tools"),
    "Ollama's 2,000": Case(lambda n: turns(n) | {"format": {"enum": []}}, 2000, path="/api/chat"),
    "250 images": Case(lambda n: showing(*(png(640, 480, i) for i in range(n))), 250, SEES),
    "60 megapixels": Case(lambda height: showing(png(8000, height)), 7500, SEES),
    "10 MB of chunks": Case(lambda size: showing(png(64, 64, size // 12)), 10**7, SEES),
    "10,000 texts": Case(lambda n: embedding(*[prose(500)] * n), 10**4, "embed", EMBED),
    **{f"1 MB text of {c!r}": Case(repeated(c, embedding), 10**6, "embed", EMBED) for c in "a ☃"},
    "10,000 documents": Case(ranking, 10**4, "rerank", "/v1/rerank"),
}
LAST_STEPS = ("context_length_exceeded", "context length is", "no value", "must be a string")


def seconds(url: str, path: str, body: Body, repeats: int, clock: int) -> float:
    """The mean, after a first try that opens the model's file. With a new salt for each, no image
    is known already."""
    start, address = json.dumps(body, ensure_ascii=False).encode()[:-1], urlsplit(url)
    connection, ends = http.client.HTTPConnection(address.netloc), []
    for _ in range(1 + repeats):
        data = start + b', "cache_salt": "%d"}' % random.getrandbits(64)
        connection.request("POST", address.path.removesuffix("/v1") + path, data)
        text = connection.getresponse().read().decode()
        if not any(words in text for words in LAST_STEPS):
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
    print(f"{'model':32} {'request':18} {'tenth_ms':>9} {'whole_ms':>9} {'ratio':>6}")
    for name, (make, size, needs, path) in ((k, v) for k, v in CASES.items() if args.cases in k):
        able = [row["id"] for row in models if row["task"] == needs or row.get(needs)]
        bodies = [make(size // 10), make(size)] if able else []
        for model in able:
            fields = {"model": model, "json_schema": False}
            tenth = 1e3 * seconds(args.url, path, bodies[0] | fields, 10 * args.repeats, clock)
            whole = 1e3 * seconds(args.url, path, bodies[1] | fields, args.repeats, clock)
            print(f"{model:32.32} {name:18} {tenth:9.1f} {whole:9.1f} {whole / tenth:6.1f}")


if __name__ == "__main__":
    main()
