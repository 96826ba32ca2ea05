"""LoRA adapters, against llama.cpp's logits and against the model with the adapter merged in."""

import copy

import numpy as np
import pytest

import synth_gguf as synth
from adapters import ROWS, TOKENS, Adapter, golden_command, tensor_of
from harness import mock_module
from limits import F16_KV_LIMIT
from variants import Variant, read_logits, values_of, worst_row

EXACT = ["--backend", "cpu", "--kv-type", "f32"]
GOLDENS = ["qwen3moe", "qwen35", "gemma3"]


@pytest.fixture
def logits(session_zinc, tmp_path):
    def run(model, *flags):
        path = model.write(tmp_path / "m.gguf") if isinstance(model, Variant) else model
        out = tmp_path / "logits.f32"
        session_zinc("logits", path, "--tokens", TOKENS, "--out", out, *flags)
        return read_logits(out, ROWS)

    return run


@pytest.mark.parametrize("name", GOLDENS)
def test_two_adapters_give_llama_cpps_logits(session_zinc, tmp_path, name):
    command, error = golden_command(name, tmp_path)
    session_zinc(*command, *EXACT)
    assert error() < 5e-3
    session_zinc(*command[:-1], *EXACT)
    assert error() > 0.02  # without the second adapter


@pytest.mark.parametrize("chunk", [1, 16])
def test_every_backend_applies_them(session_zinc, tmp_path, backend, chunk):
    command, error = golden_command("qwen3moe", tmp_path)
    assert "to the CPU" not in session_zinc(*command, "--backend", backend, "--chunk", chunk).stderr
    assert error() < F16_KV_LIMIT


@pytest.mark.parametrize("moved", ["expert_layers=2", "layers=1"])
def test_they_follow_offloaded_weights(session_zinc, tmp_path, moved):
    command, error = golden_command("qwen3moe", tmp_path)
    command += ["--backend", mock_module("mock"), "--kv-type", "f32", "-o", "backend.probe=0"]
    session_zinc(*command, "--chunk", 10, "-o", f"offload.{moved}", "-o", "offload.stream_tokens=8")
    assert error() < 5e-3


@pytest.mark.parametrize(
    ("name", "layers"), [("llama", 2), ("gptoss", 2), ("gemma4moe", 3), ("qwen35moe", 4)]
)
def test_it_equals_the_merged_model(logits, tmp_path, name, layers):
    model = Variant.of(name, layers, head_dim=64, tied=False)
    adapter = Adapter.of(model, 4, 6.0)
    got = logits(model, "--lora", f"{adapter.write(tmp_path / 'a:b.gguf')}:0.5", *EXACT)
    assert worst_row(got, logits(adapter.merged_into(model, 0.5), *EXACT)) < 1e-4
    assert worst_row(got, logits(model, *EXACT)) > 0.05


def test_a_tied_output_matrix_is_left_alone(logits, tmp_path):
    model = Variant.of("qwen2")
    adapter = Adapter.of(model, 4, 8.0, "token_embd")
    untied = adapter.merged_into(model)
    untied.tensors.append(tensor_of("output.weight", values_of(model.tensor("token_embd.weight"))))
    got = logits(model, "--lora", adapter.write(tmp_path / "a:b.gguf"), *EXACT)
    assert worst_row(got, logits(untied, *EXACT)) < 1e-4


def with_rows_joined(model, whole, parts):
    joined = copy.deepcopy(model)
    for first in (t.name for t in model.tensors if f".{parts[0]}.weight" in t.name):
        names = [first.replace(parts[0], part) for part in parts]
        rows = np.concatenate([values_of(model.tensor(name)) for name in names], axis=-2)
        joined.remove(*names)
        joined.tensors.append(tensor_of(first.replace(parts[0], whole), rows))
    return joined


MERGERS = {
    "attn_qkv": ("qwen3", 1, ["attn_q", "attn_k", "attn_v"]),
    "ffn_gate_up_exps": ("qwen3moe", 1, ["ffn_gate_exps", "ffn_up_exps"]),
    "attn_qkv_gate": ("qwen35", 4, ["attn_qkv", "attn_gate"]),
    "ssm_beta_alpha": ("qwen35", 4, ["ssm_beta", "ssm_alpha"]),
}


@pytest.mark.parametrize("whole", MERGERS)
def test_matrices_may_be_merged_in_the_model_or_in_the_adapter(logits, tmp_path, whole):
    name, layers, parts = MERGERS[whole]
    apart = Variant.of(name, layers, head_dim=64)
    joined = with_rows_joined(apart, whole, parts)
    for trained_on, run_on in ((apart, joined), (joined, apart), (joined, joined)):
        adapter = Adapter.of(trained_on, 4, 8.0)
        got = logits(run_on, "--lora", adapter.write(tmp_path / "a.gguf"), *EXACT)
        assert worst_row(got, logits(adapter.merged_into(trained_on), *EXACT)) < 1e-4


def test_a_layer_that_is_not_run_may_be_adapted(logits, tmp_path):
    model = Variant.of("qwen35", 4, head_dim=64)
    model.add_draft_layer()
    adapter = Adapter.of(model, 4, 8.0)
    got = logits(model, "--lora", adapter.write(tmp_path / "a.gguf"), *EXACT)
    assert worst_row(got, logits(adapter.merged_into(model), *EXACT)) < 1e-4


Q = "blk.0.attn_q.weight"


def pair(name, a, b):
    return [tensor_of(f"{name}.lora_a", a), tensor_of(f"{name}.lora_b", b)]


A, B = np.ones((2, 128)), np.ones((128, 2))
REFUSALS = {
    "a model": ({"general.type": "model"}, pair(Q, A, B), "holds no adapter"),
    "empty": ({}, [], "holds no adapter"),
    "another kind": ({"adapter.type": "ia3"}, pair(Q, A, B), "adapter.type is 'ia3'"),
    "another architecture": ({"general.architecture": "llama"}, pair(Q, A, B), "is a qwen3;"),
    "alora": ({"adapter.alora.invocation_tokens": [1, 2]}, pair(Q, A, B), "activated LoRA"),
    "alpha": ({"adapter.lora.alpha": float("nan")}, pair(Q, A, B), "alpha is not finite"),
    "only a": ({}, pair(Q, A, B)[:1], f"without '{Q}.lora_b'"),
    "only b": ({}, pair(Q, A, B)[1:], f"without '{Q}.lora_a'"),
    "a norm": ({}, [*pair(Q, A, B), synth.norm("blk.0.attn_norm", 128)], "attn_norm.weight' is no"),
    "a vector": ({}, pair("blk.0.attn_norm.weight", A, B[:1]), "does not use as a plain matrix"),
    "a later layer": ({}, pair("blk.7.attn_q.weight", A, B), "has no such matrix"),
    "inputs": ({}, pair(Q, A[:, :64], B), "do not fit"),
    "outputs": ({}, pair(Q, A, B[:64]), "do not fit"),
    "ranks": ({}, pair(Q, A[:1], B), "do not fit"),
    "a merged matrix": ({}, pair("blk.0.attn_qkv.weight", A, np.ones((100, 2))), "do not fit"),
    "the embedding": ({}, pair("token_embd.weight", A, np.ones((512, 2))), "do not fit"),
    "infinite": ({}, pair(Q, A, B * np.inf), "not finite"),
}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return Variant.of("qwen3").write(tmp_path_factory.mktemp("lora") / "base.gguf")


@pytest.mark.parametrize("case", REFUSALS)
def test_refusals(zinc, base, tmp_path, case):
    keys, tensors, says = REFUSALS[case]
    path = Variant(Adapter("qwen3", 1.0, {}).file().keys | keys, tensors).write(tmp_path / "a.gguf")
    error = zinc.error("run", base, "hi", "--lora", path, "--backend", "cpu")
    assert says in error and str(path) in error


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("adapter_model.safetensors", b"\2\0\0\0\0\0\0\0{}", "convert_lora_to_gguf"),
        ("sha256-ab", b"\2\0\0\0\0\0\0\0{}", "convert_lora_to_gguf"),
        ("adapter_model.bin", b"PK\3\4", "convert_lora_to_gguf"),
        ("adapter_config.json", b'{"r": 8}', "convert_lora_to_gguf"),
        ("a.gguf", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("sha256-cd", b"GGUF\3\0\0\0", "download it again"),
    ],
)
def test_another_kind_of_file_gets_its_own_remedy(zinc, base, tmp_path, name, content, says):
    (tmp_path / name).write_bytes(content)
    assert says in zinc.error("run", base, "hi", "--lora", tmp_path / name)


def test_bad_flags(zinc, base, tmp_path):
    path = Variant(Adapter("qwen3", 1.0, {}).file().keys, pair(Q, A, B)).write(tmp_path / "a.gguf")
    assert "is not finite" in zinc.error("run", base, "hi", "--lora", f"{path}:inf", status=2)
    assert "a.gguf:half" in zinc.error("run", base, "hi", "--lora", f"{path}:half")
    assert "convert_lora_to_gguf" in zinc.error("run", base, "hi", "--lora", tmp_path)
    assert "may have 16" in zinc.error("run", base, "hi", *["--lora", path] * 17, status=2)
    for command in (["run", path, "hi"], ["model", "add", path]):
        assert "give this file to --lora" in zinc.error(*command)
