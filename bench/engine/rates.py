"""Times one group of table.py's rows, with zinc, with a baseline build and with llama.cpp."""

import json
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

BATCH_PROMPT = 128
MOST_SLOWDOWN = 0.03
DEFAULT_QUANT = "q4_k_m"
LEAST_ROUNDS, MOST_ROUNDS = 2, 4


class BenchError(Exception):
    pass


@dataclass(frozen=True)
class Test:
    test: str
    n: int
    depth: int = 0
    batch: int = 1
    verify: int = 1
    quant: str = DEFAULT_QUANT

    def __str__(self) -> str:
        text = f"{self.test}{self.n}" + f" in {self.quant.upper()}" * (self.quant != DEFAULT_QUANT)
        text += f" at depth {self.depth}" * (self.depth > 0)
        text += f", batch {self.batch}" * (self.batch > 1)
        return text + f", steps of {self.verify} rows" * (self.verify > 1)


Rows = dict[Test, dict[str, Any]]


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


def by_load(tests: list[Test]) -> Iterator[list[Test]]:
    """Groups the tests that one command, and so one load of the model, can time."""

    def load(t: Test) -> tuple[str, int, bool, bool]:
        return t.quant, t.depth, t.batch > 1, t.verify > 1

    for key in sorted(set(map(load, tests))):
        yield [t for t in tests if load(t) == key]


def time_zinc(command: list[object], tests: list[Test], env: dict[str, str] | None = None) -> Rows:
    """`command` is `zinc bench` with its model and backend. The row of a test that checks drafts
    gains a `cost`, which is its step's time in steps of one row."""
    found = {}
    for own in by_load(tests):
        first, verifies = own[0], own[0].verify > 1
        flags = ["--depth", BATCH_PROMPT if first.batch > 1 else first.depth]
        flags += ["--batch", listed(t.batch for t in own)]
        flags += ["--verify", f"1,{listed(t.verify for t in own)}"] if verifies else []
        for kind in ("pp", "tg"):
            flags += [f"--{kind}", listed(t.n for t in own if t.test == kind)]
        rows = {}
        for row in json_lines(run(*command, *flags, "--json", env=env).stdout):
            sizes = {key: row[key] for key in ["test", "n", "batch", *["verify"] * verifies]}
            rows[replace(first, **sizes)] = row
        for test in own:
            found[test] = rows[test]
            if verifies:
                found[test]["cost"] = rows[replace(test, verify=1)]["tok_s"] / rows[test]["tok_s"]
    return found


def is_slower(row: dict[str, Any], baseline: dict[str, Any]) -> bool:
    return bool(row["tok_s"] < (1 - MOST_SLOWDOWN) * baseline["tok_s"])


def time_both(
    zinc: Path, baseline: Path, bench: list[object], tests: list[Test]
) -> tuple[Rows, Rows]:
    """Each build's best row for each test. They take turns as A B, B A, so that a drift in the
    card's clocks favours neither, and both get more rounds while a row looks slower."""
    ours: Rows = {}
    old: Rows = {}
    # The baseline keeps its compiled kernels and its tuning apart.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "zinc-baseline"
    turns = [(baseline, old, {"XDG_CACHE_HOME": str(cache)}), (zinc, ours, {})]
    for own in by_load(tests):
        for done in range(MOST_ROUNDS):
            if done >= LEAST_ROUNDS and not any(is_slower(ours[t], old[t]) for t in own):
                break
            for program, best, env in turns[:: -1 if done % 2 else 1]:
                for test, row in time_zinc([program, *bench], own, env).items():
                    best[test] = max(best.get(test, row), row, key=lambda r: r["tok_s"])
    return ours, old


def time_peer(folder: Path, model: Path, test: Test, env: dict[str, str]) -> float:
    """`folder` has llama-bench and llama-batched-bench."""
    common = ["-m", model, "-ngl", 99, "-fa", 1, "-b", 2048, "-ub", 2048]
    if test.batch > 1:  # twice, since the first pass warms it
        flags = ["-c", test.batch * 256, "-npp", BATCH_PROMPT, "-ntg", test.n]
        flags += ["-npl", f"{test.batch},{test.batch}", "--output-format", "jsonl"]
        done = run(folder / "llama-batched-bench", *common, *flags, env=env)
        return float(json_lines(done.stdout + done.stderr)[-1]["speed_tg"])
    flags = ["-p", test.n * (test.test == "pp"), "-n", test.n * (test.test == "tg")]
    flags += ["-d", test.depth, "-r", 3 if test.depth else 7, "-o", "jsonl"]
    rates = sorted(
        json_lines(run(folder / "llama-bench", *common, *flags, env=env).stdout)[0]["samples_ts"]
    )
    return float(rates[len(rates) // 2])


def peer_version(folder: Path, model: Path) -> str:
    done = run(folder / "llama-bench", "-m", model, "-p", 1, "-n", 0, "-r", 1, "-o", "jsonl")
    row = json_lines(done.stdout)[0]
    return f"b{row['build_number']} ({row['build_commit']}; {row['backends']})"
