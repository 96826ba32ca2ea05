"""The benchmark scripts' bookkeeping, on a stand-in GPU. No rate is judged."""

import subprocess
import sys
from xml.etree import ElementTree

from harness import REPO

PEER = """#!/bin/sh
echo '{"build_number": 7, "build_commit": "abc", "backends": "CUDA", "samples_ts": [9e12, 1, 2]}'
"""


def script(machine, name, *args):
    command = [sys.executable, REPO / "bench" / name, "--zinc", machine.path, *args]
    return subprocess.run(list(map(str, command)), env=machine.env, capture_output=True, text=True)


def test_the_table_sets_zinc_against_the_peers_median(hollow, small, tmp_path):
    (tmp_path / "qwen3-8b.gguf").symlink_to(small())
    (tmp_path / "llama-bench").write_text(PEER)
    (tmp_path / "llama-bench").chmod(0o755)
    flags = ["--backends", "cuda", "--models", tmp_path, "--peer", f"cuda={tmp_path}"]
    flags += ["--only", "^CUDA qwen3-8b tg128$", "--chart", tmp_path / "chart.svg"]
    done = script(hollow(), "engine/table.py", *flags)
    assert done.returncode == 0, done.stderr
    (row,) = (line.split(" | ") for line in done.stdout.splitlines() if "| tg128 |" in line)
    assert row[4] == "2" and abs(float(row[5]) - float(row[3]) / 2) < 1 and row[6] == "1.7"
    assert "- llama.cpp for cuda: b7 (abc; CUDA)" in done.stdout and "- commit: " in done.stdout
    assert "CUDA 13.0" in done.stdout and [p.name for p in tmp_path.glob("*.gguf")] == [
        "qwen3-8b.gguf"
    ]
    assert row[5] in [part.text for part in ElementTree.parse(tmp_path / "chart.svg").iter()]


def test_kernel_rates_are_set_against_the_limits(hollow, small):
    flags = [small(), "--pp", 0, "--tg", 4, "--limits", 100, 1000]
    done = script(hollow(), "kernels/kernel_rates.py", *flags)
    rows = [line.split() for line in done.stdout.splitlines() if "matvec:" in line]
    assert rows and all(abs(float(row[2]) - float(row[4])) < 1 for row in rows), done.stderr
