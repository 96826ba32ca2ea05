"""The real module and its MSL, on the stand-in for Metal.

A kernel takes most of a second to compile, so only a sample of the conformance suite and one model
run, unless ZINC_TEST_EXHAUSTIVE=1."""

import re
import subprocess

import pytest

from harness import EXHAUSTIVE, GOLDEN, golden_tokens, read_profile
from limits import ARCHITECTURES, F16_KV_LIMIT, TYPE_LIMITS
from make_family_goldens import golden_error, tokens_of
from variants import Variant, read_logits, worst_row

METAL = ["--backend", "metal", "-o", "backend.probe=0"]
SAMPLES = ["moe_matmul/q8_0/ragged", "attention/kv3/d64", "sample/kept,moe_route/3,norm/heads"]
SAMPLES += ["replay/d19"]
SAMPLES += [",".join(f"embed-scaled/{name}" for name in ("iq1_m", "iq2_xs", "iq3_s", "ptq1_0"))]
EIGHTHS = [f"-large,{k}/8" for k in range(1, 9)]
MODELS = [(name, "f32", F16_KV_LIMIT) for name in ARCHITECTURES]
MODELS += [("qwen3", quant, limit) for quant, limit in TYPE_LIMITS.items()]


def conform(zinc, cases, *flags):
    done = zinc("backend", "test", "metal", "--filter", cases, "-o", "backend.probe=0", *flags)
    assert re.search(r"^[1-9]\d* passed, 0 failed", done.stdout, re.MULTILINE)
    skipped = [line for line in done.stdout.splitlines() if line.startswith("skip")]
    cpu_only = ("f32 KV caches", "half-quantized KV caches")
    assert all(line.endswith(cpu_only) for line in skipped)
    return done


@pytest.mark.parametrize("cases", EIGHTHS if EXHAUSTIVE else SAMPLES)
def test_conformance(mac, cases):
    conform(mac(), cases)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("tune", "cases"),
    [
        ("allocation_kib=8", "embed/q4_k,moe_matmul/q8_0/ragged,/q4_0/odd,matmul/q4_k/banded"),
        ("submission_mflop=1", "layer/f16/bias"),
        ("gemm_shape=1", "chain/glu/q4_k-q4_k,moe_block/clamped"),
    ],
    ids=["tensors in pieces", "several command buffers", "the widest blocks"],
)
def test_tuning(mac, tune, cases):
    conform(mac(), cases, "-o", f"metal.tune={tune}")


def test_a_planted_fault_fails(mac):
    zinc = mac(plant="own_results + 8 * n, OWN_ROWS=>own_results + 8 * (n ^ 1), OWN_ROWS")
    done = zinc("backend", "test", "metal", "--filter", SAMPLES[0], status=1)
    assert "0 passed, 1 failed" in done.stdout


def run_model(zinc, model, tmp_path, n_tokens, chunk, *flags, architecture=""):
    """Returns the logits and the log."""
    out, tokens = tmp_path / "out", tmp_path / "tokens"
    tokens.write_text(
        " ".join(re.findall(r"\d+", golden_tokens(architecture).read_text())[:n_tokens])
    )
    done = zinc("logits", model, "--tokens", tokens, "--out", out, "--chunk", chunk, *METAL, *flags)
    assert "to the CPU" not in done.stderr
    return read_logits(out, n_tokens), done.stderr


def test_a_model_is_read_in_place(mac, tiny_model, tmp_path):
    """Two steps of 8 tokens, then one of a single token."""
    model = tiny_model("qwen3", "q4_k")
    got, log = run_model(mac(report=1), model, tmp_path, 17, 8, "--profile")
    want = read_logits(GOLDEN / "tiny-qwen3.q4_k.logits", 96)[:17]
    assert worst_row(got, want) < TYPE_LIMITS["q4_k"]
    ranges = list(map(int, re.findall(r"stand-in wrapped (\d+)", log)))
    wrapped = sum(ranges)
    assert len(ranges) <= 2 and wrapped == pytest.approx(model.stat().st_size, rel=0.03)
    assert sum(map(int, re.findall(r"stand-in allocated (\d+)", log))) < wrapped
    rows = {name: row for table in read_profile(log).values() for name, row in table.items()}
    assert {"gemm", "matvec", "attention_prefill"} <= {re.split("[: ]", name)[0] for name in rows}
    assert all(row["us/call"] > 0 for row in rows.values())


@pytest.mark.exhaustive
@pytest.mark.parametrize(("architecture", "quant", "limit"), MODELS)
def test_model(mac, tiny_model, tmp_path, architecture, quant, limit):
    got, _ = run_model(
        mac(), tiny_model(architecture, quant), tmp_path, 41, 40, architecture=architecture
    )
    want = read_logits(GOLDEN / f"tiny-{architecture}.{quant}.logits", 96)[:41]
    assert worst_row(got, want) < limit


def test_weights_that_cannot_be_wrapped_are_copied(mac):
    assert "would not map, and so copied" in conform(mac(wraps=0), "embed/q4_k").stderr


def test_a_residency_set_is_optional(mac):
    conform(mac(residency=0), "embed/q4_k")


@pytest.mark.parametrize(("given", "want"), [(None, "1"), ("0", "0")])
def test_the_watchdog_is_relaxed_unless_the_user_has_chosen(mac, given, want):
    env = {"AGX_RELAX_CDM_CTXSTORE_TIMEOUT": given} if given else {}
    log = mac(report=1)("backend", "list", "-o", "backend.probe=0", env=env).stderr
    assert set(re.findall(r"watchdog is relaxed: (.*)", log)) == {want}


def test_steps_have_512_rows_unless_the_user_has_chosen(mac, tiny_model):
    def scratch(*flags):
        check = ["check", tiny_model(), "-c", 2048, "--no-self-test", *METAL]
        return mac().json(*check, *flags)["memory"]["scratch_bytes"]

    short, long = (scratch("-o", f"scheduler.step_tokens={rows}") for rows in (512, 2048))
    assert scratch() == short < long


def test_the_device_says_that_it_has_never_run(mac):
    listed = mac()("backend", "list").stdout
    assert "Stand-in for an Apple GPU, integrated, 8.0 GiB" in listed
    assert "never run on a Mac; `zinc backend test metal` checks it" in listed


@pytest.mark.parametrize(
    ("settings", "flags", "says"),
    [
        ({"macos": 14}, [], "lacks Metal 3.2; update to macOS 15"),
        ({"family": 0}, [], "no GPU of an M1 or a later chip"),
        ({}, ["-o", "metal.fast=1"], "unknown setting metal.fast"),
        ({}, ["--device", 1], "device 1"),
        ({"lanes": 64}, [], "64 to a SIMD-group"),
        ({"plant": "main0(=>main0(nonsense "}, [], "error: unknown type name 'nonsense'"),
        ({"fails": 1}, [], "the GPU failed: Caused GPU Hang Error"),
        ({"largest_buffer": 4096}, [], "Metal has no buffer of"),
    ],
)
def test_a_failure_is_explained(mac, settings, flags, says):
    zinc = mac(**settings)
    command = zinc.command("backend", "test", "metal", "--filter", "norm/heads", *flags)
    done = subprocess.run(command, env=zinc.env, capture_output=True, text=True)
    assert done.returncode in (1, 2) and says in done.stdout + done.stderr
    assert "Metal stand-in:" not in done.stderr


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", Variant.FAMILIES)
def test_family(mac, family_model, tmp_path, name):
    """The last row comes alone, and past every window and original context."""
    out, ids = tmp_path / "logits.f32", tmp_path / "ids"
    ids.write_text(" ".join(tokens_of(name).read_text().split()[:35]))
    flags = ["--tokens", ids, "--out", out, "--chunk", 17, *METAL]
    assert "to the CPU" not in mac()("logits", family_model(name), *flags).stderr
    assert golden_error(name, read_logits(out, 35)) < F16_KV_LIMIT
