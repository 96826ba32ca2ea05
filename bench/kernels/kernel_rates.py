#!/usr/bin/env python3
"""Print each kernel's GB/s and TFLOP/s on a model, against the card's limits.

An NVIDIA card's limits are measured first; for another, give them. A kernel's floor is the longer
of its bytes at one limit and its operations at the other. Kernels are listed by their time above
that. Other flags go to `zinc bench`.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import ceilings

REPO = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(REPO / "tests"))

from harness import read_profile  # noqa: E402


def print_table(title: str, rows: dict[str, dict[str, float]], gb_s: float, tflop_s: float) -> None:
    def share(row: dict[str, float]) -> float:
        return max(row["GB/s"] / gb_s, row["GFLOP/s"] / 1000 / tflop_s)

    print(f"\n{title}\n % of step   us/call      GB/s   TFLOP/s  % of limit  kernel")
    for name, row in sorted(rows.items(), key=lambda item: item[1]["ms"] * (share(item[1]) - 1)):
        figures = row["%"], row["us/call"], row["GB/s"], row["GFLOP/s"] / 1000
        print(*(f"{figure:9.1f}" for figure in figures), f"{100 * share(row):12.0f} ", name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model")
    parser.add_argument("--zinc", default=REPO / "build/bin/zinc")
    parser.add_argument("--limits", type=float, nargs=2, metavar=("GB_S", "TFLOP_S"))
    args, flags = parser.parse_known_args()
    try:
        gb_s, tflop_s, *_ = args.limits or ceilings.measure().values()
    except OSError as error:
        sys.exit(f"cannot measure the limits ({error}); give them with --limits")
    print(f"Limits: {gb_s:.0f} GB/s, {tflop_s:.0f} TFLOP/s")
    command = [args.zinc, "bench", args.model, "--profile", "--runs", "1", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    for title, rows in read_profile(done.stderr).items():
        print_table(title, rows, gb_s, tflop_s)


if __name__ == "__main__":
    main()
