"""A machine whose Metal is the stand-in."""

import shutil
import sys

import pytest

from harness import BUILD, Zinc

MODULES = BUILD / "tests/metal/modules"


@pytest.fixture
def kernels():
    """The folder of the MSL."""
    if not (MODULES / "libzinc_metal.so").exists():
        pytest.skip("the Metal module was not built: it needs x86-64, glslc and spirv-cross")
    if not (shutil.which("clang-14") or shutil.which("clang")):
        pytest.skip("the stand-in for Metal's compiler needs clang")
    return BUILD / "msl"


@pytest.fixture
def mac(zinc, kernels):
    """mac(wraps=0) is zinc with those settings of the stand-in, which its sources list."""

    def make(**settings):
        env = {f"STAND_IN_{key.upper()}": str(value) for key, value in settings.items()}
        env["STAND_IN_PYTHON"] = sys.executable
        env["ZINC_BACKEND_PATH"] = str(MODULES)
        env["ZINC_TEST_KERNELS"] = str(BUILD / "test-cache/metal")
        return Zinc(zinc.path, zinc.env | env)

    return make
