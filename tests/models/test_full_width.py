"""Full-size shapes, cut to one period of their layers, on a GPU against the CPU's reference."""

import subprocess
import sys

import numpy as np
import pytest

import synth_families as synth
from harness import REPO
from limits import F16_KV_LIMIT, TYPE_LIMITS
from variants import read_logits

# gpt-oss-120b's layers are the 20b's with more experts, and two of them in f16 take 13 GB.
PRESETS = [x for x in synth.PRESETS if not x.startswith("tiny-") and x != "gpt-oss-120b"]
# With all their experts, these files would take 85 GB. They keep only as many as a token uses.
FEWER_EXPERTS = ("qwen3-next", "qwen3.8-flash-next", "inkling2", "mistral-small-4")
# The reference computes ROWS. Attention is causal, so a longer prompt starts with the same logits,
# and one of LONG_ROWS takes the kernels for large steps.
ROWS, LONG_ROWS = 20, 320


@pytest.mark.all_gpus
@pytest.mark.parametrize("preset", PRESETS)
def test_full_width(session_zinc, tmp_path, gpu_backends, preset):
    shape = synth.PRESETS[preset]
    model, tokens, out = tmp_path / "model.gguf", tmp_path / "tokens.txt", tmp_path / "logits.f32"
    # A random router has near ties. Matmuls of block types round enough to flip one in most rows,
    # and f16 in a few, so experts are compared in f16, and given a choice by the median row.
    has_choice = shape.experts and not preset.startswith(FEWER_EXPERTS)
    quant = ["--quant", "f16"] if shape.experts else []
    command = [sys.executable, REPO / "tests/models/synth_families.py", preset, model, *quant]
    command += [] if has_choice else ["--experts", str(shape.experts_used)]
    periods = 2 if shape.arch == "inkling2_loop" else 1  # Its loop starts after the first.
    subprocess.run([*command, "--layers", str(max(periods * shape.period, 2))], check=True)
    prompt = np.random.default_rng(1).integers(0, shape.vocab, LONG_ROWS)

    def logits(n_rows, *flags):
        tokens.write_text(" ".join(map(str, prompt[:n_rows])))
        done = session_zinc("logits", model, "--tokens", tokens, "--out", out, *flags)
        assert "to the CPU" not in done.stderr
        return read_logits(out, n_rows)[:ROWS]

    want = logits(ROWS, "--backend", "cpu", "-o", "cpu.reference=1")
    errors = {}
    for backend in gpu_backends:
        for chunk in (1, ROWS, LONG_ROWS):
            got = logits(max(chunk, ROWS), "--backend", backend, "--chunk", chunk)
            rows = np.linalg.norm(got - want, axis=1) / np.linalg.norm(want, axis=1)
            errors[backend, chunk] = np.median(rows) if has_choice else rows.max()
    model.unlink()
    out.unlink()
    print(f"measured: {preset},", ", ".join(f"{b} by {n} {e:.1e}" for (b, n), e in errors.items()))
    limit = F16_KV_LIMIT if shape.experts else TYPE_LIMITS["q4_k"]
    assert all(error < limit for error in errors.values()), errors
