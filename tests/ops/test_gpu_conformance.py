"""The conformance suite on a real GPU, where there is one."""

import pytest

SETTINGS = {
    "default": "portable=0",
    "portable": "portable=1",
    "half sums": "tune=gemm_half_sums=1",
    # The least shared memory that each backend allows, and matrices in several pieces.
    "small": "tune=shared_kib=1,allocation_kib=256",
}
# With NVRTC, the whole suite in one process can outlast a command's time limit.
SHARES = 4


@pytest.mark.parametrize("share", range(1, SHARES + 1))
@pytest.mark.parametrize("name", SETTINGS)
def test_conformance(session_zinc, backend, name, share):
    if backend == "cpu":
        pytest.skip("CTest checks the CPU, on each instruction set")
    if (backend, name) == ("hip", "portable"):
        pytest.skip("HIP has one mode")
    flags = ["-o", f"{backend}.{SETTINGS[name]}", "--filter", f"{share}/{SHARES}"]
    done = session_zinc("backend", "test", backend, *flags)
    assert " 0 failed" in done.stdout
