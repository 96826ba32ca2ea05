"""bench/engine/offload.py: the routing in its models, and a rehearsal on the CPU."""

import subprocess
import sys

import numpy as np
import pytest

import reference_gguf
import synth_gguf as synth
import synth_routed
from harness import REPO
from variants import float64_logits


def lru_hits(choices, slots):
    recent, hits = [], 0
    for expert in choices.ravel():
        hits += expert in recent[-slots:]
        recent = [x for x in recent[-slots:] if x != expert] + [expert]
    return hits / choices.size


@pytest.mark.parametrize(
    ("routing", "hits"), [("matched", 0.79), ("harsh", 0.63), ("uniform", 0.25)]
)
def test_a_routing_has_its_locality(routing, hits):
    """LRU keeps a quarter of 256 experts. The first figure was published for Qwen 3.6."""
    logits = synth_routed.process(routing, 2000) @ synth_routed.rotation("layer").T
    assert lru_hits(np.argsort(logits)[:, -8:], 64) == pytest.approx(hits, abs=0.03)


@pytest.mark.parametrize("name", synth_routed.SHAPES)
def test_the_file_holds_it_and_predicts_its_order(tmp_path, name):
    shape = synth_routed.shrunk(synth_routed.SHAPES[name])
    made = synth_routed.RoutedFile.write(shape, tmp_path / "model.gguf", "harsh")
    order = list(map(int, made.token_file.read_text().split()))
    tensors = reference_gguf.read_gguf(made.path)[1]
    stored = tensors["token_embd.weight"].values()[order, :256]
    assert np.std(stored - synth_routed.process("harsh", len(order))) < 0.15
    assert (stored.astype(np.float16) == stored).all()
    for writer in ("blk.1.attn_output.weight", "blk.0.ffn_down_exps.weight"):
        rows = tensors[writer].values()
        assert not rows[..., :512, :].any() and rows[..., 512:, :].any()
    made.token_file.write_text(" ".join(map(str, order[:9])))
    assert list(float64_logits(made.path, made.token_file).argmax(axis=1)) == order[1:10]


def test_the_large_preset_has_its_published_size():
    count = sum(t.count for t in synth.tensors(synth.PRESETS["gpt-oss-120b"]))
    assert count == pytest.approx(116.8e9, rel=0.01)


def test_a_rehearsal_times_every_row(zinc, tmp_path):
    command = [sys.executable, REPO / "bench/engine/offload.py", "--zinc", zinc.path, "--rehearse"]
    command += ["--backend", "cpu", "--threads", "1", "--models", tmp_path, "--part", "experts"]
    command += ["--second", "cpu"]
    done = subprocess.run(command, env=zinc.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    rows = [line.split(" | ") for line in done.stdout.splitlines()[2:]]
    assert [row[4] for row in rows] == ["pp64", "pp512", "pp2048", "tg128"] * 2 + ["tg128"] * 4
    for first, second in zip(rows[:4], rows[4:8], strict=True):
        assert second[1].endswith(" on cpu") and second[6] == first[5]
    assert all(float(row[5]) > 0 for row in rows)
