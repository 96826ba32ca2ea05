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
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, env=env, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet) as p:
        assert p.stdout
        p.stdout.read(1)
        seconds = time.monotonic() - started
        p.stdout.read()
    return seconds if p.returncode == 0 else float("nan")


def mapped_bytes(pid: int, kind: str) -> int:
    """From smaps, since some sandboxes leave the totals out of /proc/PID/status."""
    text = Path(f"/proc/{pid}/smaps").read_text()
    return 1024 * sum(map(int, re.findall(rf"^{kind}:\s+(\d+) kB", text, re.MULTILINE)))


def serve(zinc: Path, flags: list[object]) -> tuple[float, float]:
    """One stream's rate, and the server's anonymous memory afterwards in GiB."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = list(map(str, [zinc, "serve", *flags, "-p", port, "-c", 4096, "--parallel", 1]))
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            load = [sys.executable, LOAD, f"http://127.0.0.1:{port}/v1", "--wait", 120, "--json"]
            row = json_lines(run(*load, "--clients", 1, "--ignore-eos").stdout)[0]
            anonymous = mapped_bytes(server.pid, "Anonymous")
        finally:
            server.terminate()
    return row["stream_tok_s"], anonymous / GIB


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


def cpu_memory_ratio(zinc: Path, model: Path) -> float:
    """The peak of resident memory while it answers, over the file's size. The context is tiny."""
    flags = ["--backend", "cpu", "--raw", "-n", "4", "-c", "512"]
    quiet = subprocess.DEVNULL
    child = subprocess.Popen(
        [zinc, "run", model, "Hello", *flags], stdin=quiet, stdout=quiet, stderr=quiet
    )
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = status
    return usage.ru_maxrss * 1024 / model.stat().st_size if status == 0 else float("nan")
