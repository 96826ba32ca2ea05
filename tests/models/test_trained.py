"""SmolLM2's trained weights, against Transformers and the KL limits of golden/README.md."""

import shutil
import subprocess

import numpy as np
import pytest

from hardware import GPU_NODES, STAND_INS, module_flags, on_backends
from harness import GOLDEN
from variants import read_logits

TEXT = GOLDEN / "smollm2.txt"
QUESTION = ["What is the capital of Japan?", "--temp", 0]
ANSWER = "The capital of Japan is Tokyo.\n"


def log_probabilities(zinc, model, backend, folder):
    ids = np.loadtxt(GOLDEN / "smollm2.tsv", skiprows=1, usecols=0, dtype=int)
    out = folder / "logits.f32"
    command = ["logits", model, "--tokens", "-", "--out", out, "--backend", backend]
    zinc(*command, stdin=" ".join(map(str, ids)))
    logits = read_logits(out, len(ids))
    logits -= logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def test_f32_matches_transformers(session_zinc, smollm2, backend, tmp_path):
    ids, best, best_logprob = np.loadtxt(GOLDEN / "smollm2.tsv", skiprows=1, unpack=True)
    ids, best = ids.astype(int), best.astype(int)
    logprobs = log_probabilities(session_zinc, smollm2("f32"), backend, tmp_path)
    rows = np.arange(len(ids))
    assert np.abs(logprobs[rows, best] - best_logprob).mean() < 0.005
    assert np.exp(-logprobs[rows[:-1], ids[1:]].mean()) == pytest.approx(9.1625, rel=0.005)


def test_our_q4_k_m_loses_no_more_than_llama_quantize(session_zinc, smollm2, tmp_path):
    """The limit is that file's loss in exact arithmetic; ours bears the fast path's as well."""
    whole = log_probabilities(session_zinc, smollm2("f32"), "cpu", tmp_path)
    rounded = log_probabilities(session_zinc, smollm2("q4_k_m"), "cpu", tmp_path)
    assert (np.exp(whole) * (whole - rounded)).sum(axis=1).mean() < 0.058


def test_greedy_answer(session_zinc, smollm2, backend):
    done = session_zinc("run", smollm2(), *QUESTION, "--backend", backend)
    assert done.stdout == ANSWER and "Prefill: 37 tokens" in done.stderr


def mean_kl(zinc, model, backend, chunk, *flags):
    flags = [
        *flags,
        "--file",
        TEXT,
        "--against",
        "reference",
        "--backend",
        backend,
        "--chunk",
        chunk,
    ]
    return zinc.json("perplexity", model, *flags)["mean_kl"]


# Each case costs a scalar pass over the text, so the decode path is left to the shorter model.
@pytest.mark.parametrize("quant", ["q8_0", "q4_0"])
def test_kl_of_the_whole_model(session_zinc, smollm2, backend, quant):
    assert mean_kl(session_zinc, smollm2(quant), backend, 512) < 0.004


# The whole model's test covers prompts on the CPU.
@pytest.mark.parametrize(
    ("backend", "chunk"),
    on_backends("cpu", args=[1]) + on_backends(*GPU_NODES, args=[1, 4, 16, 512]),
)
def test_kl_of_the_first_13_layers(session_zinc, trained_cut, backend, chunk):
    kl = mean_kl(session_zinc, trained_cut, backend, chunk)
    print(f"measured: mean KL {kl:.6f} in chunks of {chunk}")
    assert kl < 0.004


@pytest.mark.parametrize("chunk", [16, 512])
@pytest.mark.parametrize(
    ("backend", "path"),
    [x for backend, paths in STAND_INS.items() for x in on_backends(backend, args=list(paths))],
)
def test_kl_of_other_cards_paths(session_zinc, trained_cut, backend, path, chunk):
    flags = module_flags(backend, STAND_INS[backend][path])
    kl = mean_kl(session_zinc, trained_cut, backend, chunk, *flags)
    print(f"measured: mean KL {kl:.6f} as {path}, in chunks of {chunk}")
    assert kl < 0.004


@pytest.fixture(scope="module")
def q4_k_m(smollm2, session_dir):
    if not shutil.which("llama-quantize"):
        pytest.skip("llama.cpp's llama-quantize is not on PATH")
    source, path = smollm2("f32"), session_dir / "smollm2.q4_k_m.gguf"
    subprocess.run(["llama-quantize", source, path, "Q4_K_M"], check=True, capture_output=True)
    return path


def test_q4_k_m_from_llama_quantize(session_zinc, backend, q4_k_m):
    assert "Tokyo" in session_zinc("run", q4_k_m, *QUESTION, "--backend", backend).stdout
    assert mean_kl(session_zinc, q4_k_m, backend, 512) < 0.006
