#!/usr/bin/env python3
"""Measure any OpenAI-compatible server under several numbers of clients.

Each client streams chat completions, one after another. Every prompt starts with words of its own,
so that no prefix cache helps. Needs only the standard library.
"""

import argparse
import http.client
import json
import math
import os
import random
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

WORDS = ["an", "as", "at", "be", "by", "do", "go", "he", "if", "in", "is", "it", "me", "no", "of"]


class LoadError(Exception):
    pass


@dataclass
class Sample:
    """One request. The times are seconds from its start."""

    first_token: float
    whole: float
    prompt_tokens: int
    tokens: int


def connect(args: argparse.Namespace) -> http.client.HTTPConnection:
    url = urlsplit(args.url)
    secure = url.scheme == "https"
    kind = http.client.HTTPSConnection if secure else http.client.HTTPConnection
    return kind(url.netloc, timeout=args.timeout)


def call(
    args: argparse.Namespace, connection: http.client.HTTPConnection, path: str, body: Any = None
) -> http.client.HTTPResponse:
    headers = {"Content-Type": "application/json"}
    if key := os.environ.get("OPENAI_API_KEY"):
        headers["Authorization"] = f"Bearer {key}"
    target = urlsplit(args.url).path.rstrip("/") + path
    data = None if body is None else json.dumps(body).encode()
    connection.request("GET" if body is None else "POST", target, data, headers)
    response = connection.getresponse()
    if response.status != 200:
        raise LoadError(f"{target} gave {response.status}: {response.read(500)!r}")
    return response


def first_model(args: argparse.Namespace) -> str:
    """Waits for a server that is still starting."""
    deadline = time.monotonic() + args.wait
    while True:
        try:
            return str(json.load(call(args, connect(args), "/models"))["data"][0]["id"])
        except (OSError, LoadError):
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.2)


def ask(args: argparse.Namespace, connection: http.client.HTTPConnection) -> Sample:
    body = {
        "model": args.model,
        "messages": [{"role": "user", "content": " ".join(random.choices(WORDS, k=args.words))}],
        "max_tokens": args.tokens,
        "temperature": args.temperature,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if args.ignore_eos:
        body["ignore_eos"] = True
    start = time.perf_counter()
    first_token, usage = None, None
    for line in call(args, connection, "/chat/completions", body):
        if not line.startswith(b"data:") or line[5:].strip() == b"[DONE]":
            continue
        chunk = json.loads(line[5:])
        if "error" in chunk:
            raise LoadError(f"a stream failed: {chunk['error']}")
        usage = chunk.get("usage") or usage
        if first_token is None and chunk.get("choices"):
            delta = chunk["choices"][0].get("delta", {})
            if any(delta.get(key) for key in ("content", "reasoning_content", "reasoning")):
                first_token = time.perf_counter() - start
    whole = time.perf_counter() - start
    if not usage:
        raise LoadError("a stream ended without usage, so its tokens cannot be counted")
    return Sample(first_token or whole, whole, usage["prompt_tokens"], usage["completion_tokens"])


def run_client(args: argparse.Namespace, requests: int) -> list[Sample]:
    connection = connect(args)
    try:
        return [ask(args, connection) for _ in range(requests)]
    finally:
        connection.close()


def percentile(values: list[float], share: float) -> float:
    """By nearest rank."""
    return sorted(values)[math.ceil(share * len(values)) - 1]


def measure(args: argparse.Namespace, clients: int) -> dict[str, float]:
    # One Python process reads only a few thousand chunks a second, fewer than a GPU writes.
    with ProcessPoolExecutor(clients) as pool:
        list(pool.map(run_client, [args] * clients, [args.warmup] * clients))
        start = time.perf_counter()
        by_client = list(pool.map(run_client, [args] * clients, [args.requests] * clients))
        seconds = time.perf_counter() - start
    samples = [sample for own in by_client for sample in own]
    rates = [(s.tokens - 1) / max(s.whole - s.first_token, 1e-9) for s in samples]
    row = {
        "clients": clients,
        "requests": len(samples),
        "prompt_tokens": sum(s.prompt_tokens for s in samples),
        "tokens": sum(s.tokens for s in samples),
        "tok_s": sum(s.tokens for s in samples) / seconds,
        "stream_tok_s": percentile(rates, 0.5),
    }
    for name, share in (("p50", 0.5), ("p95", 0.95)):
        row[f"first_{name}_ms"] = 1e3 * percentile([s.first_token for s in samples], share)
        row[f"latency_{name}_ms"] = 1e3 * percentile([s.whole for s in samples], share)
    return {key: round(value, 1) for key, value in row.items()}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def positives(text: str) -> list[int]:
    return [positive(part) for part in text.split(",")]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog="OPENAI_API_KEY is sent if set.")
    add = parser.add_argument
    add("url", help="the base URL, such as http://127.0.0.1:8080/v1")
    add("--model", help="default: the first that the server lists")
    add("--clients", type=positives, default=[1, 4, 32], metavar="N,...", help="default: 1,4,32")
    add("--requests", type=positive, default=5, help="timed, for each client; default: 5")
    add("--warmup", type=int, default=1, help="untimed requests for each client; default: 1")
    add("--words", type=positive, default=64, help="in a prompt, about a token each; default: 64")
    add("--tokens", type=positive, default=256, help="in an answer, at most; default: 256")
    add("--temperature", type=float, default=1.0, help="default: 1")
    add("--ignore-eos", action="store_true", help="ask for answers of exactly --tokens")
    add("--wait", type=float, default=0, metavar="SECONDS", help="for the server to start")
    add("--timeout", type=float, default=600, metavar="SECONDS", help="of silence; default: 600")
    add("--json", action="store_true", help="one line for each number of clients")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    try:
        listed = first_model(args) if args.wait or not args.model else None
        args.model = args.model or listed
        for index, clients in enumerate(args.clients):
            row = measure(args, clients)
            if index == 0 and not args.json:
                print("  ".join(f"{key:>8}" for key in row))
            cells = (f"{value:>{max(len(key), 8)}}" for key, value in row.items())
            print(json.dumps(row) if args.json else "  ".join(cells), flush=True)
    except (OSError, http.client.HTTPException, LoadError) as error:
        sys.exit(f"{args.url}: {error}")


if __name__ == "__main__":
    main()
