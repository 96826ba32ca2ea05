#!/usr/bin/env python3
"""Time the first token after an image, and what a loaded projector costs text.

    images.py MODEL.gguf --peer 'llama-server -m MODEL.gguf --mmproj FILE --port {port}'

MODEL may be a Qwen 3.5 preset of synth_gguf.py, which is then written with a projector. Flags that
are not listed go to `zinc serve`. The servers run one after another, so each has the whole device.
"""

import argparse
import contextlib
import random
import shlex
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from peers import ZINC, post, serving

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "tests/models")]

import synth_vision  # noqa: E402
from serving import CHAT  # noqa: E402
from vision import asking, pixels, png  # noqa: E402

# A server with no free checkpoint moves one to RAM for each new one, with or without images.
FILLING_REQUESTS = 8
GO_ON = [{"role": "assistant", "content": "Squares."}, {"role": "user", "content": "How many?"}]


def chat(port: int, messages: list[Any], tokens: int = 1) -> float:
    """Returns milliseconds."""
    fields = {"messages": messages, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
    return 1000 * post(port, CHAT, fields)[0]


def ask_text(port: int, tokens: int = 1) -> float:
    return chat(port, asking(f"Count on from {random.randrange(10**9)}."), tokens)


def measure(name: str, command: list[str], images: list[bytes], args: argparse.Namespace) -> None:
    times: dict[str, list[float]] = {}
    with serving(command, ask_text) as port:
        for i, image in enumerate(images):
            messages = asking(image, "What is this?")
            times.setdefault("new image" if i else "first image", []).append(chat(port, messages))
            times.setdefault("second turn", []).append(chat(port, messages + GO_ON))
        for _ in range(FILLING_REQUESTS):
            ask_text(port)
        times[f"{args.tokens} tokens"] = [ask_text(port, args.tokens) for _ in range(args.rounds)]
    cells = (f"{key} {statistics.median(values):.1f} ms" for key, values in times.items())
    print(f"{name}:", ", ".join(cells), flush=True)


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    add = parser.add_argument
    add("model")
    add("--peer", type=shlex.split, help="the command of another server, with {port} in it")
    add("--side", type=int, default=1024, help="of the images, in pixels")
    add("--tokens", type=int, default=128, help="of an answer to text alone")
    add("--rounds", type=int, default=5)
    add("--folder", type=Path, help="where a preset is written")
    add("--zinc", default=ZINC)
    args, flags = parser.parse_known_args()
    images = [png(pixels(args.side, args.side, seed)) for seed in range(args.rounds + 1)]
    with contextlib.ExitStack() as stack:
        model = args.model
        if model in synth_vision.PRESETS:
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir=args.folder))
            synth_vision.write(args.model, model := Path(folder) / "model.gguf")
        command = [args.zinc, "serve", str(model), "--port", "{port}", *flags]
        command += ["-o", "speculation.lookup_history=0"]  # The rounds repeat one answer.
        measure("zinc", command, images, args)
        measure("zinc with no projector", [*command, "--mmproj", "none"], [], args)
        if args.peer:
            measure("peer", args.peer, images, args)


if __name__ == "__main__":
    main()
