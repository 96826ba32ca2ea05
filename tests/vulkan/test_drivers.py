"""What the Vulkan module does for one vendor's driver, on lavapipe in disguise."""

import re
import subprocess

import pytest

from expert_caching import small_mixture
from variants import Variant, write_tokens

AMD, INTEL, NVIDIA = 0x1002, 0x8086, 0x10DE
VULKAN = ["--backend", "vulkan", "-o", "backend.probe=0"]
QUICK = ["backend", "test", "vulkan", "-o", "backend.probe=0", "--filter"]


@pytest.fixture(scope="module")
def model(session_dir):
    return Variant.of("qwen3").write(session_dir / "vulkan-drivers.gguf")


def in_flight(machine, model, *flags):
    """The submissions that the host has not waited for, at each one after the loading."""
    log = machine("bench", model, "--runs", 1, *VULKAN, *flags).stderr.split("using vulkan")[1]
    return [int(n) for n in re.findall(r"disguise: (\d+) in flight", log)]


def test_intel_gets_a_long_step_two_parts_at_a_time(disguised, model):
    flags = ["--pp", 256, "--tg", 0, "-o", "vulkan.tune=submission_mflop=1"]
    assert max(in_flight(disguised(vendor=NVIDIA, trace=1), model, *flags)) > 10
    # Sampling, which is next to no work, is queued behind the last two.
    assert max(in_flight(disguised(vendor=INTEL, trace=1), model, *flags)) <= 3


def test_intel_still_decodes_a_step_ahead(disguised, model):
    intel, other = (
        in_flight(disguised(vendor=vendor, trace=1), model, "--pp", 0, "--tg", 12)
        for vendor in (INTEL, 0)
    )
    assert intel == other and max(intel) > 2


@pytest.mark.parametrize(
    ("vendor", "others_mib", "left_mib"), [(AMD, 500, 1024), (AMD, 20, 384), (NVIDIA, 500, 384)]
)
def test_a_shared_radeon_is_left_a_gibibyte(disguised, model, vendor, others_mib, left_mib):
    machine = disguised(devices="d", vendor=vendor, others=others_mib)
    memory = machine.json("check", model, "--no-self-test", *VULKAN)["memory"]
    assert memory["runtime_reserve_bytes"] == left_mib << 20
    assert memory["budget_bytes"] == (8192 - others_mib) << 20


@pytest.mark.parametrize(("vendor", "priorities"), [(AMD, {"1"}), (NVIDIA, set())])
def test_a_radeons_memory_has_priority(disguised, vendor, priorities):
    log = disguised(vendor=vendor, trace=1)(*QUICK, "feed", "-o", "vulkan.validate=1").stderr
    assert set(re.findall(r"disguise: priority (.*)", log)) == priorities


@pytest.mark.parametrize(
    ("vendor", "others_mib", "imports", "pins"),
    [(AMD, 20, False, True), (AMD, 7300, False, False), (NVIDIA, 7300, True, True)],
)
def test_a_radeon_imports_no_experts_and_pins_only_what_its_heap_holds(
    disguised, tmp_path, vendor, others_mib, imports, pins
):
    flags = ["--tokens", write_tokens(tmp_path, 1), "--out", tmp_path / "out", "-t", 1, *VULKAN]
    machine, model = disguised(vendor=vendor, others=others_mib, trace=1), small_mixture(tmp_path)
    log = machine("logits", model, *flags, "-o", "offload.expert_cache=50").stderr
    assert ("disguise: imported" in log) == imports
    assert ("the experts of 2 layers are read from the file" not in log) == pins


# The values of VkShaderFloatControlsIndependence: f32 apart, all apart, and none.
@pytest.mark.parametrize(("independence", "widths"), [(0, ["16", "64"]), (1, ["16"]), (2, [])])
def test_f16_subnormals_are_preserved(disguised, tmp_path, independence, widths):
    machine, shader = disguised(denormals=independence, shader=tmp_path / "s"), tmp_path / "s"
    machine(*QUICK, "embed/q4_0")
    subprocess.run(["spirv-val", "--target-env", "vulkan1.3", shader], env=machine.env, check=True)
    text = subprocess.check_output(["spirv-dis", shader], env=machine.env, text=True)
    assert re.findall(r"OpExecutionMode \S+ DenormPreserve (\d+)", text) == widths


def test_mesa_22s_lavapipe_is_refused(disguised):
    listing = disguised(mesa="Mesa 22.3.6 (LLVM 15.0.6)")("backend", "list").stdout
    assert "lacks working barriers in Mesa 22; update its driver" in listing


@pytest.mark.exhaustive  # lavapipe takes half a minute to compile the self-test for these subgroups
def test_a_driver_that_fails_with_matrices_runs_without_them(disguised, model):
    machine = disguised(devices="d", vendor=NVIDIA, no_matrices=1)
    machine.env["LP_NATIVE_VECTOR_WIDTH"] = "256"
    flags = ["--pp", 1, "--tg", 0, "--runs", 1, "--backend", "vulkan", "-o", "backend.tune=0"]
    if "unusable: this" in machine("backend", "list", "-o", "vulkan.cooperative_matrix=1").stdout:
        pytest.skip("this lavapipe or this build has no cooperative matrices")
    log = machine("bench", model, *flags).stderr
    assert "again with -o vulkan.cooperative_matrix=0" in log and "using vulkan on" in log
