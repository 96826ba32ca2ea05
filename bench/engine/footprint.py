"""Start-up time, memory and the server's overhead, for table.py. It needs Linux."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rates import json_lines, run

GIB = 1 << 30
LOAD = Path(__file__).resolve().parents[1] / "serve/load.py"


def first_token_seconds(zinc: Path, flags: list[object], cache: str) -> float:
    command = list(map(str, [zinc, "run", *flags, "Hello", "--raw", "-n", 1]))
    started = time.monotonic()
    env = os.environ | {"XDG_CACHE_HOME": cache}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as p:
        assert p.stdout
        p.stdout.read(1)
        seconds = time.monotonic() - started
        p.stdout.read()
    return seconds if p.returncode == 0 else float("nan")


def serve(zinc: Path, flags: list[object]) -> tuple[float, float]:
    """One stream's rate, and the server's anonymous memory afterwards in GiB."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = list(map(str, [zinc, "serve", *flags, "-p", port, "-c", 4096, "--parallel", 1]))
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            load = [sys.executable, LOAD, f"http://127.0.0.1:{port}/v1", "--wait", 120, "--json"]
            row = json_lines(run(*load, "--clients", 1, "--ignore-eos").stdout)[0]
            status = Path(f"/proc/{server.pid}/status").read_text()
        finally:
            server.terminate()
    anonymous = re.search(r"RssAnon:\s+(\d+)", status)  # which some sandboxes leave out
    return row["stream_tok_s"], int(anonymous[1]) * 1024 / GIB if anonymous else float("nan")


def measure(zinc: Path, model: Path, backend: str) -> list[tuple[str, float, float]]:
    """What, its figure, and the most that it may be."""
    flags: list[object] = [model, "--backend", backend]
    with tempfile.TemporaryDirectory() as cache:
        first, later = (first_token_seconds(zinc, flags, cache) for _ in range(2))
    memory = json.loads(run(zinc, "check", *flags, "--no-self-test", "--json").stdout)["memory"]
    beyond = memory["scratch_bytes"] + (memory["driver_bytes"] or 0)
    plain = json_lines(run(zinc, "bench", *flags, "--pp", 0, "--tg", 256, "--json").stdout)[0]
    served, anonymous = serve(zinc, flags)
    return [
        ("Seconds to the first token, first run", first, 12),
        ("The same with cached kernels", later, 3),
        ("GiB of the device beyond weights and state", beyond / GIB, 1),
        ("GiB of anonymous host memory", anonymous, 1),
        ("Share of the rate that serving costs", 1 - served / plain["tok_s"], 0.05),
    ]
