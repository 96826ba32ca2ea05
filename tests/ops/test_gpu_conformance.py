"""The conformance suite on a real GPU. CTest checks the CPU, on each instruction set."""

import subprocess

import pytest

from hardware import STAND_INS, module_flags, on_backends

# "small" has the least shared memory that each backend allows, and matrices in several allocations.
COMMON = {"default": [], "small": ["tune=shared_kib=1,allocation_kib=256"]}
SETTINGS = {backend: COMMON | own for backend, own in STAND_INS.items()}
MODES = [mode for backend, own in SETTINGS.items() for mode in on_backends(backend, args=list(own))]
# Compiling the kernels takes most of the time, so the suite is split to use many cores.
SHARES = 16
# The suite's few row counts would never choose some of the GEMM's block shapes.
MOST_GEMM_SHAPES = 24
GEMMS = {
    "cuda": {
        "shapes": ",gemm_int8=0,wgmma_gemm_rows=0",
        "int8-shapes": ",gemm_int8=1",
        "warpgroup-shapes": ",wgmma_gemm_rows=1",
    },
    "vulkan": {"shapes": ""},
    "hip": {"shapes": ""},
}
SHAPE_MODES = [
    mode for backend, own in GEMMS.items() for mode in on_backends(backend, args=list(own))
]


def assert_conforms(zinc, backend, settings, cases):
    command = zinc.command("backend", "test", backend, *module_flags(backend, settings))
    done = subprocess.run(
        [*command, "--filter", cases], env=zinc.env, capture_output=True, text=True
    )
    lines = done.stdout.splitlines()
    print(*(line for line in lines if not line.startswith("ok")), sep="\n")
    assert done.returncode == 0, f"after {lines[-2:]}: {done.stderr}"
    assert " 0 failed" in lines[-1]


@pytest.mark.parametrize("share", range(1, SHARES + 1))
@pytest.mark.parametrize(("backend", "mode"), MODES)
def test_conformance(session_zinc, backend, mode, share):
    assert_conforms(session_zinc, backend, SETTINGS[backend][mode], f"{share}/{SHARES}")


@pytest.mark.parametrize("shape", range(1, MOST_GEMM_SHAPES + 1))
@pytest.mark.parametrize(("backend", "mode"), SHAPE_MODES)
def test_conformance_of_a_gemm_shape(session_zinc, backend, mode, shape):
    tune = f"tune=matvec_tokens=0,skinny_tokens=0,gemm_shape={shape}{GEMMS[backend][mode]}"
    assert_conforms(session_zinc, backend, [tune], "matmul/q4_k/odd,moe_matmul/q8_0/ragged")
