"""The tiny presets of synth_families.py against llama.cpp's logits, and their state in a server."""

import json

import numpy as np
import pytest

import synth_families
from harness import GOLDEN, mock_module, run_sched_tool
from limits import F16_KV_LIMIT
from make_family_goldens import ROWS, golden_error, tokens_of
from variants import Variant, float64_logits, read_logits, worst_row

EXACT = ["--backend", "cpu", "--kv-type", "f32"]
FAMILIES = pytest.mark.parametrize("name", Variant.FAMILIES)


@pytest.fixture
def model(family_model, name):
    return family_model(name)


@pytest.fixture
def logits(session_zinc, tmp_path):
    def run(model, tokens, *flags):
        out = tmp_path / "logits.f32"
        done = session_zinc("logits", model, "--tokens", tokens, "--out", out, *flags)
        assert "to the CPU" not in done.stderr
        return read_logits(out, len(tokens.read_text().split()))

    return run


@FAMILIES
@pytest.mark.parametrize("chunk", [1, 7, ROWS])
def test_architecture(logits, model, backend, name, chunk):
    got = logits(model, tokens_of(name), "--backend", backend, "--chunk", chunk)
    assert golden_error(name, got) < F16_KV_LIMIT


@FAMILIES
@pytest.mark.parametrize(("reference", "chunk"), [(0, 1), (0, ROWS), (1, 7)])
def test_architecture_in_f32(logits, model, name, reference, chunk):
    flags = [*EXACT, "-o", f"cpu.reference={reference}", "--chunk", chunk]
    limit = 5e-3 if name == "gemma2" else 1e-4  # llama.cpp reads GELU from an f16 table.
    assert golden_error(name, logits(model, tokens_of(name), *flags)) < limit


@FAMILIES
def test_four_sequences_together_equal_each_alone(
    session_zinc, logits, model, tmp_path, backend, name
):
    lengths, preset = [1, 23, 60, 131], synth_families.FAMILIES.get(f"tiny-{name}")
    run_sched_tool(session_zinc, "together", model, backend, tmp_path, *lengths)
    for slot in range(len(lengths)):
        alone = logits(model, tmp_path / f"{slot}.txt", "--backend", backend)[:-1]
        together = read_logits(tmp_path / f"{slot}.f32", len(alone))
        errors = np.linalg.norm(together - alone, axis=1) / np.linalg.norm(alone, axis=1)
        # These ids are sampled, so a GPU's rounding may break a router's near tie in a few rows.
        may_flip = backend != "cpu" and preset and preset.experts
        error = np.median(errors) if may_flip else errors.max()
        assert error < (1e-3 if backend == "cpu" else F16_KV_LIMIT)


@FAMILIES
def test_a_second_turn_finds_the_first_cached(session_zinc, model, backend):
    length = 3000
    printed = run_sched_tool(session_zinc, "turns", model, backend, length)
    resident, spilled = map(json.loads, printed.splitlines())
    assert resident["reused"] == spilled["reused"] >= 0.95 * length
    assert resident["logprobs"] == spilled["logprobs"] != []


@pytest.mark.parametrize("name", ["nemotron_h_moe", "nemotron-latent", "granitehybrid", "glm4moe"])
@pytest.mark.parametrize("stream_tokens", [0, 20])
def test_offloaded_experts(session_zinc, model, tmp_path, name, stream_tokens):
    """An activation stays with its experts, or each layer would visit the CPU twice."""
    out = tmp_path / "logits.f32"
    flags = ["--backend", mock_module("mock"), "--kv-type", "f32", "-o", "backend.probe=0"]
    flags += ["-o", "offload.expert_layers=99", "-o", f"offload.stream_tokens={stream_tokens}"]
    flags += ["--tokens", tokens_of(name), "--out", out, "--chunk", 40, "--profile"]
    log = session_zinc("logits", model, *flags).stderr
    assert golden_error(name, read_logits(out, ROWS)) < 1e-4
    assert ("(cpu) rows: activate" in log) == name.startswith("nemotron")


def test_phi3_has_its_makers_window(logits, tmp_path):
    """llama.cpp ignores the key. With its matrices apart, Phi-3 is the reference's Qwen 2."""
    variant, tokens = Variant.of("qwen2"), GOLDEN / "tokens.txt"
    variant.keys["qwen2.attention.sliding_window"] = 24
    want = float64_logits(variant.write(tmp_path / "qwen2.gguf"), tokens)
    variant.merge("blk.0.ffn_up", "blk.0.ffn_gate", "blk.0.ffn_up")
    variant.keys = {key.replace("qwen2.", "phi3."): value for key, value in variant.keys.items()}
    variant.keys["general.architecture"] = "phi3"
    assert worst_row(logits(variant.write(tmp_path / "phi3.gguf"), tokens, *EXACT), want) < 1e-4


REFUSALS = {
    "a third router": ("glm4moe", "expert_gating_func", 3, "only 1 (softmax) and 2 (sigmoid)"),
    "unequal groups": ("glm4moe", "expert_group_count", 3, "groups must be equal"),
    "too few in the groups": ("glm4moe", "expert_group_used_count", 1, "enough for a token"),
    "too many groups used": ("glm4moe", "expert_group_used_count", 5, "must be from 0 to 4"),
    "an encoder": ("lfm2", "attention.causal", False, "marks an embedding model"),
    "a short array": ("lfm2", "attention.head_count_kv", [0, 2], "must hold 3 whole numbers"),
    "no heads": ("nemotron_h", "attention.head_count", [0] * 5, "is 128 x 128, but"),
    "a zero that means nothing": ("smollm3", "attention.head_count_kv", [2, 0, 2, 2, 2], "from 1"),
    "part of a head": ("nemotron_h", "ssm.inner_size", 190, "must be a multiple of the heads"),
    "part of a group": ("nemotron_h", "ssm.group_count", 3, "must be a multiple of ssm.group"),
    "part of a key head": ("qwen3next", "ssm.group_count", 4, "must be a multiple of the key"),
    "a Puzzle model": ("nemotron_h_moe", "expert_used_count", [0, 2, 0, 1], "varies by layer"),
    "another model's router": ("mistral3", "expert_gating_func", 2, "does not support it"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_refusal(session_zinc, tmp_path, case):
    name, key, value, says = REFUSALS[case]
    variant = Variant.of_family(name)
    variant.keys[f"{name}.{key}"] = value
    flags = ["--tokens", GOLDEN / "tokens.txt", "--out", tmp_path / "logits.f32", *EXACT]
    done = session_zinc("logits", variant.write(tmp_path / "model.gguf"), *flags, status=1)
    assert says in done.stderr
