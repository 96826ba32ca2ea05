#!/usr/bin/env python3
"""Time zinc and llama.cpp on the CPU in alternating rounds, and print the median ratios.

A single round is too noisy to compare. Run this with a Python that has llama-cpp-python, or name
one with --peer-python.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent


def rates(command: list[str]) -> dict[str, float]:
    """Run a benchmark that prints JSON lines, and return tokens a second by test."""
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode:
        raise SystemExit(f"{' '.join(command)} exited with status {result.returncode}")
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    return {f"{row['test']}{row['n']}": row["tok_s"] for row in rows}


def compare(model: str, args: argparse.Namespace) -> None:
    threads = ["-t", str(args.threads)]
    zinc = [args.zinc, "bench", "-q", "-m", model, "--backend", "cpu", *threads]
    zinc += ["--pp", "512", "--tg", "64", "--runs", "3", "--json"]
    peer = [args.peer_python, str(HERE / "peer_cpu_bench.py"), model, *threads]
    rounds = [(rates(zinc), rates(peer)) for _ in range(args.rounds)]
    for test in rounds[0][0]:
        ratios = [ours[test] / theirs[test] for ours, theirs in rounds]
        print(
            f"{Path(model).stem:16} {test:6}"
            f" zinc {statistics.median(ours[test] for ours, _ in rounds):7.1f}"
            f"  peer {statistics.median(theirs[test] for _, theirs in rounds):7.1f}"
            f"  ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("-t", "--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--zinc", default=str(HERE.parents[1] / "build/bin/zinc"))
    parser.add_argument("--peer-python", default=sys.executable)
    args = parser.parse_args()
    for model in args.models:
        compare(model, args)


if __name__ == "__main__":
    main()
