"""Each fuzzer, briefly and from a fixed seed."""

import re

import pytest

from fuzz import fuzzing
from harness import BUILD

# The inputs to try, and the edges that the seeds must reach: fewer means that they are stale.
RUNS = {
    "gguf": (1500, 2700),
    "companion": (300, 2850),
    "safetensors": (200, 3300),
    "tokenizer": (2000, 1000),
    "jinja": (1000, 2500),
    "schema": (250, 2700),
    "reply": (1500, 1050),
    "request": (250, 8100),
    "image": (1000, 150),
    "ini": (1000, 330),
    "manifest": (500, 1500),
    "disk_cache": (300, 230),
}


def test_fuzzers(tmp_path):
    """One test, so that one process builds them."""
    clang = fuzzing.find_clang() or pytest.skip("install clang-14 and libclang-rt-14-dev")
    assert set(RUNS) == set(fuzzing.seeds.TARGETS)
    fuzzing.build(clang, BUILD / "fuzz-brief", "-O0")
    for name, (runs, least) in RUNS.items():
        done = fuzzing.run(BUILD / "fuzz-brief", name, tmp_path / name, f"-runs={runs}", "-seed=1")
        assert done.returncode == 0, done.stdout[-6000:]
        assert int(re.search(r"INITED cov: (\d+)", done.stdout)[1]) >= least, name
