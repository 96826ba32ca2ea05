"""The Vulkan module's devices, settings, caches and faults."""

import itertools
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import BUILD
from variants import Variant

QUICK = ["backend", "test", "vulkan", "-o", "backend.probe=0", "--filter"]


@pytest.fixture(scope="module")
def bench(session_dir):
    model = Variant.of("qwen3").write(session_dir / "vulkan-small.gguf")
    return ["bench", model, "--pp", 1, "--tg", 0, "--runs", 1, "-o", "backend.tune=0"]


@pytest.mark.parametrize(
    ("devices", "flags", "want"),
    [
        ("s", [], "using cpu"),
        ("si", [], "using vulkan on Disguised i1"),
        ("isd", [], "using vulkan on Disguised d2"),
        ("oi", [], "using vulkan on Disguised i1"),
        ("o", [], "not vulkan (Disguised o0 lacks Vulkan 1.3; update its driver"),
        ("id", ["-d", 0, "--backend", "vk"], "using vulkan on Disguised i0"),
    ],
)
def test_selection(disguised, bench, devices, flags, want):
    if Path("/dev/nvidiactl").exists():
        flags = [*flags, "-o", "cuda.nvrtc=/nowhere.so"]
    assert want in disguised(devices=devices)(*bench, *flags).stderr


def test_vulkan_is_chosen_when_cuda_has_no_compiler(disguised, bench):
    machine = disguised(devices="d")
    machine.env["LD_LIBRARY_PATH"] += f":{BUILD / 'tests/emulator'}"
    log = machine(*bench, "-o", "cuda.nvrtc=/nowhere.so").stderr
    assert "using vulkan on Disguised d0" in log and "not cuda (" in log and "NVRTC" in log
    assert "never run on this chip" in log


FAULTS = {
    "lost while loading": ({"loss": 2}, [], 1, "the Vulkan device was lost"),
    "no such device": ({}, ["-d", 3], 1, "device 3"),
    "no GPU": ({"devices": ""}, [], 1, "no Vulkan driver finds a GPU"),
    "subgroup": ({}, ["-o", "vulkan.subgroup=32"], 1, "a power of two from 4 to 4"),
    "matrices": ({}, ["-o", "vulkan.cooperative_matrix=1"], 1, "unset vulkan.cooperative_matrix"),
    "unknown key": ({}, ["-o", "vulkan.portible=1"], 2, "the keys are cooperative_matrix,"),
    "no folder": ({}, ["-o", "vulkan.kernel_dir=/nowhere"], 2, "correct vulkan.kernel_dir"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_fault(disguised, bench, name):
    machine, flags, status, says = FAULTS[name]
    flags = [*flags, "--backend", "vulkan", "-o", "backend.probe=0"]
    assert says in disguised(**machine).error(*bench, *flags, status=status)


def test_no_driver(lavapipe):
    listing = lavapipe("backend", "list", env={"VK_DRIVER_FILES": "/nowhere.json"}).stdout
    assert "unusable: there is no Vulkan driver; install" in listing


def test_device_lost_in_the_middle_of_an_answer(disguised, bench, tmp_path):
    command = ["run", bench[1], "a", "--raw", "-n", 8, "--seed", 1, "--backend", "vulkan"]
    command += ["-o", "backend.probe=0"]
    disguised(count=tmp_path / "count")(*command)
    total = int((tmp_path / "count").read_text())
    for loss in (total - 5, total - 4):
        assert "the Vulkan device was lost" in disguised(loss=loss).error(*command)


@pytest.mark.exhaustive
def test_each_allocation_may_be_refused(disguised, bench):
    flags = [*bench, "--backend", "vulkan", "-o", "backend.probe=0"]
    for number in itertools.count(1):
        machine = disguised(refuse=number)
        command = machine.command(*flags)
        done = subprocess.run(command, env=machine.env, capture_output=True, text=True)
        if "disguise: refused" not in done.stderr:
            break
        assert done.returncode == 1 and re.search(
            "out of (host )?memory.*; close other", done.stderr
        )
    assert done.returncode == 0 and number > 3


def test_long_steps_are_cut_into_several_submissions(disguised, tmp_path):
    def submissions(*flags):
        disguised(count=tmp_path / "count")(*QUICK, "matmul/q8_0/spaced", *flags)
        return int((tmp_path / "count").read_text())

    assert submissions("-o", "vulkan.tune=submission_mflop=1") > submissions()


def test_validation_notices_a_missing_barrier(disguised):
    done = disguised(careless=1)(*QUICK, "queue/ahead-one", "-o", "vulkan.validate=1", status=1)
    assert "Vulkan validation: SYNC-HAZARD" in done.stderr


def test_pipelines_are_cached_and_damage_is_repaired(lavapipe):
    def compilations():
        return lavapipe(*QUICK, "embed/f32", "--debug").stderr.count("compiled ")

    assert compilations() == 2
    assert compilations() == 0
    for entry in Path(lavapipe.env["XDG_CACHE_HOME"]).glob("zinc/**/*"):
        if entry.is_file():
            entry.write_bytes(entry.read_bytes()[:-10])
    assert compilations() == 2


def test_kernels_from_a_folder(lavapipe, tmp_path):
    command = [*QUICK, "feed", "-o", f"vulkan.kernel_dir={tmp_path}"]
    kernel = Path(shutil.copy(BUILD / "spirv/feed.spv", tmp_path))
    assert f"using {kernel}" in lavapipe(*command).stderr
    assert "cannot run spirv-val" in lavapipe(*command, env={"PATH": "/nowhere"}, status=1).stderr
    for damaged in (kernel.read_bytes()[:-40], b"", b"text"):
        kernel.write_bytes(damaged)
        assert f"{kernel} is not valid SPIR-V" in lavapipe.error(*command)


def test_module_exports_one_symbol(lavapipe):
    command = ["nm", "-D", "--defined-only", "-j", BUILD / "backends/libzinc_vk.so"]
    assert subprocess.check_output(command, text=True).split() == ["zinc_module_entry"]
