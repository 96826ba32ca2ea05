"""The host side of the real CUDA and HIP modules."""

import itertools
import json
import re
from collections import Counter
from pathlib import Path

import pytest

from emulation import EMULATOR, REAL_COMPILERS, Emulated, toolkit_file
from harness import read_profile
from variants import Variant

ONE_TOKEN = ["--pp", 1, "--tg", 0]


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
def test_a_decode_layer_is_five_launches(session_zinc, tokens, tmp_path, architecture):
    machine = Emulated(session_zinc, "sm_89")

    def launches(layers):
        model = Variant.of(architecture, layers).write(tmp_path / "model.gguf")
        flags = ["--tokens", tokens(1), "--out", tmp_path / "out", "--chunk", 1, "--debug"]
        log = machine("logits", "-m", model, *flags, *machine.flags).stderr
        return int(re.findall(r"nodes as (\d+) launches", log)[0])

    assert launches(2) - launches(1) == 5


def test_a_mixture_of_experts_decodes_in_three_launches(session_zinc, tiny_model):
    machine = Emulated(session_zinc, "sm_89", hollow=1)
    flags = ["--pp", 0, "--tg", 1, "--runs", 1, "--profile", *machine.flags]
    (rows,) = read_profile(machine("bench", tiny_model("qwen35moe"), *flags).stderr).values()
    calls: Counter[str] = Counter()
    for name, row in rows.items():
        calls[re.split("[: ]", name)[0]] += int(row["calls"])
    layers = calls["delta_rule"] + calls["attention_decode"]
    assert calls["precise"] == calls["mixture_up"] == calls["mixture_down"] == layers > 0
    assert calls["matvec"] == 2 * layers + 1  # inputs, the gated output, and the head
    assert not {"route", "combine", "norm_runs"} & set(calls)


def test_batches_compile_nothing_once_loaded(zinc, small_model):
    machine = Emulated(zinc, "sm_89", hollow=1)
    flags = ["--pp", "3,20", "--tg", 2, "--batch", "1,3", "--runs", 1, "--debug"]
    log = machine("bench", small_model, *machine.flags, *flags).stderr
    loading, running = log.split("info(backend): using cuda")
    assert "compiled " in loading and "recorded " in running and "compiled " not in running


def test_the_least_recently_used_recording_gives_way(zinc, small_model):
    machine = Emulated(zinc, "sm_89", hollow=1)

    def recorded(kept):
        flags = ["--pp", "2,4,8,16,32,48,64,80,96,112,112,2", "--tg", 0, "--runs", 1, "--debug"]
        flags += ["-o", f"cuda.tune=recordings={kept}"]
        return machine("bench", small_model, *machine.flags, *flags).stderr.count("recorded ")

    assert recorded(9) == recorded(128) + 1


def test_compiled_code_is_cached_and_damage_is_repaired(zinc, small_model):
    machine = Emulated(zinc, "sm_89", real_compiler=True)

    def compilations():
        done = machine("bench", small_model, *machine.flags, *ONE_TOKEN, "--debug")
        return done.stderr.count("compiled ")

    assert compilations() > 2
    assert compilations() == 0
    entries = (path for path in Path(zinc.env["XDG_CACHE_HOME"]).rglob("*") if path.is_file())
    for entry in itertools.islice(entries, 2):
        entry.write_bytes(entry.read_bytes()[:-100])
    assert compilations() == 2


FAULTS = {
    "no GPU": ("sm_89", {"devices": 0}, [], "finds no GPU; check nvidia-smi"),
    "old chip": ("sm_75", {}, [], "this GPU is sm_75, and the CUDA backend needs sm_80"),
    "no such device": ("sm_89", {}, ["-d", 3], "device 3"),
    "little memory": ("sm_89", {"mib": 1}, [], "MiB"),
    "lost device": ("sm_89", {"steps": 1}, [], "CUDA failed while running a step"),
    "no compiler": ("sm_89", {}, ["-o", "cuda.nvrtc=/nowhere.so"], "correct cuda.nvrtc"),
    "unknown key": ("sm_89", {}, ["-o", "cuda.portible=1"], "keys are nvrtc, portable and tune"),
    "unknown tunable": ("sm_89", {}, ["-o", "cuda.tune=fuse=0,warps=2"], "cannot use 'warps'"),
    "no Radeon": ("gfx1100", {"devices": 0}, [], "ROCm finds no GPU; check rocminfo"),
    "RDNA 2": ("gfx1030", {}, [], "this GPU is gfx1030, and the HIP backend needs gfx11"),
    "CDNA": ("gfx942:sramecc+:xnack-", {}, [], "the HIP backend needs gfx11"),
    "other matrix units": ("gfx1250", {}, [], "the HIP backend needs gfx11"),
    "no hiprtc": ("gfx1100", {}, ["-o", "hip.hiprtc=/nowhere.so"], "correct hip.hiprtc"),
    "not hiprtc": ("gfx1100", {}, ["-o", "hip.hiprtc=libm.so.6"], "hiprtc lacks hiprtcVersion"),
    "unknown HIP key": ("gfx1100", {}, ["-o", "hip.portable=1"], "the keys are hiprtc and tune"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_fault(zinc, small_model, name):
    chip, settings, flags, says = FAULTS[name]
    machine = Emulated(zinc, chip, hollow=1, **settings)
    status = 2 if name.startswith("unknown") else 1
    assert says in machine.error(
        "bench", small_model, *ONE_TOKEN, *machine.flags, *flags, status=status
    )


def test_auto_selection_passes_over_a_gpu_that_is_too_small(zinc, small_model):
    machine = Emulated(zinc, "sm_89", mib=1)
    done = machine("bench", small_model, *ONE_TOKEN, "--json", *machine.compiler)
    assert json.loads(done.stdout)["backend"] == "cpu"


def test_rocm_is_found_by_its_variable_and_hip_says_that_it_is_untried(zinc, small_model, tmp_path):
    (tmp_path / "lib").symlink_to(EMULATOR / "rocm")
    zinc.env |= {"ROCM_PATH": str(tmp_path), "EMULATED_HOLLOW": "1"}
    done = zinc("bench", small_model, *ONE_TOKEN, "--json", "-o", "backend.probe=0")
    assert json.loads(done.stdout)["backend"] == "hip"
    assert "have run only under emulation, never on gfx1100" in done.stderr


def test_hip_times_its_launches_without_graphs(zinc, small_model):
    machine = Emulated(zinc, "gfx1201", hollow=1)
    flags = ["--pp", 20, "--tg", 0, "--profile", *machine.flags]
    (table,) = read_profile(machine("bench", small_model, *flags).stderr).values()
    assert sum(row["ms"] for name, row in table.items() if "gemm" in name) > 0


@pytest.mark.without_gpu(name="hip")
def test_real_rocm_with_no_card_is_reported_and_passed_over(zinc, small_model):
    zinc.env["ROCM_PATH"] = str(toolkit_file("hip", REAL_COMPILERS["hip"]).parents[1])
    assert "ROCm finds no GPU" in zinc("backend", "list").stdout
    assert "ROCm finds no GPU" in zinc.error("bench", small_model, "--backend", "hip")
    assert zinc.json("bench", small_model, *ONE_TOKEN)["backend"] != "hip"
