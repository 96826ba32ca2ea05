"""bench/engine/table.py --baseline, on stand-ins that print the rates of a list in turn."""

import subprocess
import sys

import pytest

from harness import REPO

STAND_IN = """#!/bin/sh
if [ $1 = check ]; then echo '{"build": {"commit": "c"}, "checks": []}'; exit; fi
echo ${0##*/} >>turns
set -- RATES
shift $(($(grep -c ${0##*/} turns) - 1))
echo '{"test": "tg", "n": 128, "batch": 1, "device": "card", "gb_s": 1, "tok_s": '$1}
"""


@pytest.mark.parametrize(
    ("old", "new", "cells", "rounds"),
    [
        ("90 100", "98 50", "| 100 | -2.0% |", 2),
        ("100 100 100", "90 90 101", "| 100 | +1.0% |", 3),
        ("100 100 100 100", "96 96 96 96", "| 100 | -4.0%, slower |", 4),
    ],
)
def test_two_builds_take_turns(tmp_path, old, new, cells, rounds):
    for name, rates in {"old": old, "new": new}.items():
        (tmp_path / name).write_text(STAND_IN.replace("RATES", rates))
        (tmp_path / name).chmod(0o755)
    (tmp_path / "qwen3-8b.gguf").touch()
    command = [sys.executable, REPO / "bench/engine/table.py", "--models", "."]
    command += ["--zinc", tmp_path / "new", "--baseline", tmp_path / "old"]
    command += ["--only", "^CUDA qwen3-8b tg128$"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert f"{cells}\n" in done.stdout, done.stderr
    assert done.returncode == ("slower" in cells)
    turns = (tmp_path / "turns").read_text().split()
    assert turns == (["old", "new", "new", "old"] * 2)[: 2 * rounds]
