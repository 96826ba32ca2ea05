"""zinc convert, on generated folders. The reference model reads what it writes."""

import contextlib
import json
import math
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import reference_forward as reference
from harness import GOLDEN
from hf_folder import FFN, VOCAB, Folder, read_safetensors
from raw_gguf import string
from text_samples import (
    added_token,
    byte_level,
    byte_level_steps,
    hugging_face_ids,
    mixed_text,
    sentencepiece,
)
from variants import read_logits, worst_row

IDS = np.random.default_rng(2).integers(0, VOCAB, 48)
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SCALED = {"factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3_ROPE = SCALED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = SCALED | {"rope_type": "yarn"}


@pytest.fixture(scope="module")
def tokenizer():
    added = [added_token(600, "<|begin|>"), added_token(601, "<|stop|>")]
    return byte_level(600) | {"added_tokens": [*added, added_token(602, "<think>", special=False)]}


@pytest.fixture
def folder(tokenizer):
    return Folder.of("Llama", tokenizer)


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out/model.gguf"


@pytest.fixture
def convert(zinc, tmp_path, out):
    def run(folder, *flags, quant="f32", **layout):
        zinc("convert", folder.write(tmp_path / "source", **layout), out, "--type", quant, *flags)
        return reference.read_gguf(out)

    return run


def logits_of(metadata, tensors):
    forward = reference.ARCHITECTURES[metadata["general.architecture"]]
    return forward(reference.Scope(metadata, tensors, None, 0), IDS)


def zinc_ids(zinc, model, text):
    path = model.with_name("text")
    path.write_bytes(text.encode())
    return list(map(int, zinc("tokenize", model, "--file", path).stdout.split()))


MODELS = {
    "llama": ("Llama", {}, {}),
    "llama with biases": ("Llama", {"biased": True}, {"dtype": "F32"}),
    "llama3 rope": ("Llama", {"rope_scaling": LLAMA3_ROPE, "tie_word_embeddings": True}, {}),
    "mistral, linear": ("Mistral", {"rope_scaling": {"type": "linear", "factor": 2.0}}, {}),
    "qwen2, sharded": ("Qwen2", {"biased": True}, {"shards": 3, "dtype": "F16"}),
    "qwen2, yarn": ("Qwen2", {"biased": True, "rope_scaling": YARN}, {}),
    "qwen3": ("Qwen3", {"rope_parameters": {"rope_type": "default", "rope_theta": 9e3}}, {}),
    "qwen3, yarn": ("Qwen3", {"rope_parameters": YARN | {"attention_factor": 1.3}}, {}),
}


@pytest.mark.parametrize("name", MODELS)
def test_logits_are_kept(convert, tokenizer, name):
    family, options, layout = MODELS[name]
    folder = Folder.of(family, tokenizer, **options)
    assert worst_row(logits_of(*convert(folder, **layout)), folder.logits(IDS)) < 1e-5


SAVED = GOLDEN / "transformers"


def saved_folder(name):
    """A model that Transformers saved, with a tokenizer of bytes."""
    config = json.loads((SAVED / name / "config.json").read_text())
    return Folder(config, read_safetensors(SAVED / name / "model.safetensors"), byte_level(256))


@pytest.fixture
def distance_from_transformers(zinc, out):
    def measure(name):
        logits, flags = out.with_name("logits.f32"), ["--backend", "cpu", "--kv-type", "f32"]
        zinc("logits", out, "--tokens", SAVED / "tokens.txt", "--out", logits, *flags)
        return worst_row(read_logits(logits, 72), read_logits(SAVED / name / "logits.f32", 72))

    return measure


@pytest.mark.parametrize("name", sorted(x.parent.name for x in SAVED.glob("*/config.json")))
def test_logits_are_those_of_transformers(zinc, tmp_path, out, distance_from_transformers, name):
    source = shutil.copytree(SAVED / name, tmp_path / "source")
    (source / "tokenizer.json").write_text(json.dumps(byte_level(256)))
    zinc("convert", source, out, "--type", "f32")
    assert distance_from_transformers(name) < 1e-4


@pytest.mark.parametrize("present", [False, True])
def test_a_draft_layer_is_kept_and_changes_no_logit(convert, distance_from_transformers, present):
    folder = saved_folder("qwen35")
    folder.config["mtp_num_hidden_layers"] = 1
    if present:
        last = {k: v for k, v in folder.tensors.items() if k.startswith("model.layers.1.")}
        folder.tensors |= {k.replace("model.layers.1", "mtp.layers.0"): v for k, v in last.items()}
        norms = ["pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"]
        folder.tensors |= {f"mtp.{name}.weight": np.full(32, i) for i, name in enumerate(norms)}
        folder.tensors["mtp.fc.weight"] = np.ones((32, 64))
    metadata, tensors = convert(folder)
    assert metadata["qwen35.block_count"] == 2 + present
    assert metadata.get("qwen35.nextn_predict_layers", 0) == present
    for i, name in enumerate(["enorm", "hnorm", "shared_head_norm"] if present else []):
        assert (tensors[f"blk.2.nextn.{name}.weight"].values() == i + 1).all()
    assert distance_from_transformers("qwen35") < 1e-4


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"layer_types": ["full_attention", "linear_attention"]}, "an uneven pattern"),
        ({"layer_types": ["full_attention"]}, "'layer_types' in config.json"),
        ({"linear_value_head_dim": 16}, "'linear_value_head_dim' is not supported"),
        ({"linear_num_key_heads": 4}, "'linear_num_value_heads' in config.json"),
        ({"rope_parameters": {"partial_rotary_factor": 2}}, "'partial_rotary_factor' in config"),
    ],
)
def test_bad_hybrid(zinc, tmp_path, out, change, says):
    folder = saved_folder("qwen35")
    folder.config |= change
    assert says in zinc.error("convert", folder.write(tmp_path / "source"), out, "--type", "f16")


def test_q4_k_m_is_the_same_on_any_number_of_threads(zinc, folder, tmp_path, out):
    folder.config |= {"intermediate_size": 1024}
    rng = np.random.default_rng(4)
    for name in (x for x in list(folder.tensors) if ".mlp." in x):
        folder.tensors[name] = rng.normal(size=(64, 1024) if "down" in name else (1024, 64))
    source, files = folder.write(tmp_path / "source", dtype="F32"), []
    for threads in (1, 3):
        zinc("convert", source, out, "--type", "Q4_K_M", "-t", threads)
        files.append(out.read_bytes())
    assert files[0] == files[1]
    metadata, tensors = reference.read_gguf(out)
    names = [
        "token_embd",
        "output",
        "blk.0.attn_v",
        "blk.1.attn_v",
        "blk.0.ffn_down",
        "blk.1.ffn_down",
    ]
    kinds = [tensors[f"{name}.weight"].type.name for name in names]
    assert kinds == ["q5_0", "q8_0", "q5_0", "q8_0", "q4_k", "q6_k"]
    assert metadata["general.file_type"] == 15


def test_layers(convert, folder):
    metadata, tensors = convert(folder, "--layers", 1)
    assert not any(name.startswith("blk.1.") for name in tensors)
    assert worst_row(logits_of(metadata, tensors), folder.logits(IDS, layers=1)) < 1e-5


def test_a_tied_output_is_stored_once(convert, folder):
    folder.config["tie_word_embeddings"] = True
    folder.tensors["lm_head.weight"] = folder.tensors["model.embed_tokens.weight"]
    assert "output.weight" not in convert(folder)[1]


# The error is a share of the block's largest weight: half a step, but a whole one at the short
# end of Q4_0's range, plus the rounding of the scale.
@pytest.mark.parametrize(
    ("quant", "file_type", "error"),
    [("f16", 1, 2**-11), ("bf16", 32, 2**-8), ("q8_0", 7, 1 / 254 + 2**-11), ("q4_0", 2, 0.126)],
)
def test_types(convert, folder, quant, file_type, error):
    source = np.random.default_rng(3).normal(size=(VOCAB, 64)).astype(np.float32)
    source[0] = 0
    folder.tensors["model.embed_tokens.weight"] = source
    metadata, tensors = convert(folder, quant=quant, dtype="F32")
    assert metadata["general.file_type"] == file_type
    assert tensors["token_embd.weight"].type.name == quant
    assert tensors["output_norm.weight"].type.name == "f32"
    # Its rows of 80 are no whole number of blocks.
    assert tensors["blk.0.ffn_down.weight"].type.name == ("bf16" if quant == "bf16" else "f16")
    errors = np.abs(tensors["token_embd.weight"].values() - source).reshape(-1, 32)
    assert (errors.max(1) <= error * np.abs(source).reshape(-1, 32).max(1)).all()


def test_smollm2_cut_to_13_layers(smollm2):
    path = smollm2("q4_0", layers=13)
    tensors = reference.read_gguf(path)[1].values()
    assert {t.type.name for t in tensors if t.raw.ndim == 2} == {"q4_0"}
    assert round(path.stat().st_size / 1e6) == 44


def test_byte_level_tokenizer(zinc, convert, folder, out):
    begin, sequence = {"id": "<|begin|>", "type_id": 0}, {"id": "A", "type_id": 0}
    folder.tokenizer["model"]["ignore_merges"] = True
    folder.tokenizer["pre_tokenizer"] = byte_level_steps(LLAMA3_PATTERN)
    folder.tokenizer["post_processor"] = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": begin}, {"Sequence": sequence}],
        "pair": [{"Sequence": sequence}, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {"<|begin|>": {"id": "<|begin|>", "ids": [600], "tokens": ["<|begin|>"]}},
    }
    folder.tokenizer_config = {
        "bos_token": "<|begin|>",
        "eos_token": {"content": "<|stop|>"},
        "model_max_length": 10**30,
        "chat_template": [{"name": n, "template": n.upper()} for n in ("default", "tool_use")],
    }
    metadata, _ = convert(folder)
    assert metadata["tokenizer.ggml.pre"] == "llama-bpe"
    assert metadata["tokenizer.ggml.eos_token_id"] == 601
    assert metadata["tokenizer.ggml.token_type"] == [1] * 600 + [3, 3, 4] + [5] * (VOCAB - 603)
    assert metadata["tokenizer.chat_template"] == "DEFAULT"
    assert metadata["tokenizer.chat_template.tool_use"] == "TOOL_USE"
    text = mixed_text(10_000) + "<think>a<|stop|>"
    assert zinc_ids(zinc, out, text) == hugging_face_ids(folder.tokenizer, text)


METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
MARK_SPACES = [
    {"type": "Prepend", "prepend": "▁"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
]


@pytest.mark.parametrize("span_words", [False, True])
@pytest.mark.parametrize("style", ["normalizer", "metaspace"])
def test_sentencepiece_tokenizer(zinc, convert, folder, out, style, span_words):
    folder.tokenizer = sentencepiece(VOCAB, span_words)
    text = "A" + mixed_text(10_000)
    if style == "normalizer":
        folder.tokenizer["normalizer"] = {"type": "Sequence", "normalizers": MARK_SPACES}
        text += "</s>more"
    else:
        folder.tokenizer["pre_tokenizer"] = METASPACE
    folder.tokenizer_config = {"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": True}
    metadata, _ = convert(folder)
    assert metadata["tokenizer.ggml.token_type"][:260] == [2, 3, 3] + [6] * 256 + [1]
    assert zinc_ids(zinc, out, text) == [1, *hugging_face_ids(folder.tokenizer, text)]


def test_a_template_file_wins(zinc, folder, tmp_path, out):
    folder.tokenizer_config = {"chat_template": "old"}
    source = folder.write(tmp_path / "source")
    (source / "chat_template.jinja").write_text("new")
    zinc("convert", source, out, "--type", "q8_0")
    assert reference.read_gguf(out)[0]["tokenizer.chat_template"] == "new"


NORM = "model.norm.weight"
BAD_CONTENT = {
    "architecture 'MambaForCausalLM' is not": ("config", {"architectures": ["MambaForCausalLM"]}),
    "'hidden_size' in config.json": ("config", {"hidden_size": "64"}),
    "rope scaling 'longrope' is not": ("config", {"rope_scaling": {"type": "longrope"}}),
    "'rms_norm_eps' in config.json must be from 0": ("config", {"rms_norm_eps": -1}),
    "'rope_theta' in config.json must be from 2": ("config", {"rope_theta": 1e39}),
    "'num_hidden_layers' in config.json must be": ("config", {"num_hidden_layers": 1025}),
    "activation 'gelu' is not": ("config", {"hidden_act": "gelu"}),
    "already quantized": ("config", {"quantization_config": {}}),
    "is 80 x 64, but config.json implies 96 x 64": ("config", {"intermediate_size": 96}),
    "'model.layers.2.input_layernorm.weight' is missing": ("config", {"num_hidden_layers": 3}),
    "'model.extra' is no part of": ("tensors", {"model.extra": np.ones(2)}),
    "'output_norm.weight' holds nan": ("tensors", {NORM: np.full(64, np.nan)}),
    "convert to bf16 or f32": ("tensors", {"lm_head.weight": np.full((VOCAB, 64), 1e6)}),
    "the model 'Unigram' is not": ("tokenizer", {"model": {"type": "Unigram"}}),
    "the normalizer 'Lowercase' is not": ("tokenizer", {"normalizer": {"type": "Lowercase"}}),
    "pre-tokenizer 'Whitespace' is not": ("tokenizer", {"pre_tokenizer": {"type": "Whitespace"}}),
    "the split pattern 'novel' is not": ("tokenizer", {"pre_tokenizer": byte_level_steps("novel")}),
    "'far' lies outside": ("tokenizer", {"added_tokens": [{"id": VOCAB, "content": "far"}]}),
}


@pytest.mark.parametrize("says", BAD_CONTENT)
def test_refusal_keeps_the_old_output(zinc, folder, tmp_path, out, says):
    part, change = BAD_CONTENT[says]
    getattr(folder, part).update(change)
    out.write_text("old")
    assert says in zinc.error("convert", folder.write(tmp_path / "source"), out, "--type", "f16")
    assert [path.read_text() for path in out.parent.iterdir()] == ["old"]


def test_odd_names_of_templates_make_a_file_that_opens(zinc, folder, tmp_path, out):
    named = [("default", "old"), ("a\nb", "x"), ("default", "new")]
    folder.tokenizer_config["chat_template"] = [{"name": k, "template": v} for k, v in named]
    zinc("convert", folder.write(tmp_path / "source"), out, "--type", "f16")
    keys = zinc.json("model", "info", out)["metadata"]
    assert (keys["tokenizer.chat_template"], keys["tokenizer.chat_template.a_b"]) == ("new", "x")


SHARD = "model-00002-of-00002.safetensors"


@pytest.mark.parametrize(
    ("name", "keep", "says"),
    [
        ("config.json", None, "there is no config.json"),
        ("config.json", 20, "config.json is not a JSON object"),
        ("tokenizer.json", None, "there is no tokenizer.json"),
        ("model.safetensors.index.json", None, "there is no model.safetensors"),
        (SHARD, None, f"{SHARD}: No such file"),
        (SHARD, 0, "has no safetensors header"),
        (SHARD, 100, "has no safetensors header"),
        (SHARD, -1, "does not fit its bytes"),
    ],
)
def test_missing_and_truncated_files(zinc, folder, tmp_path, out, name, keep, says):
    path = folder.write(tmp_path / "source", shards=2) / name
    if keep is None:
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:keep])
    assert says in zinc.error("convert", path.parent, out, "--type", "f16")
    assert not list(out.parent.iterdir())


def test_bad_arguments(zinc, folder, tmp_path, out):
    start = "convert", folder.write(tmp_path / "source", dtype="I32")
    assert "choose f32" in zinc.error(*start, out, "--type", "q6_k", status=2)
    assert "that has 2" in zinc.error(*start, out, "--type", "f16", "--layers", 3, status=2)
    assert "has type 'I32'" in zinc.error(*start, out, "--type", "f16")
    start = "convert", folder.write(tmp_path / "good")
    assert "cannot write" in zinc.error(*start, out / "x", "--type", "f16")
    assert "not a regular file" in zinc.error(*start, out.parent, "--type", "f16")


def is_writing(process, folder):
    with contextlib.suppress(FileNotFoundError):
        links = Path(f"/proc/{process.pid}/fd").iterdir()
        return any(link.readlink().parent == folder for link in links)
    return False


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_stops_it_and_leaves_no_file(zinc, folder, tmp_path, out, number):
    """The weights are a sparse file of zeros, which would take many seconds."""
    wide = folder.config["intermediate_size"] = 1 << 20
    header, end = {}, 0
    for name, values in folder.tensors.items():
        shape = [wide if size == FFN else size for size in values.shape]
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "F16", "shape": shape, "data_offsets": [start, end]}
    weights = folder.write(tmp_path / "source") / "model.safetensors"
    os.truncate(weights, weights.write_bytes(string(json.dumps(header).encode())) + end)
    command = zinc.command("convert", weights.parent, out, "--type", "q4_k_m", "-t", 1)
    with subprocess.Popen(command, env=zinc.env, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not is_writing(process, out.parent):
            time.sleep(0.005)
        process.send_signal(number)
        log = process.communicate()[1]
    assert not any(out.parent.iterdir())
    assert number == signal.SIGKILL or (process.returncode == 1 and "it was stopped" in log)
