#!/usr/bin/env python3
"""Time `zinc run` with and without look-up: on a file that is repeated with an edit, and on prose.

Arguments after MODEL go to zinc. A ratio is the median over rounds that alternate.
"""

import argparse
import re
import statistics
import subprocess
from pathlib import Path

REPO = Path(__file__).resolve().parents[2]
FILE = """def print_report(path, limit=10):
    scores = {}
    with open(path, encoding="utf-8") as lines:
        for number, line in enumerate(lines, start=1):
            name, _, value = line.strip().partition(",")
            if not name or name.startswith("#"):
                continue
            try:
                scores.setdefault(name, []).append(float(value))
            except ValueError:
                raise SystemExit(f"{path}:{number}: {value!r} is not a number")
    means = {name: sum(values) / len(values) for name, values in scores.items()}
    ranked = sorted(means, key=means.get, reverse=True)
    for place, name in enumerate(ranked[:limit], start=1):
        print(f"{place:3}. {name:<20} {means[name]:6.2f} from {len(scores[name])} tests")
"""
TASKS = {
    "edit": [
        f"# scores.py, version 1\n{FILE}\n\n# scores.py, version 2: `path` is renamed to `source`\n"
        "def print_report(source, limit=10):\n    scores = {}\n    with",
        *("--raw", "--temp", "0", "-n", "180"),
    ],
    "prose": [
        "Tell me about the history of Lisbon, and why it matters.",
        "--seed",
        "1",
        "-n",
        "300",
    ],
}


def generate(command: list[str], lookup: int) -> tuple[float, str]:
    """Tokens a second, and what zinc says of its drafts."""
    setting = f"speculation.lookup={lookup}"
    log = subprocess.run(
        [*command, "-o", setting],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    drafts = re.search(r"\d+ of \d+ drafts", log)
    return float(re.findall(r"— ([\d.]+) tok/s", log)[0]), drafts[0] if drafts else "no drafts"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--zinc", default=str(REPO / "build/bin/zinc"))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("model")
    parser.add_argument("flags", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    for name, task in TASKS.items():
        command = [args.zinc, "run", args.model, *task, *args.flags]
        rounds = [(generate(command, 0), generate(command, 1)) for _ in range(args.rounds)]
        plain = statistics.median(off[0] for off, _ in rounds)
        ratio = statistics.median(on[0] / off[0] for off, on in rounds)
        print(
            f"{name}: {plain:.1f} tok/s plain, {ratio:.3f} times that with {rounds[0][1][1]} right"
        )


if __name__ == "__main__":
    main()
