"""A model in the layout of Ollama's own converter computes what the published file does."""

import pytest

import synth_gguf as synth
from ollama_layouts import LAYOUTS, both_layouts, small_gemma3
from variants import Variant


def outputs(zinc, path):
    tokens, logits = path.with_suffix(".txt"), path.with_suffix(".logits")
    tokens.write_text(" ".join(map(str, range(40, 80))))
    zinc("logits", path, "--tokens", tokens, "--out", logits, "--backend", "cpu")
    ids = zinc("tokenize", path, "--file", "-", stdin="it's 12345 (aB)").stdout
    return logits.read_bytes(), ids


@pytest.mark.parametrize("name", LAYOUTS)
def test_it_gives_the_published_files_logits(zinc, tmp_path, name):
    published, own = both_layouts(name)
    want = outputs(zinc, published.write(tmp_path / "published.gguf"))
    assert outputs(zinc, own.write(tmp_path / "own.gguf")) == want


def test_a_published_gemma3_gets_no_implied_scaling(zinc, tmp_path):
    model = small_gemma3()
    want = outputs(zinc, model.write(tmp_path / "short.gguf"))
    model.keys["gemma3.context_length"] = 131072
    assert outputs(zinc, model.write(tmp_path / "long.gguf")) == want


def test_gemma4s_tokenizer_may_be_called_llama(zinc, tmp_path):
    keys = {
        "tokens": ["<bos>", "a", "b", "c", "ab", "bc"],
        "merges": ["b c", "a b"],
        "model": "llama",
    }
    keys |= {"bos_token_id": 0, "scores": [0.0, 0.0, 0.0, 0.0, 1.0, -1.0]}
    model = Variant({f"tokenizer.ggml.{key}": value for key, value in keys.items()})
    model.keys["general.architecture"] = "gemma4"
    done = zinc("tokenize", model.write(tmp_path / "m.gguf"), "--file", "-", stdin="abc")
    assert done.stdout.split() == ["0", "1", "5"]


@pytest.mark.parametrize(
    ("name", "key", "value", "says"),
    [
        ("qwen35", "qwen35.ssm.v_head_reordered", False, "v_head_reordered"),
        ("qwen35", "qwen35.attention.head_count_kv", [0, 1, 0, 2], "head_count_kv"),
        ("mistral3", "mistral3.rope.scaling.mscale", 0.5, "scaling.mscale"),
        ("gptoss", None, synth.matrix("blk.0.ffn_gate_up_exps", 128, 64, 8), "layout of Ollama's"),
    ],
)
def test_any_other_difference_is_refused(zinc, tmp_path, name, key, value, says):
    _, own = both_layouts(name)
    if key:
        own.keys[key] = value
    else:
        own.tensors.append(value)
    assert says in zinc.error("run", own.write(tmp_path / "m.gguf"), "hi", "--backend", "cpu")
