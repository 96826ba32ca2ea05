"""The real CUDA module over a stand-in driver."""

import itertools
import json
import re
import subprocess
import sysconfig
from dataclasses import replace
from pathlib import Path

import pytest

import synth_gguf as synth
from harness import BUILD, EXHAUSTIVE, GOLDEN, REPO, Zinc
from limits import TYPE_LIMITS
from variants import Variant, read_logits, worst_row

EMULATOR = BUILD / "tests/emulator"
HOST_COMPILER = ["-o", f"cuda.nvrtc={EMULATOR / 'libemulated_nvrtc.so'}"]
CUDA = ["--backend", "cuda", "-o", "backend.probe=0"]
TOOLKITS = [Path("/usr/local/cuda"), Path(sysconfig.get_path("purelib")) / "nvidia/cu13"]


def emulated(zinc, **machine):
    """The same executable on a machine with the stand-in driver; driver.c lists the settings."""
    env = {f"EMULATED_{key.upper()}": str(value) for key, value in machine.items()}
    return Zinc(zinc.path, zinc.env | env | {"LD_LIBRARY_PATH": str(EMULATOR)})


def toolkit_file(pattern):
    found = [path for root in TOOLKITS for path in root.glob(pattern)]
    if not found:
        pytest.skip(f"no CUDA toolkit here has {pattern}")
    return found[0]


@pytest.fixture
def real_compiler():
    return ["-o", f"cuda.nvrtc={toolkit_file('lib*/libnvrtc.so.13')}"]


@pytest.fixture(scope="module")
def small_model(session_dir):
    return Variant.of("qwen3").write(session_dir / "cuda-small.gguf")


def write_tokens(path, count):
    path.write_text(" ".join(re.findall(r"\d+", (GOLDEN / "tokens.txt").read_text())[:count]))
    return path


@pytest.fixture(scope="module")
def wide_models(session_dir):
    """Layers with real heads. The first model uses every kernel and every weight type."""
    cuts = {
        "qwen3.6-35b-a3b": {"layers": 2, "period": 2, "experts": 8, "embd": 512},
        "qwen3-8b": {"layers": 1, "ff": 1024},
        "gemma4-31b": {"layers": 1, "period": 1, "ff": 512, "embd": 512},
    }
    kinds, paths = itertools.cycle(["f32", *TYPE_LIMITS]), []
    for preset, sizes in cuts.items():
        shape = replace(synth.PRESETS[preset], vocab=2048, **sizes)
        model = Variant({"general.architecture": shape.arch}, list(synth.tensors(shape)))
        model.keys |= synth.hyperparameters(shape) | synth.tokenizer(shape)
        for tensor in model.tensors:
            if tensor.std and tensor.shape[0] % 256 == 0 and tensor.shape[1:] > (256,):
                tensor.kind = next(kinds)
        paths.append(model.write(session_dir / f"wide-{preset}.gguf"))
    return paths


@pytest.mark.parametrize("architecture", [80, 89, 90, 120])
def test_kernels_compile_without_spilling(zinc, real_compiler, wide_models, architecture):
    if architecture == 80 and not EXHAUSTIVE:
        pytest.skip("slow, and sm_89 is its near relation; ZINC_TEST_EXHAUSTIVE=1 runs it")
    machine = emulated(zinc, architecture=architecture, processors=128)
    flags = [*CUDA, *real_compiler, "--pp", 512, "--tg", 0, "--runs", 1, "--debug"]
    models = wide_models if architecture == 89 else wide_models[:1]  # each takes 15 seconds
    log = "".join(machine("bench", model, *flags).stderr for model in models)
    compiled = re.findall(rf"compiled for sm_{architecture}: (\w+).*; (\d+) bytes spill sto", log)
    sources = {path.stem for path in (REPO / "kernels/cuda_hip").glob("*.cu")}
    assert {name for name, _ in compiled} == sources and "to the CPU" not in log
    assert [(name, spilled) for name, spilled in compiled if int(spilled) > 128] == []


def test_declarations_match_nvidias_headers(tmp_path):
    """Constants and layouts are equal, and each name is the version that the header selects."""
    include = toolkit_file("include/cuda.h").parent
    api = (REPO / "backends/cuda_hip/cuda_api.h").read_text()
    versioned = re.findall(r"X\((cu\w+)_v2,", api)
    source = tmp_path / "check.c"
    source.write_text(
        """
        #include <cuda.h>
        #include <nvrtc.h>
        #include "cuda_api.h"
        #define SAME(a, b) _Static_assert((a) == (b), #a);
        #define AT(theirs, ours) \\
            SAME(offsetof(CUlaunchConfig, theirs), offsetof(zn_cuda_launch_config, ours))
        ZN_CUDA_CONSTANTS(SAME)
        AT(blockDimX, block) AT(sharedMemBytes, shared_bytes) AT(hStream, stream)
        AT(attrs, attributes) AT(numAttrs, n_attributes)
        SAME(sizeof(CUlaunchAttribute), sizeof(zn_cuda_launch_attribute))
        SAME(offsetof(CUlaunchAttribute, value), offsetof(zn_cuda_launch_attribute, value))
        #define EXISTS(name, parameters) SAME(sizeof &name, sizeof(void *))
        ZN_CUDA_FUNCTIONS(EXISTS) ZN_NVRTC_FUNCTIONS(EXISTS)
        """
        + "".join(f"#ifndef {name}\n#error {name} has no versions\n#endif\n" for name in versioned)
    )
    folders = [REPO / "backends" / name for name in ("abi", "common", "cuda_hip")]
    flags = [f"-I{folder}" for folder in folders] + ["-isystem", include]
    done = subprocess.run(["cc", "-fsyntax-only", *flags, source], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_module_exports_one_symbol():
    command = ["nm", "-D", "--defined-only", "-j", BUILD / "backends/libzinc_cuda.so"]
    assert subprocess.check_output(command, text=True).split() == ["zinc_module_entry"]


@pytest.mark.parametrize(
    "cases",
    ["embed/", "attention/kv3/d64", "sample/kept", "queue/carried,norm/odd,matmul/q8_0/spaced"],
)
def test_emulated_conformance(session_zinc, cases):
    flags = ["-o", "backend.probe=0", *HOST_COMPILER, "--filter", cases]
    out = emulated(session_zinc)("backend", "test", "cuda", *flags).stdout
    assert re.search(r"^[1-9]\d* passed, 0 failed, 0 skipped$", out, re.MULTILINE)


@pytest.mark.parametrize(("chunk", "rows"), [(1, 4), (3, 6), (70, 70)])
def test_emulated_model(session_zinc, tiny_model, tmp_path, chunk, rows):
    tokens, out = write_tokens(tmp_path / "tokens.txt", rows), tmp_path / "logits.f32"
    flags = ["--tokens", tokens, "--out", out, "--chunk", chunk, *CUDA, *HOST_COMPILER]
    emulated(session_zinc)("logits", "-m", tiny_model("qwen3", "q4_k"), *flags)
    want = read_logits(GOLDEN / "tiny-qwen3.q4_k.logits", 96)[:rows]
    assert worst_row(read_logits(out, rows), want) < 8e-2


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
def test_a_decode_layer_is_five_launches(session_zinc, real_compiler, tmp_path, architecture):
    def launches(layers):
        model = Variant.of(architecture, layers).write(tmp_path / "model.gguf")
        flags = ["--tokens", write_tokens(tmp_path / "tokens.txt", 1), "--out", tmp_path / "out"]
        flags += ["--chunk", 1, "--debug", *CUDA, *real_compiler]
        log = emulated(session_zinc)("logits", "-m", model, *flags).stderr
        return int(re.findall(r"nodes as (\d+) launches", log)[0])

    assert launches(2) - launches(1) == 5


def test_batches_compile_nothing_once_loaded(zinc, small_model, real_compiler):
    flags = ["--pp", "3,20", "--tg", 2, "--batch", "1,3", "--runs", 1, "--debug"]
    log = emulated(zinc)("bench", small_model, *CUDA, *real_compiler, *flags).stderr
    loading, running = log.split("info(backend): using cuda")
    assert "compiled " in loading and "recorded " in running and "compiled " not in running


def test_compiled_code_is_cached_and_damage_is_repaired(zinc, small_model, real_compiler):
    def compilations():
        flags = ["-m", small_model, *CUDA, *real_compiler, "--pp", 1, "--tg", 0, "--debug"]
        return emulated(zinc)("bench", *flags).stderr.count("compiled ")

    assert compilations() > 2
    assert compilations() == 0
    entries = (path for path in Path(zinc.env["XDG_CACHE_HOME"]).rglob("*") if path.is_file())
    for entry in itertools.islice(entries, 2):
        entry.write_bytes(entry.read_bytes()[:-100])
    assert compilations() == 2


FAULTS = {
    "no GPU": ({"devices": 0}, [], "finds no GPU; check nvidia-smi"),
    "old chip": ({"architecture": 75}, [], "this GPU is sm_75, and the CUDA backend needs sm_80"),
    "no such device": ({}, ["-d", 3], "device 3"),
    "little memory": ({"mib": 1}, [], "MiB"),
    "lost device": ({"steps": 1}, [], "CUDA failed while running a step"),
    "no compiler": ({}, ["-o", "cuda.nvrtc=/nowhere.so"], "correct cuda.nvrtc"),
    "unknown key": ({}, ["-o", "cuda.portible=1"], "the keys are nvrtc, portable and tune"),
    "unknown tunable": ({}, ["-o", "cuda.tune=fuse=0,warps=2"], "cannot use 'warps'"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_fault(session_zinc, small_model, name):
    machine, flags, says = FAULTS[name]
    common = ["-m", small_model, "--pp", 1, "--tg", 0, *CUDA, *HOST_COMPILER]
    status = 2 if name.startswith("unknown") else 1
    assert says in emulated(session_zinc, **machine).error("bench", *common, *flags, status=status)


@pytest.mark.parametrize(("machine", "want"), [({}, "cuda"), ({"mib": 1}, "cpu")])
def test_auto_selection_probes_the_gpu_and_takes_it_if_the_model_fits(
    session_zinc, small_model, machine, want
):
    flags = ["-m", small_model, "--pp", 1, "--tg", 0, "--json", *HOST_COMPILER]
    assert json.loads(emulated(session_zinc, **machine)("bench", *flags).stdout)["backend"] == want
