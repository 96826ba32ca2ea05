"""Machines for the tests of zinc check, the graph export and the profile."""

import functools
import shutil

import pytest

from emulation import EMULATOR
from harness import Zinc, mock_module
from variants import Variant

SHAPES = {
    "dense": ("qwen3", {}),
    "hybrid": ("qwen35", {"period": 2, "head_dim": 64}),
    "windowed": ("gemma3", {"period": 2}),
}


@pytest.fixture(scope="session")
def small(session_dir):
    """small("hybrid") is the path of such a model, of two layers."""

    @functools.cache
    def make(kind="dense"):
        architecture, sizes = SHAPES[kind]
        return Variant.of(architecture, 2, **sizes).write(session_dir / f"small-{kind}.gguf")

    return make


@pytest.fixture
def isolated(zinc, tmp_path):
    """isolated("mock") is a copy of the executable that finds only those test modules."""

    def make(*modules):
        for folder in ("bin", "backends"):
            (tmp_path / folder).mkdir(exist_ok=True)
        for name in modules:
            shutil.copy(mock_module(name), tmp_path / "backends")
        colours = ("NO_COLOR", "FORCE_COLOR", "CLICOLOR_FORCE")
        env = {key: value for key, value in zinc.env.items() if key not in colours}
        return Zinc(shutil.copy(zinc.path, tmp_path / "bin/zinc"), env)

    return make


@pytest.fixture
def hollow(zinc, tmp_path):
    """hollow(mib=1) uses the real CUDA module, over the stand-in driver with empty kernels."""
    ini = tmp_path / "home/config/zinc/zinc.ini"
    ini.parent.mkdir(parents=True)
    compiler = EMULATOR / "libemulated_nvrtc.so"
    ini.write_text(f"[backend]\nname = cuda\nprobe = 0\n[cuda]\nnvrtc = {compiler}\n")
    (tmp_path / "home/cache").touch()  # so that no time goes into storing kernels

    def make(**machine):
        env = {f"EMULATED_{key.upper()}": str(value) for key, value in machine.items()}
        env |= {"EMULATED_HOLLOW": "1", "LD_LIBRARY_PATH": str(EMULATOR)}
        return Zinc(zinc.path, zinc.env | env)

    return make
