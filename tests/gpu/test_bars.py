"""The bars of bench/engine/table.py, on a stand-in for zinc whose rates are given."""

import subprocess
import sys

import pytest

from harness import REPO

# A step of 8 rows costs 1.25 and one of 16 costs 2. IQ4_XS has 0.9 of the rate, and Q3_K all.
STAND_IN = """#!{python}
import json, sys
if sys.argv[1] == "check":
    print(json.dumps({{"build": {{"commit": "c"}}, "checks": []}}))
    sys.exit()
flags = {{"--verify": "1"}} | dict(zip(sys.argv[3::2], sys.argv[4::2]))
rate = 400 * (0.9 if "iq4_xs" in sys.argv[2] else 1)
for verify in map(int, flags["--verify"].split(",")):
    row = {{"test": "tg", "n": int(flags["--tg"]), "batch": 1, "verify": verify, "gb_s": 1}}
    cost = {{1: 1, 8: 1.25, 16: 2}}[verify]
    print(json.dumps(row | {{"device": "NVIDIA {card}", "tok_s": rate / cost}}))
"""


@pytest.mark.parametrize(
    ("card", "row", "cells"),
    [
        ("H200", "tg128", "| 400 | 259 | 1.54 | 1.7, short |"),
        ("H100", "tg128", "| 400 | 259 | 1.54 | 1.5 |"),
        ("RTX 4090", "tg128", "| 400 |  |  | 1.7 |"),
        ("H200", "tg64, steps of 8 rows", "| 320 |  |  | costs 1.25, at most 1.3 |"),
        ("H200", "tg64, steps of 16 rows", "| 200 |  |  | costs 2.00, at most 1.5, short |"),
        ("H200", "tg128 in Q3_K", "| 400 | 283 | 1.41 | 1.00 of Q4_K_M, at least 0.95 |"),
        ("H200", "tg128 in IQ4_XS", "| 360 | 312 | 1.15 | 0.90 of Q4_K_M, at least 0.95, short |"),
    ],
)
def test_a_row_is_judged_by_its_bar(tmp_path, card, row, cells):
    zinc = tmp_path / "zinc"
    zinc.write_text(STAND_IN.format(python=sys.executable, card=card))
    zinc.chmod(0o755)
    for quant in ("", ".q3_k", ".iq4_xs"):
        (tmp_path / f"qwen3-8b{quant}.gguf").touch()
    command = [sys.executable, REPO / "bench/engine/table.py", "--models", ".", "--zinc", zinc]
    command += ["--only", f"^CUDA qwen3-8b {row}$"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert f"| CUDA | qwen3-8b | {row} {cells}" in done.stdout, done.stdout + done.stderr
    assert done.returncode == ("short" in cells)
