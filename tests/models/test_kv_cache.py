"""Coded KV caches: what they hold, and what they cost a trained model."""

import os
from pathlib import Path

import numpy as np
import pytest

from harness import GOLDEN
from variants import Variant, read_logits

# Bytes for the key and the value of one head of 128: their codes, and a 4-byte scale for each.
HEAD_BYTES = {
    ("--kv-type", "f16"): 256 + 256,
    ("--kv-type", "q8"): 132 + 132,
    ("--kv-quant", 4): 132 + 68,
    ("--kv-quant", 3): 132 + 52,
    ("--kv-quant", 2): 132 + 36,
}


def test_pages_are_as_small_as_documented(session_zinc, backend, tmp_path):
    model = Variant.of("qwen3", layers=3, kv_heads=2, head_dim=128).write(tmp_path / "model.gguf")
    flags = ["--backend", backend, "--no-self-test", "-c", 256, "--parallel", 1]

    def bytes_a_token(setting):
        memory = session_zinc.json("check", model, *flags, *setting)["memory"]
        return memory["kv_bytes"] / memory["kv_tokens"]

    found = {setting: bytes_a_token(setting) for setting in HEAD_BYTES}
    assert found == {setting: 3 * 2 * size for setting, size in HEAD_BYTES.items()}
    assert found["--kv-type", "f16"] >= 2.5 * found["--kv-quant", 4]


@pytest.mark.parametrize("chunk", [1, 512])
def test_q8_stays_near_f16(session_zinc, request, backend, tmp_path, chunk):
    if backend == "cpu" and chunk == 1:
        pytest.skip("the CPU has one kernel for both sizes of step")
    given = os.environ.get("ZINC_TEST_TRAINED_GGUF")
    model = Path(given) if given else request.getfixturevalue("smollm2")("q4_0", layers=13)
    ids = np.loadtxt(GOLDEN / "smollm2.tsv", skiprows=1, usecols=0, dtype=int)

    def log_probabilities(kv_type):
        out = tmp_path / "logits.f32"
        flags = ["--backend", backend, "--chunk", chunk, "--kv-type", kv_type]
        done = session_zinc(
            "logits", model, "--tokens", "-", "--out", out, *flags, stdin=" ".join(map(str, ids))
        )
        assert "to the CPU" not in done.stderr
        logits = read_logits(out, len(ids))
        logits -= logits.max(axis=1, keepdims=True)
        return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))

    plain, coded = log_probabilities("f16"), log_probabilities("q8")
    assert 0 < (np.exp(plain) * (plain - coded)).sum(axis=1).mean() <= 0.005
