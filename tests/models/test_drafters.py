"""The trained drafters' logits against the float64 references, and files that cannot be used."""

import json
from dataclasses import replace

import numpy as np
import pytest

import reference_drafters as reference
import synth_drafters as drafters
from drafter_pairs import PAIRS, QWEN3, SHORT_HEADED, assistant, changed, worst_draft, write_pair
from harness import GOLDEN, mock_module, run_sched_tool
from reference_gguf import read_gguf
from reference_layers import Scope, softmax
from serving import MOCK
from variants import Variant

PEER_ROUNDS = json.loads((GOLDEN / "drafters.json").read_text())


@pytest.mark.parametrize("name", PEER_ROUNDS)
def test_the_reference_drafts_as_llama_cpp_does(tmp_path, name):
    target, drafter = (Scope(*read_gguf(path)) for path in write_pair(tmp_path, name))
    tokens, drafts, candidates = PEER_ROUNDS[name].values()
    scores = reference.draft_scores(target, drafter, tokens, drafts)
    tokens_of = reference.head_tokens(target, drafter)
    assert tokens_of[scores.argmax(axis=1)].tolist() == drafts
    if name != "dflash2-dense":
        best = np.argsort(-scores)[:, :10]
        chances = softmax(np.take_along_axis(scores, best, axis=1))
        own = np.stack([tokens_of[best], chances], axis=2)[:, :3].reshape(-1, 2)
        np.testing.assert_allclose(own, candidates, rtol=0, atol=2e-3)


@pytest.mark.parametrize("name", PAIRS)
def test_draft_logits(session_zinc, tmp_path, backend, name):
    assert worst_draft(session_zinc, tmp_path, backend, name) < (5e-3 if backend == "cpu" else 1e-2)


@pytest.mark.parametrize("name", SHORT_HEADED)
def test_a_short_head(session_zinc, tmp_path, backend, name):
    limit = 5e-3 if backend == "cpu" else 1e-2
    assert worst_draft(session_zinc, tmp_path, backend, name, short_head=SHORT_HEADED[name]) < limit


def test_a_short_head_on_a_module_that_leaves_sampling_to_the_cpu(zinc, tmp_path):
    """One that was built for 0.1.0 does, and does not replay either."""
    old = ["mock.decline_op", 11, "mock.no_replay", 1]
    assert worst_draft(zinc, tmp_path, mock_module("mock"), "mtp", *old, short_head=240) < 5e-3


def test_a_text_of_rare_tokens_gets_the_whole_head(zinc, tmp_path):
    model, _ = write_pair(tmp_path, "mtp")
    settings = [tmp_path / "logits.f32", "speculation.draft_vocabulary", 16]
    lines = run_sched_tool(zinc, "drafts", model, "cpu", *settings).splitlines()
    widths = [line["count"] for line in map(json.loads, lines) if "draft" in line]
    assert widths == sorted(widths) and set(widths) == {16 + 4, 512}


def test_with_every_layers_experts_on_the_host(zinc, tmp_path):
    """The drafting layer's too. Steps that check drafts stream the others."""
    settings = ["offload.expert_layers", 3, "offload.stream_tokens", 3, "backend.device", "0,1"]
    assert worst_draft(zinc, tmp_path, mock_module("mock"), "mtp-moe", *settings) < 5e-3


@pytest.mark.parametrize("family", ["lfm2", "inkling2", "inkling2_loop", "qwen4exp", "nemotron_h"])
def test_other_recurrent_layers_go_back_over_drafts(zinc, tmp_path, family):
    """As its own drafter a model is always right, and with none the drafts are random."""
    model = Variant.of_family(family).write(tmp_path / "model.gguf")

    def run(*settings):
        printed = run_sched_tool(zinc, "drafts", model, "cpu", "-", "cpu.reference", 1, *settings)
        *tokens, counts = map(json.loads, printed.splitlines())
        return sorted(tokens, key=lambda line: line["slot"]), counts["accepted"]

    plain, _ = run("speculation.lookup", 0)
    right, n_accepted = run("speculation.draft", model)
    assert plain == right == run()[0] and n_accepted >= 10


def test_a_draft_of_the_27b_keeps_under_2_mb(zinc, tmp_path):
    """One of its 48 recurrent layers is measured. A module that cannot replay keeps a state."""
    layer = Variant.of("qwen35", 2, period=2, head_dim=64, delta_heads=16, value_heads_a_key=3)
    command = ["check", layer.write(tmp_path / "model.gguf"), "--json", "--no-self-test", *MOCK]

    def bytes_for_one_more_draft(*flags):
        less, more = (
            json.loads(zinc(*command, *flags, "-o", f"speculation.step_drafts={n}").stdout)
            for n in (6, 8)
        )
        return 48 * (more["memory"]["recurrent_bytes"] - less["memory"]["recurrent_bytes"]) / 2

    # There is room for the drafts of two steps.
    assert 0 < bytes_for_one_more_draft() / 2 < 2e6
    assert bytes_for_one_more_draft("-o", "mock.no_replay=1") > 151e6


@pytest.mark.parametrize("name", ["mtp", "assistant", "eagle3"])
def test_rounds_that_are_queued_together_draft_the_same(zinc, tmp_path, name):
    """A watcher makes the host wait for each round."""
    model, drafter = write_pair(tmp_path, name)
    settings = ["speculation.draft", drafter] if drafter != model else []
    settings += ["speculation.draft_vocabulary", 256]
    counts = [
        run_sched_tool(zinc, "drafts", model, mock_module("mock"), out, *settings).splitlines()[-1]
        for out in (tmp_path / "logits.f32", "-")
    ]
    assert counts[0] == counts[1] and json.loads(counts[0])["accepted"] > 4


@pytest.mark.parametrize(
    ("drafter", "cause"),
    [
        (lambda: None, "drafter.gguf"),
        (lambda: Variant({"general.architecture": "dflash"}), "dflash.block_count"),
        (lambda: changed(drafters.dflash(QWEN3, [1, 9])), "the model's layers"),
        (lambda: changed(drafters.dflash(replace(QWEN3, embd=64), [1])), "'fc.weight' is 64 x 64"),
        (lambda: changed(drafters.dflash(replace(QWEN3, vocab=400), [1])), "the tokens of"),
        (
            lambda: changed(drafters.dflash(QWEN3, [1]), lilicorr_hidden_size=8),
            "lilicorr_hidden_size",
        ),
        (lambda: assistant()[1], "the model's KV cache"),
        (lambda: Variant.of("llama", vocab=400), "the tokens of"),
    ],
)
def test_an_unusable_drafter_costs_one_warning(zinc, tmp_path, drafter, cause):
    model, path = Variant.of("qwen3", 2).write(tmp_path / "model.gguf"), tmp_path / "drafter.gguf"
    if variant := drafter():
        variant.write(path)
    run = ["run", model, "--backend", "cpu", "-n", 8, "--temp", 0, "--prompt", "a b"]
    done = zinc(*run, "--draft", path)
    assert done.stdout == zinc(*run).stdout
    warnings = [line for line in done.stderr.splitlines() if line.startswith("warn")]
    assert len(warnings) == 1 and "the drafter is not used" in warnings[0] and cause in warnings[0]


@pytest.mark.parametrize("family", ["inkling2", "inkling2_loop", "qwen4exp"])
def test_a_model_with_several_streams_takes_no_drafter(zinc, tmp_path, family):
    target = Variant.of_family(family)
    assert target.shape
    shape = replace(QWEN3, embd=target.shape.embd, vocab=target.shape.vocab)
    path = changed(drafters.dspark(shape, [2], 32, shape.vocab)).write(tmp_path / "drafter.gguf")
    model = target.write(tmp_path / "model.gguf")
    done = zinc("run", model, "--backend", "cpu", "-n", 2, "--prompt", "a", "--draft", path)
    assert done.stderr.count("warning") == 1 and "several residual streams" in done.stderr


@pytest.mark.parametrize("name", ["mtp-file", "dflash"])
def test_a_drafter_is_refused_as_the_model(zinc, tmp_path, name):
    done = zinc("run", write_pair(tmp_path, name)[1], "--prompt", "a", status=1)
    assert "it is a drafter" in done.stderr and "--draft" in done.stderr


def test_a_drafter_that_cannot_fit_costs_one_warning(zinc, tmp_path):
    model = Variant.of("qwen3", 2).write(tmp_path / "model.gguf")
    drafter = changed(drafters.dflash(replace(QWEN3, ff=32768), [1])).write(tmp_path / "big.gguf")
    run = ["run", model, "--backend", mock_module("mock"), "-o", "mock.free_mib=290", "-n", 8]
    run += ["-o", "backend.probe=0", "-c", 256, "--temp", 0, "--prompt", "a b"]
    done = zinc(*run, "--draft", drafter)
    assert done.stdout == zinc(*run).stdout
    assert done.stderr.count("the drafter is not used") == 1
