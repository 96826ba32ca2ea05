#!/usr/bin/env python3
"""Compare `zinc check`'s estimate with the memory that `zinc serve` takes on an NVIDIA GPU.

The use is the rise in nvidia-smi's figure for the card, after the server has answered a long prompt
and some short ones at once, so nothing else may start or stop on that card meanwhile. The exit
status is 1 if an estimate is more than 5% out.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

REPO = Path(__file__).resolve().parents[2]
MIB = 1 << 20
LIMIT = 0.05
PARTS = ["weights", "kv", "recurrent", "scratch", "driver", "total"]


def used_mib(gpu: int) -> int:
    """The card's memory in use, once two readings agree."""
    query = [
        "nvidia-smi",
        f"--id={gpu}",
        "--query-gpu=memory.used",
        "--format=csv,noheader,nounits",
    ]
    readings = [-1, int(subprocess.check_output(query))]
    while readings[-1] != readings[-2] and len(readings) < 20:
        time.sleep(0.5)
        readings.append(int(subprocess.check_output(query)))
    return readings[-1]


def estimate(zinc: str, settings: list[str]) -> dict[str, int]:
    command = [zinc, "check", *settings, "--no-self-test", "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{shlex.join(command)} failed: {done.stdout}")
    memory = json.loads(done.stdout)["memory"]
    if not memory or memory["source"] != "estimate":
        raise SystemExit(f"{settings[0]} is not installed; pull it, or give a GGUF file")
    return {key: value or 0 for key, value in memory.items() if key != "source"}


def wait_until_ready(server: subprocess.Popen[bytes], log: Path) -> str:
    while " is ready" not in (text := log.read_text(errors="replace")):
        if server.poll() is not None:
            raise SystemExit(f"the server ended:\n{text}")
        time.sleep(0.2)
    return str(re.findall(r"listening on (http://\S+)", text)[0])


def complete(origin: str, length: int) -> None:
    body = {"prompt": [1 + i * length % 200 for i in range(length)], "max_tokens": 16}
    request = urllib.request.Request(f"{origin}/v1/completions", json.dumps(body).encode())
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(request, timeout=600) as reply:
        reply.read()


def measure(args: argparse.Namespace, settings: list[str], context: int) -> int:
    before = used_mib(args.gpu)
    with tempfile.NamedTemporaryFile() as log:
        command = [args.zinc, "serve", *settings, "--host", "127.0.0.1", "--port", "0"]
        server = subprocess.Popen(command, stderr=log)
        try:
            origin = wait_until_ready(server, Path(log.name))
            lengths = [min(n, context // 2) for n in (2500, 300, 40, 5)]
            with ThreadPoolExecutor(len(lengths)) as pool:
                list(pool.map(complete, [origin] * len(lengths), lengths))
            return used_mib(args.gpu) - before
        finally:
            server.terminate()
            server.wait()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--backends", default="cuda,vulkan", help="default: cuda,vulkan")
    parser.add_argument("--flags", default="", help="for both commands: --flags='-c 4096'")
    parser.add_argument("--gpu", type=int, default=0, help="as nvidia-smi numbers them")
    parser.add_argument("--zinc", default=str(REPO / "build/bin/zinc"))
    args = parser.parse_args()

    columns = "".join(f"{name:>10}" for name in ["context", *PARTS, "used", "error"])
    print(f"{'sizes in MiB':24}{'backend':8}{columns}")
    worst = 0.0
    for model in args.models:
        for backend in args.backends.split(","):
            settings = [model, "--backend", backend, *shlex.split(args.flags)]
            memory = estimate(args.zinc, settings)
            used = measure(args, settings, memory["context_length"])
            if used <= 0:
                raise SystemExit(f"card {args.gpu}'s memory use did not rise; correct --gpu")
            error = memory["total_bytes"] / MIB / used - 1
            worst = max(worst, abs(error))
            sizes = "".join(f"{memory[f'{part}_bytes'] / MIB:10.0f}" for part in PARTS)
            row = f"{Path(model).stem:24}{backend:8}{memory['context_length']:10}{sizes}"
            print(f"{row}{used:10}{error:+10.1%}", flush=True)
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
