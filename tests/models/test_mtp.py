"""The multi-token-prediction layer's drafts, against the float64 reference."""

import json

import numpy as np
import pytest

import reference_forward as reference
from harness import mock_module, run_sched_tool
from variants import Variant, worst_row


def reference_drafts(scope, tokens, drafts):
    """The logits from which each draft was drawn, where the first follows `tokens`."""
    hidden = np.pad(reference.qwen35_hidden(scope, np.array(tokens))[:-1], ((1, 0), (0, 0)))
    for draft in drafts:
        last = reference.qwen35_draft_hidden(scope, np.array(tokens), hidden)[-1:]
        yield reference.qwen35_draft_logits(scope, last)[0]
        tokens, hidden = [*tokens, draft], np.vstack([hidden, last])


def worst_draft(zinc, tmp_path, backend, architecture, own_ends, *settings):
    variant = Variant.of(architecture, layers=2, period=2, head_dim=64)
    variant.add_draft_layer(own_ends)
    model, out = variant.write(tmp_path / "model.gguf"), tmp_path / "logits.f32"
    printed = run_sched_tool(zinc, "drafts", model, backend, out, *settings)
    lines = [json.loads(line) for line in printed.splitlines()]
    rows = iter(np.fromfile(out, "<f4").reshape(-1, 512))
    scope = reference.Scope(*reference.read_gguf(model), None, 0)
    tokens, pending, got, want = [[], []], [[], []], [], []
    n_accepted = 0
    for line in lines:
        own, drafts = tokens[line["slot"]], pending[line["slot"]]
        if "draft" in line:
            assert line["position"] == len(own) - 1 + len(drafts)
            drafts.append((line["draft"], next(rows)))
            continue
        if drafts:
            got += [row for _, row in drafts]
            want += reference_drafts(scope, own, [draft for draft, _ in drafts])
            n_accepted += drafts[0][0] == line["token"]
            drafts.clear()
        own.append(line["token"])
    assert len(got) > 15 and n_accepted > 0
    return worst_row(np.array(got), np.array(want))


@pytest.mark.parametrize(("architecture", "own_ends"), [("qwen35", False), ("qwen35moe", True)])
def test_draft_logits(session_zinc, tmp_path, backend, architecture, own_ends):
    worst = worst_draft(session_zinc, tmp_path, backend, architecture, own_ends)
    assert worst < (5e-3 if backend == "cpu" else 1e-2)


def test_with_every_layers_experts_on_the_host(zinc, tmp_path):
    """The drafting layer's too. Steps that check drafts stream the others."""
    settings = ["offload.expert_layers", 3, "offload.stream_tokens", 3, "backend.device", "0,1"]
    assert worst_draft(zinc, tmp_path, mock_module("mock"), "qwen35moe", False, *settings) < 5e-3
