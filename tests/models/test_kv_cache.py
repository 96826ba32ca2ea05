"""Quantized KV caches: what they hold, and what they cost a trained model."""

import numpy as np
import pytest

from hardware import GPU_NODES, on_backends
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


# The CPU has one kernel for both sizes of step.
@pytest.mark.parametrize(
    ("backend", "chunk"), on_backends("cpu", args=[512]) + on_backends(*GPU_NODES, args=[1, 512])
)
def test_q8_stays_near_f16(session_zinc, trained_cut, backend, tmp_path, chunk):
    ids = np.loadtxt(GOLDEN / "smollm2.tsv", skiprows=1, usecols=0, dtype=int)

    def log_probabilities(kv_type):
        out = tmp_path / "logits.f32"
        flags = ["--backend", backend, "--chunk", chunk, "--kv-type", kv_type]
        flags += ["--tokens", "-", "--out", out]
        done = session_zinc("logits", trained_cut, *flags, stdin=" ".join(map(str, ids)))
        assert "to the CPU" not in done.stderr
        logits = read_logits(out, len(ids))
        logits -= logits.max(axis=1, keepdims=True)
        return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))

    plain, quantized = log_probabilities("f16"), log_probabilities("q8")
    assert 0 < (np.exp(plain) * (plain - quantized)).sum(axis=1).mean() <= 0.005
