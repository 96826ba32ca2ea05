"""The kernels on lavapipe, under the validation layer.

lavapipe takes about a second to compile a pipeline. So a sample of the models runs, each in one
configuration, and each configuration runs a sample of the conformance suite. With
ZINC_TEST_EXHAUSTIVE=1 every model runs, and the configurations share the whole suite."""

import contextlib
import re
import shutil

import pytest

import synth_gguf as synth
from adapters import golden_command
from drafter_pairs import PAIRS, SHORT_HEADED, worst_draft
from encoders import TINY_EMBEDDERS, check_vectors
from expert_caching import MIXTURES, WAYS, check_cache, check_layouts
from hardware import module_flags, sampled
from harness import BUILD, EXHAUSTIVE, GOLDEN, REPO, Zinc, golden_tokens, read_profile
from limits import ARCHITECTURES, F16_KV_LIMIT, TYPE_LIMITS
from make_family_goldens import golden_error, tokens_of
from serving import Server
from variants import Variant, read_logits, worst_row
from vision import F16_LIMIT, MARKERS, check_small_model

# Subgroup, cooperative matrices, integer products. lavapipe has working matrices only at 8.
CONFIGURATIONS = [(4, 0, 1), (8, 0, 0), (8, 1, 1), (16, 0, 1)]
QUICKEST, PLAIN, MATRICES, WIDE = range(4)
SAMPLES = {
    QUICKEST: "norm/heads,sample/kept,moe_route,delta_rule/d43,attention/kv3/d64,"
    "layer_norm/1157,activate/gelu,pool/131,place_rows,rotate/d72-",
    PLAIN: "norm/odd,sample/500,matmul/q4_0/one-block,causal_conv/2,span_attention/d6-,"
    "top_k/16of8197,replay/d19",
    MATRICES: "moe_matmul/q8_0/ragged,attention/window/24",
    WIDE: "norm/heads,sample/kept,moe_route/3,causal_conv/2,selective_scan/gated,"
    "moe_gating/softmax-groups,glu-situ,glu-heads/alone,log_scale/stepped",
}
MODELS = [(name, "f32", F16_KV_LIMIT) for name in ARCHITECTURES]
MODELS += [("qwen3", quant, limit) for quant, limit in TYPE_LIMITS.items()]
# These have every op, and the commonest weight types. test_other_types has three more.
SAMPLED_MODELS = [(name, "f32") for name in ("qwen35moe", "gemma4e", "gptoss")]
SAMPLED_MODELS += [("qwen3", quant) for quant in ("q4_0", "q8_0", "q4_k", "q6_k")]
ELSEWHERE = {("qwen3", "q8_0"): PLAIN, ("qwen3", "q4_0"): WIDE, ("qwen3", "q4_k"): MATRICES}
VULKAN = ["--backend", "vulkan", "-o", "backend.probe=0"]


def name_of(index):
    subgroup, matrices, integers = CONFIGURATIONS[index]
    return f"subgroup{subgroup}" + "-matrices" * matrices + "-integers" * integers


EVERY_CONFIGURATION = pytest.mark.parametrize("index", range(len(CONFIGURATIONS)), ids=name_of)


@pytest.fixture
def validated(lavapipe):
    def run(index, *args, stdin=""):
        subgroup, matrices, integers = CONFIGURATIONS[index]
        machine = Zinc(lavapipe.path, lavapipe.env | {"LP_NATIVE_VECTOR_WIDTH": str(32 * subgroup)})
        if matrices and not (REPO / ".env").exists():
            pytest.skip("cooperative matrices need the newer lavapipe that ./dev puts in .env")
        settings = {"cooperative_matrix": matrices, "integer_dot": integers, "validate": 1}
        settings["subgroup"] = subgroup
        flags = [x for key, value in settings.items() for x in ("-o", f"vulkan.{key}={value}")]
        done = machine(*args, *flags, stdin=stdin)
        assert "validation" not in done.stderr.lower() + done.stdout.lower()
        return done

    return run


@pytest.fixture
def compact(tmp_path):
    """The largest kernels before inlining, which lavapipe and the layer read twice as fast."""
    names = ["matvec", "gemm", "gemm_dot", "gemm_cooperative"]
    for name in [*names, "gemm_direct_cooperative", "skinny_gemm_cooperative"]:
        if (path := BUILD / f"spirv/unoptimised/{name}.spv").exists():
            shutil.copy(path, tmp_path)
    return ["-o", f"vulkan.kernel_dir={tmp_path}"]


def assert_conforms(done):
    assert re.search(r"^[1-9]\d* passed, 0 failed", done.stdout, re.MULTILINE)
    skipped = [line for line in done.stdout.splitlines() if line.startswith("skip")]
    cpu_only = ("f32 KV caches", "half-quantized KV caches")
    assert all(line.endswith(cpu_only) for line in skipped)


@EVERY_CONFIGURATION
def test_conformance(validated, index):
    cases = f"{index + 1}/{len(CONFIGURATIONS)}" if EXHAUSTIVE else SAMPLES[index]
    assert_conforms(validated(index, "backend", "test", "vulkan", "--filter", f"-large,{cases}"))


TUNINGS = {
    "tensors in pieces": ("allocation_kib=8", "embed/q4_k,moe_matmul/q8_0/ragged,/q4_0/odd"),
    "launches cut across submissions": ("submission_mflop=1", "matmul/q8_0/spaced"),
    "inputs that each block rounds": ("matvec_staged_units=1024", "chain/norm-3-matmul/q4_k"),
    "a real GPU's shapes": ("gemm_registers=176,matvec_ring_kib=32", "matmul/q4_0/one-block"),
    "a mixture in two launches": ("gemm_shape=1,gemm_shares=1", "with-shared-biased"),
    "few registers": ("few_registers=1", "attention/window/24,delta_rule/d43,matmul/q8_0/spaced"),
}


@pytest.mark.parametrize("name", TUNINGS)
def test_tuning(validated, compact, name):
    tune, cases = TUNINGS[name]
    flags = ["--filter", cases, "-o", f"vulkan.tune={tune}", *compact]
    assert_conforms(validated(QUICKEST, "backend", "test", "vulkan", *flags))


ONLY_GEMMS = "tune=matvec_tokens=0,gemm_shares=1"
MATRIX_PATHS = {
    "skinny_gemm": ([f"{ONLY_GEMMS},gemm_registers=64"], "matmul/q8_0/spaced"),
    "gemm_direct .*F16_ACCUMULATE=1": ([f"{ONLY_GEMMS},gemm_half_sums=1"], "matmul/f32/heavy"),
    "gemm .*STAGES": ([f"{ONLY_GEMMS},gemm_direct=0"], "matmul/q8_0/spaced"),
    "delta_scan": ([], "delta_rule/d32"),
    "delta_scan .*IS_SCAN=1": ([], "selective_scan/48x32"),
    "layout 0": ([ONLY_GEMMS, "matrix_layout=0"], "matmul/q8_0/spaced"),
    "attention_prefill .*SPLIT=2": (
        ["tune=prefill_width=64,few_registers=1"],
        "attention/rope/d80",
    ),
}


@pytest.mark.parametrize("logged", MATRIX_PATHS)
def test_matrix_path(validated, compact, logged):
    settings, cases = MATRIX_PATHS[logged]
    flags = ["--filter", cases, *module_flags("vulkan", [*settings, "statistics=1"]), *compact]
    done = validated(MATRICES, "backend", "test", "vulkan", *flags, "--debug")
    assert_conforms(done)
    assert re.search(logged, done.stderr)


@pytest.mark.parametrize(
    ("architecture", "quant", "limit"), [sampled(x[:2] in SAMPLED_MODELS, *x) for x in MODELS]
)
def test_model(validated, compact, tiny_model, tmp_path, architecture, quant, limit):
    index = ELSEWHERE.get((architecture, quant), QUICKEST)
    want, out = read_logits(GOLDEN / f"tiny-{architecture}.{quant}.logits", 96), tmp_path / "out"
    command = ["logits", tiny_model(architecture, quant), "--tokens", golden_tokens(architecture)]
    # Chunks of 7 and 96 share pipelines, except in the model that stands for the default.
    usual = EXHAUSTIVE or index == WIDE
    command += ["-o", f"vulkan.tune=gemm_shares=1,matvec_tokens={8 if usual else 4}"]
    for chunk in (1, 7, 96):
        timed = ["--profile"] if (architecture, quant, chunk) == ("qwen3", "q4_0", 7) else []
        done = validated(index, *command, "--out", out, "--chunk", chunk, *VULKAN, *compact, *timed)
        assert "to the CPU" not in done.stderr
        assert worst_row(read_logits(out, 96), want) < limit, f"chunk {chunk}"
        if timed:
            rows = read_profile(done.stderr)["prefill: 96 tokens in 14 steps"]
            assert rows["matvec: q4_0[512x768] add"]["calls"] == 14 * 3 * 2  # two in a layer
            (packing,) = (row for name, row in rows.items() if "COLUMNS=768" in name)
            assert packing["MB/call"] == pytest.approx(96 / 14 * 768 * (4 + 1.25) / 1e6, abs=1e-3)
            assert all(row["us/call"] > 0 for row in rows.values())


@pytest.mark.parametrize("name", [sampled(x == "nemotron_h_moe", x) for x in Variant.FAMILIES])
def test_family(validated, compact, family_model, tmp_path, name):
    out = tmp_path / "out"
    command = ["logits", family_model(name), "--tokens", tokens_of(name), "--out", out, *VULKAN]
    command += ["-o", "vulkan.tune=gemm_shares=1,matvec_tokens=4", *compact]
    for chunk in (1, 7, 96) if EXHAUSTIVE else (19,):
        assert "to the CPU" not in validated(QUICKEST, *command, "--chunk", chunk).stderr
        assert golden_error(name, read_logits(out, 96)) < F16_KV_LIMIT, f"chunk {chunk}"


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", PAIRS)
def test_drafter(lavapipe, compact, tmp_path, name):
    machine = Zinc(lavapipe.path, lavapipe.env | {"LP_NATIVE_VECTOR_WIDTH": "128"})
    settings = ["vulkan.subgroup", 4, "vulkan.cooperative_matrix", 0, *compact[1].split("=")]
    short = SHORT_HEADED.get(name, 0)
    assert (
        worst_draft(machine, tmp_path, "vulkan", name, *settings, short_head=short) < F16_KV_LIMIT
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["minilm", *TINY_EMBEDDERS])
def test_encoder(validated, compact, encoder, name):
    def zinc(*args, stdin):
        return validated(QUICKEST, *args, stdin=stdin)

    check_vectors(zinc, encoder(name, "f16"), name, "f16", *VULKAN, *compact)


@pytest.mark.exhaustive
@pytest.mark.parametrize("family", MARKERS)
def test_vision_model(lavapipe, compact, vision_model, tmp_path, family):
    flags = [*VULKAN, *compact, "-o", "vulkan.validate=1", "-c", 512]
    server = Server(lavapipe, tmp_path / "log", vision_model(family), *flags)
    with contextlib.closing(server):
        check_small_model(server, family, F16_LIMIT, n_cases=1)
    assert "validation" not in server.log.lower()


def test_other_types(validated, compact):
    cases = ",".join(f"matmul/{quant}/odd" for quant in ("q5_k", "iq4_xs", "mxfp4"))
    done = validated(QUICKEST, "backend", "test", "vulkan", "--filter", cases, *compact)
    assert "3 passed, 0 failed, 0 skipped" in done.stdout


def test_every_newer_type_decodes(validated, compact):
    """An embedding has each weight by itself. A matmul also copies its grid to shared memory."""
    cases = ",".join([*(f"embed-scaled/{name}" for name in synth.NEWER_TYPES), "matmul/iq2_s/odd"])
    done = validated(QUICKEST, "backend", "test", "vulkan", "--filter", cases, *compact)
    assert f"{len(synth.NEWER_TYPES) + 1} passed, 0 failed, 0 skipped" in done.stdout


def test_scales_and_rotations(validated, compact):
    cases = "nvfp4/scaled,hadamard/regrouped"
    done = validated(QUICKEST, "backend", "test", "vulkan", "--filter", cases, *compact)
    assert "2 passed, 0 failed, 0 skipped" in done.stdout


def test_offloaded_experts(validated, compact, tiny_model, tmp_path):
    """Two steps of 7 tokens stream them, in several chunks; the last, of 5, uses the CPU."""
    out, tokens = tmp_path / "out", tmp_path / "tokens"
    tokens.write_text(" ".join(re.findall(r"\d+", (GOLDEN / "tokens.txt").read_text())[:19]))
    command = ["logits", tiny_model("qwen35moe"), "--tokens", tokens, "--out", out, "--chunk", 7]
    command += ["-o", "vulkan.tune=gemm_shares=1,stream_chunk_kib=200", "--debug", "-t", 1]
    command += ["-o", "offload.expert_layers=3", "-o", "offload.stream_tokens=6"]
    done = validated(QUICKEST, *command, *VULKAN, *compact)
    assert done.stderr.count("): streamed ") == 2 * 3
    want = read_logits(GOLDEN / "tiny-qwen35moe.f32.logits", 96)[:19]
    assert worst_row(read_logits(out, 19), want) < F16_KV_LIMIT


@pytest.mark.parametrize("architecture", [sampled(x == "gptoss", x) for x in MIXTURES[1:]])
def test_an_expert_cache(validated, compact, tmp_path, architecture):
    """Three steps of 8 rows prefetch a layer and share the other, and then come 3 rows.
    Qwen 3's model has a choice so close that Vulkan's f16 changes it, with no cache too."""
    tuning = "gemm_shares=1,experts_few_rows=4,experts_bus_mb=20000,experts_prefetch_rows=1"
    flags = ["-o", f"vulkan.tune={tuning},stream_chunk_kib=200", *VULKAN, *compact]
    shares = check_cache(
        lambda *args: validated(QUICKEST, *args, *flags), tmp_path, architecture, 8
    )
    assert shares["cpu"] > 0.02 and shares["bus"] > 0.02


@pytest.mark.parametrize("way", [sampled(x == "streamed", x) for x in WAYS])
def test_the_cpus_layout_is_undone(validated, compact, zinc, tmp_path, way):
    flags = ["-o", "vulkan.tune=gemm_shares=1,stream_chunk_kib=200", *VULKAN, *compact]
    check_layouts(lambda *args: validated(QUICKEST, *args, *flags), zinc, tmp_path, way, 1)


@pytest.mark.parametrize("name", [sampled(False, "qwen3moe")])
def test_lora_adapters(validated, compact, tmp_path, name):
    command, error = golden_command(name, tmp_path)
    command += ["--chunk", 15, "-o", "vulkan.tune=gemm_shares=1", *VULKAN, *compact]
    assert "to the CPU" not in validated(QUICKEST, *command).stderr
    assert error() < F16_KV_LIMIT


def test_trained_model_answers(validated, smollm2):
    done = validated(
        QUICKEST, "run", smollm2(), "What is the capital of Japan?", "--temp", 0, *VULKAN
    )
    assert done.stdout == "The capital of Japan is Tokyo.\n"
