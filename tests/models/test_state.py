"""Windows and recurrent state, over long texts and in batches of several sequences."""

import json

import numpy as np
import pytest

from harness import run_sched_tool
from variants import Variant, float64_logits, read_logits, worst_row


@pytest.mark.parametrize("architecture", ["qwen35", "gemma4e"])
def test_sequences_together_equal_each_alone(
    session_zinc, tiny_model, tmp_path, backend, architecture
):
    model, lengths = tiny_model(architecture), [1, 23, 60, 131]
    run_sched_tool(session_zinc, "together", model, backend, tmp_path, *lengths)
    for slot, length in enumerate(lengths):
        tokens, out, rows = tmp_path / f"{slot}.txt", tmp_path / "alone.f32", length + 40
        session_zinc("logits", model, "--tokens", tokens, "--out", out, "--backend", backend)
        together = read_logits(tmp_path / f"{slot}.f32", rows - 1)  # the last id is never fed
        assert worst_row(together, read_logits(out, rows)[:-1]) < (
            1e-3 if backend == "cpu" else 1e-2
        )


@pytest.mark.parametrize("chunk", [1, 50, 300])
def test_a_window_reuses_its_pages(session_zinc, tmp_path, backend, chunk):
    model = Variant.of("gemma3", layers=2, period=2, window=70).write(tmp_path / "model.gguf")
    tokens, out = tmp_path / "tokens.txt", tmp_path / "logits.f32"
    tokens.write_text(" ".join(map(str, np.random.default_rng(1).integers(0, 512, 900))))
    flags = ["--tokens", tokens, "--out", out, "--chunk", chunk, "--backend", backend]
    session_zinc("logits", model, *flags)
    assert worst_row(read_logits(out, 900), float64_logits(model, tokens)) < 1e-2


@pytest.mark.parametrize("architecture", ["qwen35", "gemma4"])
def test_a_second_turn_finds_the_first_cached(session_zinc, tiny_model, backend, architecture):
    model, length = tiny_model(architecture), 3000
    printed = run_sched_tool(session_zinc, "turns", model, backend, length)
    resident, spilled = map(json.loads, printed.splitlines())
    assert resident["reused"] == spilled["reused"] >= 0.95 * length
    assert resident["restored_bytes"] == 0 < spilled["restored_bytes"]
    assert resident["logprobs"] == spilled["logprobs"] != []
