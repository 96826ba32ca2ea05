"""The real modules and kernels, run on the host's processor."""

import contextlib
import re

import pytest

import synth_gguf as synth
from adapters import golden_command
from drafter_pairs import PAIRS, SHORT_HEADED, worst_draft
from emulation import Emulated, module_of
from encoders import check_vectors
from hardware import sampled
from harness import GOLDEN, read_profile
from limits import ARCHITECTURES, F16_KV_LIMIT
from make_family_goldens import golden_error, tokens_of
from serving import Server
from variants import Variant, read_logits, worst_row
from vision import F16_LIMIT, check_small_model

CHIPS = ["sm_89", "gfx1100", "gfx1201"]


def conform(machine, cases, *flags, status=0):
    flags = ["-o", "backend.probe=0", *machine.compiler, "--filter", cases, *flags]
    return machine("backend", "test", machine.module, *flags, status=status).stdout


@pytest.mark.parametrize("chip", CHIPS)
def test_conformance_sample(session_zinc, chip):
    """The self-tests reach every kernel. Each chip also takes its own share of the other cases."""
    machine = Emulated(session_zinc, chip)
    assert "7 passed, 0 failed, 0 skipped" in conform(machine, "self-test/")
    out = conform(machine, f"-large,-self-test/,{1 + 5 * CHIPS.index(chip)}/24")
    assert re.search(r"^[1-9]\d* passed, 0 failed", out, re.MULTILINE), out


def test_half_sums_conform_and_survive_an_overflow(session_zinc):
    cases = "matmul/q4_0/one-block,matmul/f32/heavy"
    out = conform(Emulated(session_zinc, "sm_89"), cases, "-o", "cuda.tune=gemm_int8=0")
    assert "2 passed, 0 failed, 0 skipped" in out


def test_a_block_with_an_odd_number_of_groups_conforms(session_zinc):
    flags = ["-o", "cuda.tune=matvec_tokens=0,skinny_tokens=0,wgmma_gemm_rows=0,gemm_shape=6"]
    out = conform(Emulated(session_zinc, "sm_90"), "matmul/q4_0/one-block", *flags)
    assert "1 passed, 0 failed, 0 skipped" in out


# One type for each kind of code, and for each way to scale it.
@pytest.mark.parametrize("quant", ["q2_k", "q3_k", "q5_1", "q6_k", "q8_0", "iq4_xs", "iq2_xs"])
def test_the_int8_gemm_conforms(session_zinc, quant):
    flags = ["-o", "cuda.tune=matvec_tokens=0,skinny_tokens=0,gemm_shares=1,gemm_shape=1"]
    out = conform(Emulated(session_zinc, "sm_89"), f"matmul/{quant}/odd", *flags)
    assert "1 passed, 0 failed, 0 skipped" in out


@pytest.mark.parametrize(
    ("chip", "case"),
    [("sm_90", "ragged"), ("sm_89", "odd-units"), sampled(False, "gfx1201", "biased")],
)
def test_a_mixture_with_a_shared_expert_conforms(session_zinc, chip, case):
    flags = ["-o", f"{module_of(chip)}.tune=gemm_shares=1,gemm_shape=1,skinny_tokens=0"]
    out = conform(Emulated(session_zinc, chip), f"with-shared-{case}", *flags)
    assert "1 passed, 0 failed, 0 skipped" in out


def test_the_selective_scan_conforms_on_tensor_cores(session_zinc):
    out = conform(Emulated(session_zinc, "sm_89"), "selective_scan/48x32")
    assert "1 passed, 0 failed, 0 skipped" in out


def test_every_type_decodes(session_zinc):
    """An embedding has each weight by itself, from the code that the matmuls decode with."""
    cases = ",".join(f"embed-scaled/{name}" for name in synth.NEWER_TYPES)
    out = conform(Emulated(session_zinc, "sm_89"), cases)
    assert f"{len(synth.NEWER_TYPES)} passed, 0 failed, 0 skipped" in out


def test_scales_and_rotations_conform(session_zinc):
    cases, flags = "nvfp4/scaled,hadamard/regrouped", ["-o", "cuda.tune=gemm_shares=1,gemm_shape=1"]
    out = conform(Emulated(session_zinc, "sm_89"), cases, *flags)
    assert "2 passed, 0 failed, 0 skipped" in out


@pytest.mark.parametrize(
    ("chip", "takes_int8"), [("sm_86", True), ("sm_120", True), ("sm_80", False), ("sm_90", False)]
)
def test_a_geforce_multiplies_prompts_in_int8_with_no_timing(zinc, tiny_model, chip, takes_int8):
    machine = Emulated(zinc, chip, hollow=1)
    flags = [*machine.flags, "--pp", 64, "--tg", 0, "--runs", 1, "--debug"]
    gemms = re.findall(
        r": gemm\w* THREADS.*", machine("bench", tiny_model("qwen3", "q4_k"), *flags).stderr
    )
    assert gemms and {"INT8=1" in line for line in gemms} == {takes_int8}


@pytest.mark.exhaustive
@pytest.mark.parametrize("share", range(1, 9))
@pytest.mark.parametrize("chip", CHIPS)
def test_whole_conformance(session_zinc, chip, share):
    out = conform(Emulated(session_zinc, chip), f"{share}/8")
    assert re.search(r"^[1-9]\d* passed, 0 failed", out, re.MULTILINE)


@pytest.mark.parametrize(
    ("chip", "architecture"),
    [sampled(x == CHIPS[i % 3], x, name) for x in CHIPS for i, name in enumerate(ARCHITECTURES)],
)
def test_tiny_model(session_zinc, tiny_model, tokens, tmp_path, chip, architecture):
    """A prompt that is long enough for every matrix kernel, and then one token."""
    machine, out = Emulated(session_zinc, chip), tmp_path / "logits.f32"
    flags = ["--tokens", tokens(18, architecture), "--out", out, "--chunk", 17, *machine.flags]
    assert "to the CPU" not in machine("logits", "-m", tiny_model(architecture), *flags).stderr
    want = read_logits(GOLDEN / f"tiny-{architecture}.f32.logits", 96)[:18]
    assert worst_row(read_logits(out, 18), want) < F16_KV_LIMIT


@pytest.mark.parametrize(
    ("chip", "name"),
    [sampled(x == "nemotron_h_moe", CHIPS[i % 3], x) for i, x in enumerate(Variant.FAMILIES)],
)
def test_family(session_zinc, family_model, tmp_path, chip, name):
    """The last row comes alone, and past every window and original context."""
    machine, out, ids = Emulated(session_zinc, chip), tmp_path / "logits.f32", tmp_path / "ids"
    ids.write_text(" ".join(tokens_of(name).read_text().split()[:35]))
    flags = ["--tokens", ids, "--out", out, "--chunk", 17, *machine.flags]
    assert "to the CPU" not in machine("logits", family_model(name), *flags).stderr
    assert golden_error(name, read_logits(out, 35)) < F16_KV_LIMIT


def test_a_relative_bias_has_its_own_row_in_the_profile(session_zinc, family_model, tmp_path):
    machine, ids = Emulated(session_zinc, "sm_89"), tmp_path / "ids"
    ids.write_text("1")
    flags = ["--tokens", ids, "--out", tmp_path / "logits.f32", "--profile", *machine.flags]
    (rows,) = read_profile(machine("logits", family_model("inkling2"), *flags).stderr).values()
    biases = [row["calls"] for name, row in rows.items() if name.startswith("relative_biases")]
    attentions = [row["calls"] for name, row in rows.items() if "kv_write attention" in name]
    assert sum(biases) == sum(attentions) > 0


@pytest.mark.parametrize(
    ("chip", "name"), [sampled(x == "dflash2-dense", CHIPS[i % 3], x) for i, x in enumerate(PAIRS)]
)
def test_drafter(session_zinc, tmp_path, chip, name):
    machine = Emulated(session_zinc, chip)
    settings = [part for setting in machine.compiler[1::2] for part in setting.split("=")]
    short = SHORT_HEADED.get(name, 0)
    assert (
        worst_draft(machine, tmp_path, machine.module, name, *settings, short_head=short)
        < F16_KV_LIMIT
    )


@pytest.mark.parametrize(
    ("chip", "name"),
    [
        sampled(False, "sm_89", "embeddinggemma"),
        sampled(False, "gfx1100", "qwen3-embedding"),
        sampled(False, "gfx1201", "nomic"),
    ],
)
def test_tiny_encoder(session_zinc, encoder, chip, name):
    machine = Emulated(session_zinc, chip)
    check_vectors(machine, encoder(name, "f16"), name, "f16", *machine.flags)


@pytest.mark.parametrize(
    ("chip", "family"),
    [
        sampled(True, "sm_89", "qwen35"),
        sampled(False, "gfx1201", "gemma4"),
        sampled(False, "sm_89", "smolvlm"),
        sampled(False, "gfx1100", "pixtral"),
        sampled(False, "sm_89", "gemma3"),
        sampled(False, "sm_89", "gemma4_large"),
        sampled(False, "gfx1201", "gemma4_unified"),
    ],
)
def test_tiny_vision_model(session_zinc, vision_model, tmp_path, chip, family):
    machine = Emulated(session_zinc, chip)
    server = Server(machine, tmp_path / "log", vision_model(family), *machine.flags, "-c", 512)
    with contextlib.closing(server):
        check_small_model(server, family, F16_LIMIT, n_cases=1)


PLANTED = {
    "sm_89": ("rows[lane / 16 * 8 + lane % 8]", "rows[lane % 16]", "attention/window/24"),
    "gfx1100": ("2 * step + i :", "step + 2 * i :", "matmul/q8_0/spaced"),
    "gfx1201": ("{0, 4, 1, 2, 3}", "{0, 4, 2, 1, 3}", "matmul/q8_0/spaced"),
}


@pytest.mark.parametrize("chip", PLANTED)
def test_a_planted_indexing_fault_fails_the_suite(zinc, chip):
    right, wrong, case = PLANTED[chip]
    out = conform(Emulated(zinc, chip, find=right, replace=wrong), case, status=1)
    assert re.search(rf"^FAIL {case} .*error", out, re.MULTILINE), out


def test_a_planted_fault_spoils_a_model_and_the_self_test_keeps_it_from_users(
    zinc, tiny_model, tokens, tmp_path
):
    right, wrong, _ = PLANTED["gfx1100"]
    machine, out = Emulated(zinc, "gfx1100", find=right, replace=wrong), tmp_path / "logits.f32"
    command = ["logits", "-m", tiny_model("qwen3"), "--tokens", tokens(8), "--out", out]
    want = read_logits(GOLDEN / "tiny-qwen3.f32.logits", 96)[:8]
    machine(*command, *machine.flags)
    assert not worst_row(read_logits(out, 8), want) < F16_KV_LIMIT
    log = machine(*command).stderr
    assert "cannot use hip" in log and "self-test/dense" in log and "Emulated GPU 0" in log
    assert worst_row(read_logits(out, 8), want) < F16_KV_LIMIT


@pytest.mark.parametrize("name", [sampled(False, "qwen3moe")])
def test_lora_adapters(session_zinc, tmp_path, name):
    machine = Emulated(session_zinc, CHIPS[0])
    command, error = golden_command(name, tmp_path)
    assert "to the CPU" not in machine(*command, "--chunk", 15, *machine.flags).stderr
    assert error() < F16_KV_LIMIT


def test_a_large_result_arrives_whole_from_several_threads(session_zinc, tokens, tmp_path):
    """Its 3.4 MiB are no whole number of the threads' pieces."""
    model = Variant.of("qwen3", vocab=50000).write(tmp_path / "model.gguf")
    machine, logits = Emulated(session_zinc, "sm_90"), []
    for flags in (machine.flags, ["--backend", "cpu", "-o", "cpu.reference=1"]):
        out = tmp_path / "logits.f32"
        machine("logits", model, "--tokens", tokens(18), "--out", out, "--chunk", 18, *flags)
        logits.append(read_logits(out, 18))
    assert worst_row(*logits) < F16_KV_LIMIT
