"""Where the modules find their makers' libraries, and how much memory they think is free."""

import json
import re
import shutil
from pathlib import Path

import pytest

from emulation import EMULATOR, Emulated, toolkit_file

# No real NVRTC knows this chip, so the machine's own is passed over too.
FUTURE_CHIP = "sm_990"
PIP = "lib/python3.12/site-packages/nvidia"


def copy_to(folder, source, name):
    folder.mkdir(parents=True, exist_ok=True)
    return shutil.copy(EMULATOR / source, folder / name)


def cuda_lines(machine, *flags):
    return re.search(r"^cuda .*\n((  .*\n)+)", machine("backend", "list", *flags).stdout, re.M)[1]


@pytest.fixture
def future(zinc, tmp_path):
    """Its first NVRTC is too old for its chip."""
    machine = Emulated(zinc, FUTURE_CHIP, hollow=1, old="/outdated/")
    copy_to(tmp_path / "outdated/lib64", "libemulated_nvrtc.so", "libnvrtc.so.13")
    machine.env["CUDA_HOME"] = str(tmp_path / "outdated")
    return machine


@pytest.mark.parametrize(
    ("variable", "library"),
    [
        ("CUDA_PATH", "lib64/libnvrtc.so.13"),
        ("CONDA_PREFIX", "lib/libnvrtc.so.13"),
        ("CONDA_PREFIX", f"{PIP}/cu13/lib/libnvrtc.so.13"),
        ("VIRTUAL_ENV", f"{PIP}/cuda_nvrtc/lib/libnvrtc.so.12"),
        ("HOME", f".local/{PIP}/cu13/lib/libnvrtc.so.13"),
    ],
)
def test_an_nvrtc_that_knows_the_chip_is_found(future, tmp_path, variable, library):
    root = tmp_path / "my [tools]*"
    copy_to((root / library).parent, "libemulated_nvrtc.so", Path(library).name)
    future.env[variable] = str(root)
    assert "unusable" not in cuda_lines(future)


def test_an_old_nvrtc_is_named_as_the_cause(future):
    says = f"cannot compile for this GPU ({FUTURE_CHIP}); `pip install --upgrade nvidia-cuda-nvrtc`"
    assert says in cuda_lines(future)


@pytest.mark.parametrize(("chip", "usable"), [("sm_120", True), (FUTURE_CHIP, False)])
def test_the_real_nvrtc_is_asked(zinc, chip, usable):
    real = toolkit_file("cuda", "lib*/libnvrtc.so.13")
    line = cuda_lines(Emulated(zinc, chip), "-o", f"cuda.nvrtc={real}")
    assert bool(re.search(r"unusable: NVRTC 13\.\d+ cannot compile", line)) != usable


def test_the_newest_release_of_rocm_10_is_found(zinc, small_model, tmp_path):
    for name in ("libamdhip64.so", "libhiprtc.so"):
        copy_to(tmp_path / "core-10.10/lib", f"rocm/{name}.7", f"{name}.8")
    copy_to(tmp_path / "core-10.9/lib", "rocm/libhiprtc.so.7", "libamdhip64.so.8")  # no runtime
    zinc.env |= {"ROCM_PATH": str(tmp_path), "EMULATED_HOLLOW": "1"}
    flags = ["--pp", 1, "--tg", 0, "--backend", "hip", "-o", "backend.probe=0"]
    assert zinc.json("bench", small_model, *flags)["backend"] == "hip"


@pytest.mark.parametrize(("integrated", "free_mib"), [(0, 112), (1, 512)])
def test_an_integrated_gpu_may_have_the_page_cache(zinc, small_model, integrated, free_mib):
    """CUDA calls 400 MiB used. Any machine that runs the tests has 512 MiB available."""
    machine = Emulated(zinc, "sm_121", hollow=1, mib=512, busy_mib=400, integrated=integrated)
    flags = ["check", small_model, "--no-self-test", "--json", "-c", 64, *machine.flags]
    memory = json.loads(machine(*flags, status=1 - integrated).stdout)["memory"]
    assert memory["budget_bytes"] == free_mib << 20
