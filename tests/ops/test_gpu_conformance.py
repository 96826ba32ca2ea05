"""The conformance suite on a real GPU, where there is one."""

import pytest


@pytest.mark.parametrize("portable", [0, 1])
def test_conformance(session_zinc, backend, portable):
    if backend == "cpu":
        pytest.skip("CTest checks the CPU, on each instruction set")
    done = session_zinc("backend", "test", backend, "-o", f"{backend}.portable={portable}")
    assert " 0 failed" in done.stdout
