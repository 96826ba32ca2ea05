"""The makers' own compilers on the kernels of real models, with no GPU."""

import itertools
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

import synth_gguf as synth
from emulation import Emulated, module_of, toolkit_file
from expert_caching import small_mixture
from hardware import sampled
from harness import EXHAUSTIVE, REPO
from synth_families import FAMILIES
from variants import Variant, write_hollow

COMPILED = re.compile(r"compiled for \w+: ((\w+).*); \d+ registers, (\d+) bytes spilled")
ALLOWED_SPILL = {"cuda": 128, "hip": 0}
CHIPS = ["sm_80", "sm_89", "sm_90", "sm_120", "gfx1100", "gfx1151", "gfx1201"]
WARPGROUP_KERNELS = {"gemm_wgmma", "grouped_wgmma", "attention_wgmma"}
FULL_SIZE = [name for name in synth.PRESETS if not name.startswith("tiny-")]


def cut(preset, quant=None, **sizes):
    shape = replace(synth.PRESETS[preset], **sizes)
    model = Variant({"general.architecture": shape.arch}, list(synth.tensors(shape)))
    if quant:
        synth.assign_types(shape, model.tensors, quant)
    model.keys |= synth.hyperparameters(shape) | synth.tokenizer(shape)
    return model


@pytest.fixture(scope="module")
def wide_models(session_dir):
    """Layers with real heads. The first uses every kernel, and exhaustively every weight type."""
    cuts = {
        "qwen3.6-35b-a3b": {"layers": 2, "period": 2, "experts": 8, "embd": 512},
        "qwen3-8b": {"layers": 1, "ff": 1024},
        "gemma4-31b": {"layers": 1, "period": 1, "ff": 512, "embd": 512},
    }
    kinds = itertools.cycle(list(synth.TYPES) if EXHAUSTIVE else ["q4_k", "q6_k"])
    paths = []
    for preset, sizes in cuts.items():
        model = cut(preset, vocab=2048, **sizes)
        for tensor in model.tensors:
            if tensor.std and tensor.shape[0] % 256 == 0 and tensor.shape[1:] > (256,):
                tensor.kind = next(kinds)
        paths.append(model.write(session_dir / f"wide-{preset}.gguf"))
    return paths


def compile_kernels(zinc, chip, model, *flags):
    """Returns their names, having checked their spills."""
    processors = 128 if module_of(chip) == "cuda" else 48
    machine = Emulated(zinc, chip, real_compiler=True, processors=processors)
    log = machine("bench", model, *machine.flags, "--tg", 0, "--runs", 1, "--debug", *flags).stderr
    return names_compiled(machine, log)


def compile_other_kernels(zinc, chip):
    """The stand-in cannot run a real compiler's code, so these cases compile and then fail."""
    machine = Emulated(zinc, chip, real_compiler=True)
    cases = (
        "layer_norm/384,activate/gelu,pool/384,place_rows,rotate/d256,hadamard/norm,span_attention/"
    )
    cases += "d128" * (not EXHAUSTIVE)
    cases += ",self-test/scan,moe_gating/sigmoid-groups,self-test/streams,top_k/16of8197"
    cases += ",relative/d128,sparse/d128,norm/heads,with-shared-large"
    flags = ["-o", "backend.probe=0", *machine.compiler, "--filter", cases, "--debug"]
    return names_compiled(
        machine, machine("backend", "test", machine.module, *flags, status=1).stderr
    )


def names_compiled(machine, log):
    compiled = COMPILED.findall(log)
    assert len(compiled) == log.count("compiled for") and "to the CPU" not in log
    assert "serialised" not in log
    limit = ALLOWED_SPILL[machine.module]
    assert [(spec, spilled) for spec, _, spilled in compiled if int(spilled) > limit] == []
    return {name for _, name, _ in compiled}


def assert_matrix_instructions(zinc):
    """Reads AMD's machine code back from the cache."""
    objdump, found = toolkit_file("hip", "**/bin/llvm-objdump"), {}
    for path in (p for p in Path(zinc.env["XDG_CACHE_HOME"]).rglob("*") if p.is_file()):
        _, magic, rest = path.read_bytes().partition(b"\x7fELF")
        if magic and re.search(rb"(gemm|attention_prefill|matvec)\.kd", rest):
            text = subprocess.check_output([objdump, "-d", "-"], input=magic + rest).decode()
            name = re.search(r"^0\w+ <(\w+)>:", text, re.MULTILINE)[1]
            found[name] = ("v_dot2" if name == "matvec" else "v_wmma_f32_16x16x16_f16") in text
            assert found[name], name
    assert set(found) - {"grouped_gemm"} == {"gemm", "skinny_gemm", "attention_prefill", "matvec"}


@pytest.mark.parametrize("chip", [sampled(x in ("sm_120", "gfx1100"), x) for x in CHIPS])
def test_every_kernel_compiles_without_spilling(zinc, wide_models, tmp_path, chip):
    models = wide_models if EXHAUSTIVE else wide_models[:1]
    rows = "16,48,96,160,512" if EXHAUSTIVE else "16,512"
    names = set().union(*(compile_kernels(zinc, chip, model, "--pp", rows) for model in models))
    names |= compile_other_kernels(zinc, chip)
    cached = ["-o", "offload.expert_cache=50", "-o", f"{module_of(chip)}.tune=experts_polled=1"]
    names |= compile_kernels(zinc, chip, small_mixture(tmp_path), "--pp", 32, *cached)
    unused = {"delta_pairs", "delta_scan"} if module_of(chip) == "hip" else set()
    unused |= {"gemm", "grouped_gemm"} if chip == "sm_90" else WARPGROUP_KERNELS
    assert names | unused == {path.stem for path in (REPO / "kernels/cuda_hip").glob("*/*.cu")}
    if module_of(chip) == "hip":
        assert_matrix_instructions(zinc)


def test_half_sums_compile_without_spilling(zinc, wide_models):
    flags = ["--pp", 512, "-o", "cuda.tune=gemm_int8=0"]
    assert "gemm" in compile_kernels(zinc, "sm_89", wide_models[1], *flags)


def test_hoppers_kernels_compile_without_spilling_or_serialising(zinc, wide_models):
    assert compile_kernels(zinc, "sm_90", wide_models[0], "--pp", 512) >= WARPGROUP_KERNELS


def test_rdna3s_skinny_gemm_does_not_spill_when_a_warp_has_several_units(zinc, wide_models):
    assert "skinny_gemm" in compile_kernels(zinc, "gfx1100", wide_models[1], "--pp", 16)


@pytest.mark.exhaustive  # it takes a quarter of an hour
@pytest.mark.parametrize("preset", FULL_SIZE)
def test_hiprtc_compiles_the_full_size_presets(zinc, tmp_path, preset):
    """Kernels know nothing of layers, so one layer of each kind has them all."""
    whole = synth.PRESETS[preset]
    model = cut(preset, "q4_k_m", layers=2, period=min(whole.period, 2)).write(
        tmp_path / "model.gguf"
    )
    for chip in ("gfx1100", "gfx1151", "gfx1201"):
        assert "gemm" in compile_kernels(zinc, chip, model, "--pp", "16,48,96,512")
    # RDNA 3's operands take the most registers, so it also gets short prompts and a coded cache.
    assert "attention_decode" in compile_kernels(
        zinc, "gfx1100", model, "--pp", "4,32", "--kv-quant", 4
    )
    assert_matrix_instructions(zinc)
    model.unlink()


FULL_SIZE_FAMILIES = pytest.mark.parametrize(
    "preset", [x for x in FAMILIES if not x.startswith("tiny-")]
)


@FULL_SIZE_FAMILIES
def test_no_op_of_a_family_is_left_to_the_cpu(zinc, tmp_path, preset):
    model = write_hollow(FAMILIES[preset], tmp_path / "model.gguf")
    for chip in ("sm_90", "gfx1201"):
        machine = Emulated(zinc, chip, mib=80000)
        done = machine("check", model, *machine.flags, "--no-self-test")
        assert f"Selected: {machine.module} device 0" in done.stdout
        assert "CPU" not in done.stdout.partition("Model File")[2] + done.stderr


@pytest.mark.exhaustive
@FULL_SIZE_FAMILIES
@pytest.mark.parametrize("chip", ["sm_90", "gfx1100"])
def test_a_familys_kernels_compile_without_spilling(zinc, tmp_path, chip, preset):
    whole = FAMILIES[preset]
    shape = replace(whole, layers=whole.period, vocab=2048)
    model = write_hollow(shape, tmp_path / "model.gguf")
    assert compile_kernels(zinc, chip, model, "--pp", "16,512") & {"gemm", "gemm_wgmma"}
