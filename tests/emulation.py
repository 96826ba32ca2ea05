"""Machines with a stand-in NVIDIA or AMD GPU. emulator/device.h lists their settings."""

import os
import sysconfig
from pathlib import Path

import pytest

from harness import BUILD, REPO, Zinc

EMULATOR = BUILD / "tests/emulator"
COMPILER_KEYS = {"cuda": "nvrtc", "hip": "hiprtc"}
STAND_INS = {"cuda": "libemulated_nvrtc.so", "hip": "rocm/libhiprtc.so.7"}
REAL_COMPILERS = {"cuda": "lib*/libnvrtc.so.13", "hip": "lib*/libhiprtc.so.[67]"}
TOOLKITS = {
    "cuda": [Path("/usr/local/cuda"), Path(sysconfig.get_path("purelib")) / "nvidia/cu13"],
    "hip": [Path(os.environ.get("ROCM_PATH", "/opt/rocm")), REPO / ".env/rocm"],
}


def module_of(chip: str) -> str:
    return "cuda" if chip.startswith("sm_") else "hip"


def toolkit_file(module: str, pattern: str) -> Path:
    found = [path for root in TOOLKITS[module] for path in root.glob(pattern)]
    if not found:
        pytest.skip(f"no toolkit here for {module} has {pattern}")
    return found[0]


class Emulated(Zinc):
    """The executable on a machine with that chip. It is told to use it, and which compiler."""

    def __init__(self, zinc: Zinc, chip: str, real_compiler: bool = False, **machine: object):
        self.module = module_of(chip)
        env = {f"EMULATED_{key.upper()}": str(value) for key, value in machine.items()}
        folder = (EMULATOR / STAND_INS[self.module]).parent
        env |= {"EMULATED_CHIP": chip, "LD_LIBRARY_PATH": str(folder)}
        super().__init__(zinc.path, zinc.env | env)
        compiler = EMULATOR / STAND_INS[self.module]
        if real_compiler:
            compiler = toolkit_file(self.module, REAL_COMPILERS[self.module])
        self.compiler = ["-o", f"{self.module}.{COMPILER_KEYS[self.module]}={compiler}"]
        self.compiler += ["-o", "backend.tune=0"]  # which would take hours here
        self.flags = ["--backend", self.module, "-o", "backend.probe=0", *self.compiler]
