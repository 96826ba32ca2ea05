"""Models that do not fit the card, at full width, on a real GPU against the CPU's reference."""

from dataclasses import replace

import numpy as np
import pytest

import reference_gguf
import synth_gguf as synth
import synth_routed
from expert_caching import LAYOUTS, WAYS, check_layouts
from limits import TYPE_LIMITS
from variants import Variant, read_logits

ROWS = 130
# Steps of one row, of a few, of enough to share the misses with the bus, and with prefetching.
STEPS = {1: "", 4: "", 64: "", 65: "experts_prefetch_rows=1"}


def compare(zinc, model, tokens, folder, backends, runs):
    """Returns every row's error in each run, which is a step's rows, a tuning and other flags."""

    def logits(*flags):
        done = zinc("logits", model, "--tokens", tokens, "--out", folder / "out", *flags)
        return read_logits(folder / "out", ROWS), done.stderr

    want, _ = logits("--backend", "cpu", "-o", "cpu.reference=1")
    for backend in backends:
        for chunk, tuning, flags, says in runs:
            tune = ["-o", f"{backend}.tune={tuning}"] if tuning else []
            got, log = logits("--backend", backend, "--chunk", chunk, "-t", 4, *tune, *flags)
            assert says in log
            rows = np.linalg.norm(got - want, axis=1) / np.linalg.norm(want, axis=1)
            figures = f"median {np.median(rows):.1e}, worst {rows.max():.1e}"
            print(f"measured: {backend} by {chunk}, {figures}")
            yield rows


def clear_tokens(made):
    """Returns the order of tokens, without those whose choices f32's rounding could change."""
    order = np.array(made.token_file.read_text().split(), int)[: 2 * ROWS]
    tensors, used = reference_gguf.read_gguf(made.path)[1], made.shape.experts_used
    x, is_clear = tensors["token_embd.weight"].values()[order], np.ones(len(order), bool)
    for layer in range(made.shape.layers):
        normed = x * tensors[f"blk.{layer}.post_attention_norm.weight"].values()
        logits = np.sort(normed @ tensors[f"blk.{layer}.ffn_gate_inp.weight"].values().T)
        is_clear &= logits[:, -used] - logits[:, -used - 1] > 1e-4
    return order[is_clear]


@pytest.mark.all_gpus
@pytest.mark.parametrize("preset", synth_routed.SHAPES)
def test_an_expert_cache(session_zinc, tmp_path, gpu_backends, preset):
    """No layer writes what these routers read, so every backend makes the same choices."""
    shape = replace(synth_routed.SHAPES[preset], layers=3, period=3, vocab=8192)
    if preset == "gpt-oss-120b":
        shape = replace(shape, experts=32)
    made = synth_routed.RoutedFile.write(shape, tmp_path / "model.gguf", "matched", chained=False)
    made.token_file.write_text(" ".join(map(str, clear_tokens(made)[:ROWS])))
    flags = ["-o", "offload.expert_cache=45"]
    runs = [(chunk, tuning, flags, "caches 45%") for chunk, tuning in STEPS.items()]
    errors = list(compare(session_zinc, made.path, made.token_file, tmp_path, gpu_backends, runs))
    made.path.unlink()
    assert np.max(errors) < TYPE_LIMITS["q4_k"]


@pytest.mark.all_gpus
@pytest.mark.parametrize("way", WAYS)
def test_the_cpus_layout_is_undone(session_zinc, tmp_path, gpu_backends, way):
    for backend in gpu_backends:

        def run(*args, backend=backend):
            return session_zinc(*args, "--backend", backend)

        check_layouts(run, session_zinc, tmp_path, way, len(LAYOUTS))


@pytest.mark.all_gpus
def test_streamed_dense_layers(session_zinc, tmp_path, gpu_backends):
    made = Variant.of_model(
        shape := replace(synth.PRESETS["qwen3.5-9b"], layers=2, period=2, vocab=8192)
    )
    synth.assign_types(shape, made.tensors, "q4_k_m")
    model, tokens = made.write(tmp_path / "model.gguf"), tmp_path / "tokens"
    tokens.write_text(" ".join(map(str, np.random.default_rng(1).integers(0, shape.vocab, ROWS))))
    flags = ["-o", "offload.layers=2", "-o", "offload.stream_tokens=9", "--debug"]
    runs = [(64, "", flags, "straight from the CPU's copy")]
    errors = list(compare(session_zinc, model, tokens, tmp_path, gpu_backends, runs))
    assert np.max(errors) < TYPE_LIMITS["q4_k"]
