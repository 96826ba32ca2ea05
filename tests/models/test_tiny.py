"""Random models against llama.cpp's logits, and variants of them against the float64 reference."""

import itertools
import subprocess
import sys

import pytest

import synth_gguf as synth
from harness import GOLDEN, REPO, mock_module
from variants import Variant, read_logits, worst_row

TOKENS = GOLDEN / "tokens.txt"
ROWS = 96
CHUNKS = [1, 7, 96]
ARCHITECTURES = [name.removeprefix("tiny-") for name in synth.PRESETS if name.startswith("tiny-")]
TYPE_LIMITS = {"f16": 5e-3, "bf16": 2e-2}
TYPE_LIMITS |= dict.fromkeys(["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "iq4_nl", "mxfp4"], 5e-2)
TYPE_LIMITS |= dict.fromkeys(["q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_xs"], 8e-2)
EXACT = ["--backend", "cpu", "--kv-type", "f32"]


@pytest.fixture
def logits(session_zinc, tmp_path):
    def run(model, *flags):
        out = tmp_path / "logits.f32"
        done = session_zinc("logits", "-m", model, "--tokens", TOKENS, "--out", out, *flags)
        run.log = done.stderr
        return read_logits(out, ROWS)

    return run


def golden(architecture, quant="f32"):
    return read_logits(GOLDEN / f"tiny-{architecture}.{quant}.logits", ROWS)


@pytest.mark.parametrize("chunk", CHUNKS)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_architecture(logits, tiny_model, backend, architecture, chunk):
    got = logits(tiny_model(architecture), "--backend", backend, "--chunk", chunk)
    assert "to the CPU" not in logits.log
    assert worst_row(got, golden(architecture)) < 1e-2


@pytest.mark.parametrize("chunk", CHUNKS)
@pytest.mark.parametrize("reference", [0, 1])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_architecture_in_f32(logits, tiny_model, architecture, reference, chunk):
    flags = [*EXACT, "-o", f"cpu.reference={reference}", "--chunk", chunk]
    # llama.cpp reads GELU from an f16 table. The variants below hold Gemma to float64 instead.
    limit = 5e-3 if "gemma" in architecture else 1e-4
    assert worst_row(logits(tiny_model(architecture), *flags), golden(architecture)) < limit


@pytest.mark.parametrize("chunk", CHUNKS)
@pytest.mark.parametrize("quant", TYPE_LIMITS)
def test_weight_type(logits, tiny_model, backend, quant, chunk):
    got = logits(tiny_model("qwen3", quant), "--backend", backend, "--chunk", chunk)
    assert "to the CPU" not in logits.log
    assert worst_row(got, golden("qwen3", quant)) < TYPE_LIMITS[quant]


def float64_logits(model, folder):
    reference = REPO / "tests/models/reference_forward.py"
    subprocess.run([sys.executable, reference, model, TOKENS, folder / "want.f32"], check=True)
    return read_logits(folder / "want.f32", ROWS)


def test_every_type_in_one_file(logits, tmp_path, backend):
    """The goldens round activations, so only this comparison is fine enough for one wrong bit."""
    variant = Variant.of("qwen3", layers=3, embd=256, ff=288)
    kinds = itertools.cycle(TYPE_LIMITS)
    for matrix in (t for t in variant.tensors if t.std):
        matrix.kind = "q5_1" if matrix.shape[0] % 256 else next(kinds)
    assert {t.kind for t in variant.tensors} == {"f32", *TYPE_LIMITS}
    model = variant.write(tmp_path / "mixed.gguf")
    want = float64_logits(model, tmp_path)
    assert worst_row(logits(model, *EXACT, "-o", "cpu.reference=1"), want) < 1e-4
    assert worst_row(logits(model, "--backend", backend), want) < 8e-2
    assert "to the CPU" not in logits.log


OPS = ["EMBED", "GATHER_ROWS", "FEED", "ADD", "GLU", "NORM", "ROPE", "MATMUL", "KV_WRITE"]
OPS += ["ATTENTION", "SAMPLE"]


@pytest.mark.parametrize("rule", ["only_op=8", *(f"decline_op={i + 1}" for i in range(len(OPS)))])
def test_declined_ops_run_on_the_cpu(logits, tiny_model, rule):
    flags = ["--backend", mock_module("mock"), "-o", f"mock.{rule}", "--kv-type", "f32"]
    got = logits(tiny_model("qwen2"), *flags, "--chunk", 40)
    assert worst_row(got, golden("qwen2")) < 1e-4
    kind, number = rule.split("=")
    named = OPS[int(number) - 1]
    for op in [named] if kind == "decline_op" else set(OPS) - {named}:
        lines = [line for line in logits.log.splitlines() if f" {op} node" in line]
        assert len(lines) == 1 and lines[0].endswith("to the CPU: told to decline")
    if named == "ATTENTION":
        assert "3 KV_WRITE nodes to the CPU: they share state" in logits.log


def set_keys(**keys):
    def edit(v, architecture):
        v.keys |= {f"{architecture}.rope.{k.replace('__', '.')}": x for k, x in keys.items()}

    return edit


def fuse_qkv(v, _):
    v.remove(*(f"blk.0.attn_{x}.{part}" for x in "qkv" for part in ("weight", "bias")))
    v.tensors += [synth.matrix("blk.0.attn_qkv", 128, 256), synth.bias("blk.0.attn_qkv", 256)]


def add_biases(v, _):
    matrices = [t for t in v.tensors if t.std and t.name.startswith("blk.")]
    v.tensors += [synth.bias(t.name.removesuffix(".weight"), t.shape[1]) for t in matrices]


def add_output(v, _):
    v.tensors += [synth.matrix("output", 128, 512), synth.bias("output", 512)]


YARN = {"scaling__type": "yarn", "scaling__factor": 4.0, "scaling__original_context_length": 512}
VARIANTS = {
    "linear rope": ("qwen3", set_keys(scaling__type="linear", scaling__factor=4.0)),
    "old linear key": ("llama", set_keys(scale_linear=2.0)),
    "factor without scaling": ("qwen3", set_keys(scaling__type="none", scaling__factor=4.0)),
    "yarn": ("qwen3", set_keys(**YARN)),
    "yarn, divisors, magnitude": ("llama", set_keys(**YARN, scaling__attn_factor=1.2)),
    "partial rotation": ("qwen3", set_keys(dimension_count=16)),
    "fused qkv": ("qwen2", fuse_qkv),
    "every bias": ("llama", add_biases),
    "output bias": ("qwen2", add_output),
    "per-layer arrays": ("qwen3", lambda v, a: v.keys.update({f"{a}.attention.head_count": [4]})),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variant(logits, tmp_path, backend, name):
    architecture, edit = VARIANTS[name]
    variant = Variant.of(architecture)
    edit(variant, architecture)
    model = variant.write(tmp_path / "variant.gguf")
    flags, limit = (EXACT, 1e-4) if backend == "cpu" else (["--backend", backend], 1e-2)
    assert worst_row(logits(model, *flags), float64_logits(model, tmp_path)) < limit


def test_split_file_equals_whole(logits, tmp_path):
    variant = Variant.of("qwen3", layers=2)
    want = logits(variant.write(tmp_path / "whole.gguf"), *EXACT)
    assert (logits(variant.write_split(tmp_path, 3)[0], *EXACT) == want).all()
