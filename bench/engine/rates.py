"""Times one group of table.py's rows, with zinc and with llama.cpp."""

import json
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BATCH_PROMPT = 128


class BenchError(Exception):
    pass


@dataclass(frozen=True)
class Test:
    test: str
    n: int
    depth: int = 0
    batch: int = 1

    def __str__(self) -> str:
        depth = f" at depth {self.depth}" if self.depth else ""
        return f"{self.test}{self.n}{depth}" + (f", batch {self.batch}" if self.batch > 1 else "")


def run(*command: object, env: dict[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    words = list(map(str, command))
    done = subprocess.run(words, env=os.environ | (env or {}), capture_output=True, text=True)
    if done.returncode:
        raise BenchError(f"{' '.join(words)} failed: {done.stderr.strip()[-600:]}")
    return done


def json_lines(text: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in text.splitlines() if line.startswith("{")]


def listed(numbers: Iterator[int]) -> str:
    return ",".join(map(str, sorted(set(numbers)))) or "0"


def time_zinc(command: list[object], tests: list[Test]) -> dict[Test, dict[str, Any]]:
    """`command` is `zinc bench` with its model and backend. Tests share a load where they can."""
    found = {}
    for depth, batched in sorted({(t.depth, t.batch > 1) for t in tests}):
        own = [t for t in tests if (t.depth, t.batch > 1) == (depth, batched)]
        flags = ["--depth", BATCH_PROMPT if batched else depth]
        flags += ["--batch", listed(t.batch for t in own)]
        for kind in ("pp", "tg"):
            flags += [f"--{kind}", listed(t.n for t in own if t.test == kind)]
        for row in json_lines(run(*command, *flags, "--json").stdout):
            found[Test(row["test"], row["n"], depth, row["batch"])] = row
    return found


def time_peer(folder: Path, model: Path, test: Test, env: dict[str, str]) -> float:
    """`folder` has llama-bench and llama-batched-bench."""
    common = ["-m", model, "-ngl", 99, "-fa", 1, "-b", 2048, "-ub", 2048]
    if test.batch > 1:  # twice, since the first pass warms it
        flags = ["-c", test.batch * 256, "-npp", BATCH_PROMPT, "-ntg", test.n]
        flags += ["-npl", f"{test.batch},{test.batch}", "--output-format", "jsonl"]
        done = run(folder / "llama-batched-bench", *common, *flags, env=env)
        return float(json_lines(done.stdout + done.stderr)[-1]["speed_tg"])
    flags = ["-p", test.n * (test.test == "pp"), "-n", test.n * (test.test == "tg")]
    flags += ["-d", test.depth, "-r", 3 if test.depth else 5, "-o", "jsonl"]
    rates = sorted(
        json_lines(run(folder / "llama-bench", *common, *flags, env=env).stdout)[0]["samples_ts"]
    )
    return float(rates[len(rates) // 2])


def peer_version(folder: Path, model: Path) -> str:
    done = run(folder / "llama-bench", "-m", model, "-p", 1, "-n", 0, "-r", 1, "-o", "jsonl")
    row = json_lines(done.stdout)[0]
    return f"b{row['build_number']} ({row['build_commit']}; {row['backends']})"
