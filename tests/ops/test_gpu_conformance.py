"""The conformance suite on a real GPU. CTest checks the CPU, on each instruction set."""

import subprocess

import pytest

from hardware import on_backends

SETTINGS = {
    "default": "portable=0",
    "portable": "portable=1",
    "f16-accumulators": "tune=gemm_half_sums=1",
    # The least shared memory that each backend allows, and matrices in several allocations.
    "small": "tune=shared_kib=1,allocation_kib=256",
}
MODES = [
    *on_backends("cuda", args=list(SETTINGS)),
    *on_backends("vulkan", args=["default", "portable", "small"]),
    *on_backends("hip", args=["default", "small"]),
]
# Compiling the kernels takes most of the time, so the suite is split to use many cores.
SHARES = 16


@pytest.mark.parametrize("share", range(1, SHARES + 1))
@pytest.mark.parametrize(("backend", "mode"), MODES)
def test_conformance(session_zinc, backend, mode, share):
    flags = ["-o", f"{backend}.{SETTINGS[mode]}", "--filter", f"{share}/{SHARES}"]
    command = session_zinc.command("backend", "test", backend, *flags)
    done = subprocess.run(command, env=session_zinc.env, capture_output=True, text=True)
    lines = done.stdout.splitlines()
    print(*(line for line in lines if not line.startswith("ok")), sep="\n")
    assert done.returncode == 0, f"after {lines[-2:]}: {done.stderr}"
    assert " 0 failed" in lines[-1]
