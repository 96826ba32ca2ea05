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


@pytest.mark.parametrize("share", range(1, SHARES + 1))
@pytest.mark.parametrize(("backend", "mode"), MODES)
def test_conformance(session_zinc, backend, mode, share):
    flags = [*module_flags(backend, SETTINGS[backend][mode]), "--filter", f"{share}/{SHARES}"]
    command = session_zinc.command("backend", "test", backend, *flags)
    done = subprocess.run(command, env=session_zinc.env, capture_output=True, text=True)
    lines = done.stdout.splitlines()
    print(*(line for line in lines if not line.startswith("ok")), sep="\n")
    assert done.returncode == 0, f"after {lines[-2:]}: {done.stderr}"
    assert " 0 failed" in lines[-1]
