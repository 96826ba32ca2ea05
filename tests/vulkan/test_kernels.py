"""The kernels on lavapipe, under the validation layer.

lavapipe takes about a second to compile a pipeline, so the configurations share the cases among
them. Each case runs in one, and each configuration runs whole models."""

import os
import re

import pytest

from harness import GOLDEN, REPO, Zinc
from variants import read_logits, worst_row

EXHAUSTIVE = os.environ.get("ZINC_TEST_EXHAUSTIVE") == "1"
# Subgroup, cooperative matrices, integer products. lavapipe has working matrices only at 8.
CONFIGURATIONS = [(4, 0, 0), (8, 0, 1), (8, 1, 1), (16, 0, 1), (4, 0, 1), (8, 1, 0)]
MODELS = [("llama", "f32", 1e-2), ("qwen3", "q4_k", 8e-2), ("qwen3", "f32", 1e-2)]
MODELS += [("qwen2", "f32", 1e-2), ("qwen3", "q6_k", 8e-2), ("qwen3", "q5_0", 5e-2)]
VULKAN = ["--backend", "vulkan", "-o", "backend.probe=0"]


def name_of(index):
    subgroup, matrices, integers = CONFIGURATIONS[index]
    return f"subgroup{subgroup}" + "-matrices" * matrices + "-integers" * integers


EVERY_CONFIGURATION = pytest.mark.parametrize("index", range(len(CONFIGURATIONS)), ids=name_of)


@pytest.fixture
def validated(lavapipe):
    def run(index, *args):
        subgroup, matrices, integers = CONFIGURATIONS[index]
        machine = Zinc(lavapipe.path, lavapipe.env | {"LP_NATIVE_VECTOR_WIDTH": str(32 * subgroup)})
        if matrices and not (REPO / ".env").exists():
            pytest.skip("cooperative matrices need the newer lavapipe that ./dev puts in .env")
        settings = {"cooperative_matrix": matrices, "integer_dot": integers, "validate": 1}
        settings["subgroup"] = subgroup
        flags = [x for key, value in settings.items() for x in ("-o", f"vulkan.{key}={value}")]
        done = machine(*args, *flags)
        assert "validation" not in done.stderr.lower() + done.stdout.lower()
        return done

    return run


def assert_conforms(done):
    assert re.search(r"^[1-9]\d* passed, 0 failed", done.stdout, re.MULTILINE)
    skipped = [line for line in done.stdout.splitlines() if line.startswith("skip")]
    assert all(line.endswith("the KV type is not f16") for line in skipped)


@EVERY_CONFIGURATION
@pytest.mark.parametrize("part", range(4 if EXHAUSTIVE else 1))
def test_conformance(validated, index, part):
    share = f"{part + 1}/4" if EXHAUSTIVE else f"{index + 1}/{len(CONFIGURATIONS)}"
    assert_conforms(validated(index, "backend", "test", "vulkan", "--filter", f"-large,{share}"))


@pytest.mark.parametrize(
    ("index", "tune", "cases"),
    [
        (4, "allocation_kib=24", "embed/q4_k,chain/glu/q4_k-q4_k"),  # tensors in several pieces
        (4, "submission_mflop=1", "matmul/q8_0/spaced"),  # launches cut across submissions
        (4, "gemm_registers=176,matvec_ring_kib=32", "matmul/q4_0/odd"),  # a real GPU's shapes
        (2, "attention_blocks=4", "attention/rope/d16"),  # matrices, with positions shared out
    ],
)
def test_tunings(validated, index, tune, cases):
    flags = ["--filter", cases, "-o", f"vulkan.tune={tune}"]
    assert_conforms(validated(index, "backend", "test", "vulkan", *flags))


@pytest.mark.parametrize(
    ("index", "architecture", "quant", "limit"),
    [
        pytest.param(i, *model, id=f"{name_of(i)}-{model[0]}-{model[1]}")
        for i in range(len(CONFIGURATIONS))
        for model in (MODELS if EXHAUSTIVE else MODELS[i :: len(CONFIGURATIONS)])
    ],
)
def test_model(validated, tiny_model, tmp_path, index, architecture, quant, limit):
    want, out = read_logits(GOLDEN / f"tiny-{architecture}.{quant}.logits", 96), tmp_path / "out"
    command = ["logits", tiny_model(architecture, quant), "--tokens", GOLDEN / "tokens.txt"]
    for chunk in (1, 7, 96):
        done = validated(index, *command, "--out", out, "--chunk", chunk, *VULKAN)
        assert "to the CPU" not in done.stderr
        assert worst_row(read_logits(out, 96), want) < limit, f"chunk {chunk}"


def test_trained_model_answers(validated, smollm2):
    done = validated(1, "run", smollm2(), "What is the capital of Japan?", "--temp", 0, *VULKAN)
    assert done.stdout == "The capital of Japan is Tokyo.\n"
