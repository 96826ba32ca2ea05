"""The conformance suite on a real GPU, where there is one."""

import pytest

SETTINGS = {
    "default": "portable=0",
    "portable": "portable=1",
    "half sums": "tune=gemm_half_sums=1",
    # The least shared memory that each backend allows, and matrices in several pieces.
    "small": "tune=shared_kib=1,allocation_kib=256",
}


@pytest.mark.parametrize("name", SETTINGS)
def test_conformance(session_zinc, backend, name):
    if backend == "cpu":
        pytest.skip("CTest checks the CPU, on each instruction set")
    if (backend, name) == ("hip", "portable"):
        pytest.skip("HIP has one mode")
    done = session_zinc("backend", "test", backend, "-o", f"{backend}.{SETTINGS[name]}")
    assert " 0 failed" in done.stdout
