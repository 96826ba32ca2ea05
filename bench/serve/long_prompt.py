#!/usr/bin/env python3
"""Times a long prompt's first token through the server, and another answer's pauses meanwhile.

Other flags go to zinc. The exit status is 1 if a figure is past its bar.
"""

import argparse
import contextlib
import http.client
import itertools
import json
import random
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from peers import ZINC, post, serving

COMPLETIONS = "/v1/completions"
MOST_OVER_BENCH, MOST_PAUSE_MS = 1.1, 100
SPARE_TOKENS = 8192  # of the context, for the other answer


def first_token_seconds(port: int, n_tokens: int) -> float:
    prompt = random.choices(range(3, 256), k=n_tokens)
    return post(port, COMPLETIONS, {"prompt": prompt, "max_tokens": 1})[0]


def predicted_seconds(args: argparse.Namespace, flags: list[str]) -> float:
    command = [args.zinc, "bench", args.model, "--json", "--pp", args.tokens, "--tg", 0]
    command += ["--runs", args.rounds, *flags]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return float(args.tokens / json.loads(done.stdout)["tok_s"])


@contextlib.contextmanager
def answering(port: int) -> Iterator[list[float]]:
    """Yields the times at which a streamed answer's events come, once the first is there."""
    times: list[float] = []
    is_over = threading.Event()

    def read(response: http.client.HTTPResponse) -> None:
        for line in response:
            if line.startswith(b"data:"):
                times.append(time.perf_counter())
            if is_over.is_set():
                return
        raise SystemExit("the other answer ended before the prompt; give fewer --tokens")

    # A token that is part of a character would be held back, so one whole word is forced.
    word = token_of_a_word(port)
    body = {"prompt": [word], "stream": True, "max_tokens": SPARE_TOKENS}
    body |= {"logit_bias": {word: 100}}
    connection = http.client.HTTPConnection("127.0.0.1", port)
    with contextlib.closing(connection), ThreadPoolExecutor(1) as pool:
        connection.request("POST", COMPLETIONS, json.dumps(body))
        response = connection.getresponse()
        response.readline()
        times.append(time.perf_counter())
        reader = pool.submit(read, response)
        try:
            yield times
        finally:
            is_over.set()
        reader.result()


def token_of_a_word(port: int) -> int:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/tokenize", json.dumps({"content": "a"}))
        return int(json.load(connection.getresponse())["tokens"][-1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model")
    parser.add_argument("--zinc", default=ZINC)
    parser.add_argument("--tokens", type=int, default=20000, help="in the prompt: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="%(default)s")
    args, flags = parser.parse_known_args()
    predicted = predicted_seconds(args, flags)
    command = [args.zinc, "serve", args.model, "-p", "{port}", "--parallel", "2", *flags]
    command += ["-c", str(args.tokens + SPARE_TOKENS), "-o", "speculation.lookup=0"]
    with serving(command, lambda port: first_token_seconds(port, args.tokens)) as port:
        alone = statistics.median(
            first_token_seconds(port, args.tokens) for _ in range(args.rounds)
        )
        with answering(port) as times:
            beside = first_token_seconds(port, args.tokens)
    pause = 1e3 * max(later - earlier for earlier, later in itertools.pairwise(times))
    print(f"zinc bench predicts {1e3 * predicted:.0f} ms to the first token.")
    print(f"The server takes {1e3 * alone:.0f} ms: {alone / predicted:.2f} times that.")
    print(f"Beside an answer it takes {1e3 * beside:.0f} ms, and that pauses for {pause:.0f} ms.")
    return int(alone > MOST_OVER_BENCH * predicted or pause > MOST_PAUSE_MS)


if __name__ == "__main__":
    sys.exit(main())
