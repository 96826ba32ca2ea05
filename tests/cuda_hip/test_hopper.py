"""Hopper's wgmma kernels under the emulator, and where they are chosen."""

import re

import pytest

from emulation import Emulated
from hardware import sampled

ALWAYS = "cuda.tune=matvec_tokens=0,skinny_tokens=0,wgmma_gemm_rows=1,wgmma_attn_rows=1"


def kernels_of(machine, case, tune):
    """Returns the specialisations with which the case passed."""
    flags = ["-o", "backend.probe=0", *machine.compiler, "--filter", case, "--debug", "-o", tune]
    done = machine("backend", "test", "cuda", *flags)
    assert "1 passed, 0 failed, 0 skipped" in done.stdout
    return done.stderr


# With two processors, a block takes several jobs.
@pytest.mark.parametrize(
    ("case", "shape", "processors", "shows"),
    [
        ("matmul/q6_k/odd", 1, 2, "TILES=2 GROUPS=16"),
        ("matmul/q4_0/deep", 11, 24, "THREADS=512 .*SPLIT_K=1"),
        ("chain/scaled/feed-forward", 12, 2, "SCALED=1 GLU=1"),
        ("chain/scaled/projections", 12, 2, "BLOCKS_1=1"),
    ],
)
def test_the_gemm_conforms(zinc, case, shape, processors, shows):
    machine = Emulated(zinc, "sm_90", processors=processors)
    log = kernels_of(machine, case, f"{ALWAYS},gemm_shape={shape}")
    assert re.search(f"gemm_wgmma .*{shows}", log)


@pytest.mark.parametrize(
    ("case", "shows"),
    [("moe_matmul/q8_0/ragged", "ROWS_0=77"), ("moe_block/plain", "COMPACT=1")],
)
def test_the_grouped_gemm_conforms(zinc, case, shows):
    log = kernels_of(Emulated(zinc, "sm_90", processors=2), case, ALWAYS)
    assert re.search(f"grouped_wgmma .*{shows}", log)


def test_the_grouped_gemm_passes_over_the_experts_of_other_slabs(zinc):
    machine = Emulated(zinc, "sm_90", processors=2)
    assert "grouped_wgmma" in kernels_of(
        machine, "moe_matmul/q4_k/few", f"{ALWAYS},allocation_kib=32"
    )


def test_a_router_keeps_the_precision_of_f32_on_tensor_cores(zinc):
    log = kernels_of(Emulated(zinc, "sm_90", processors=2), "chain/normed/precise", ALWAYS)
    assert re.search("precise .*TF32=1", log)


@pytest.mark.parametrize(
    "case",
    [
        "attention/sinks/d128-window",
        "attention/window/d256",
        "attention/rope/d80",
        sampled(False, "attention/gated/d96"),
        sampled(False, "attention/plain/d64-1to1"),
        sampled(False, "attention/values-from-keys/d512"),
    ],
)
def test_attention_conforms(zinc, case):
    log = kernels_of(Emulated(zinc, "sm_90"), case, ALWAYS)
    assert re.search("attention_wgmma .*SPLIT_KV=1", log)


def test_queries_that_overfill_the_shared_memory_get_the_other_kernel(zinc):
    """Hollow kernels do nothing, so the case fails once it has compiled them."""
    machine = Emulated(zinc, "sm_90", hollow=1)
    flags = ["-o", "backend.probe=0", *machine.compiler, "--debug", "-o", f"{ALWAYS},shared_kib=1"]
    case = "attention/values-from-keys/d512"
    log = machine("backend", "test", "cuda", "--filter", case, *flags, status=1).stderr
    assert "attention_prefill" in log and "attention_wgmma" not in log


@pytest.mark.parametrize(
    ("chip", "setting", "uses"),
    [
        ("sm_90", "cuda.portable=0", True),
        ("sm_90", "cuda.portable=1", False),
        ("sm_80", "cuda.portable=0", False),
        ("sm_100", "cuda.portable=0", False),
    ],
)
def test_only_hopper_uses_them_and_its_self_test_covers_them(zinc, chip, setting, uses):
    """Hollow kernels do nothing, so the case fails once it has compiled them."""
    machine = Emulated(zinc, chip, hollow=1)
    flags = ["-o", "backend.probe=0", *machine.compiler, "--debug", "-o", setting]
    log = machine("backend", "test", "cuda", "--filter", "self-test/dense", *flags, status=1).stderr
    names = set(re.findall(r"compiled for \w+: ((?:gemm|attention_[pw])\w*)", log))
    assert names == ({"gemm_wgmma", "attention_wgmma"} if uses else {"gemm", "attention_prefill"})
