"""First inputs for the fuzzers of folders, each of which is a JSON object of its files."""

import base64
import json
import math
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import text_samples as samples
from encoders import ENCODERS, TINY_EMBEDDERS, TINY_RERANKERS
from fuzz.file_seeds import CHARSMAP
from harness import GOLDEN
from variants import Variant
from vision import expected


def read_header(path: Path) -> Any:
    data = path.read_bytes()
    return json.loads(data[8 : 8 + struct.unpack_from("<Q", data)[0]])


def header_for(shapes: dict[str, list[int]]) -> dict[str, Any]:
    """Every tensor starts at the first byte of the data."""
    return {
        name: {"dtype": "BF16", "shape": shape, "data_offsets": [0, 2 * math.prod(shape)]}
        for name, shape in shapes.items()
    }


def language_models() -> Iterator[bytes]:
    """The shapes of the models in golden/transformers, with a small vocabulary and no data."""
    bpe = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2, "<0x41>": 3}, "merges": ["a b"]}
    added = [{"id": 4, "content": "<s>", "special": True}]
    metaspace: dict[str, Any] = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}
    metaspace |= {"split": False}
    replace = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    steps = [{"type": "Prepend", "prepend": "▁"}, replace]
    fallback = bpe | {"byte_fallback": True, "unk_token": "b", "merges": [["a", "b"]]}
    digits = samples.byte_level_steps()
    digits["pretokenizers"].insert(0, {"type": "Digits", "individual_digits": True})
    tokenizers: list[dict[str, Any]] = [
        {"model": bpe, "pre_tokenizer": samples.byte_level_steps(), "normalizer": {"type": "NFC"}},
        {"model": fallback, "pre_tokenizer": metaspace},
        {"model": fallback, "normalizer": {"type": "Sequence", "normalizers": steps}},
        {
            "model": bpe,
            "pre_tokenizer": digits,
            "post_processor": {"single": [{"SpecialToken": 1}]},
        },
    ]
    scalings = [{}, {"rope_type": "yarn", "factor": 4}, {"type": "linear", "factor": 2}]
    templates = [{"name": name, "template": "{{ 1 }}"} for name in ("default", "tool_use")]
    for i, source in enumerate(sorted(GOLDEN.glob("transformers/*/"))):
        config = json.loads((source / "config.json").read_text())
        text = config.get("text_config", config)
        header = read_header(source / "model.safetensors")
        header = {key: entry for key, entry in header.items() if "visual" not in key}
        for key in [key for key in header if key != "__metadata__"]:
            entry = header[key]
            entry["shape"] = [8 if n == text["vocab_size"] else n for n in entry["shape"]]
            entry["data_offsets"] = [0, 2 * math.prod(entry["shape"])]
        text["vocab_size"] = 8
        if "type" in scalings[i % 3]:
            del text["rope_parameters"]["rope_type"]
        text["rope_parameters"] |= scalings[i % 3]
        files = {"config.json": config, "model.safetensors": header}
        files["tokenizer.json"] = tokenizers[i % 4] | {"added_tokens": added}
        files["tokenizer_config.json"] = {"bos_token": "<s>", "chat_template": templates}
        files["tokenizer_config.json"]["added_tokens_decoder"] = {"5": {"content": "<e>"}}
        files["generation_config.json"] = {"eos_token_id": [4, 5], "temperature": 0.5, "top_k": 9}
        yield json.dumps(files).encode()
        first, *rest = files.pop("model.safetensors").items()
        files |= {"a.safetensors": dict([first]), "b.safetensors": dict(rest)}
        shards = {"x": "a.safetensors", "y": "b.safetensors"}
        files |= {"model.safetensors.index.json": {"weight_map": shards}}
        if "layer_types" in text and "linear_attention" in text["layer_types"]:
            draft = {re.sub(r".*layers\.1", "mtp.layers.0", k): v for k, v in rest if "s.1." in k}
            norms = ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")
            draft |= {
                f"mtp.{x}.weight": draft["mtp.layers.0.input_layernorm.weight"] for x in norms
            }
            draft["mtp.fc.weight"] = {"dtype": "F32", "shape": [32, 64], "data_offsets": [0, 8192]}
            files["a.safetensors"] |= draft
            text["mtp_num_hidden_layers"] = 1
        yield json.dumps(files | {"chat_template.jinja": "{{ messages }}"}).encode()


def encoder_files(source: Path) -> dict[str, Any]:
    """A module's files are named as a pull leaves them."""
    files: dict[str, Any] = {}
    for path in sorted(source.rglob("*.*")):
        name = "-".join(path.relative_to(source).parts)
        if path.suffix == ".safetensors":
            header = read_header(path)
            files[name] = header_for({k: v["shape"] for k, v in header.items() if "shape" in v})
        elif name != "expected.json":
            files[name] = json.loads(path.read_text())
    if "precompiled_charsmap" in (normalizer := files["tokenizer.json"]["normalizer"] or {}):
        normalizer["precompiled_charsmap"] = base64.b64encode(CHARSMAP).decode()
    return files


def vision_files(family: str, processor_file: str) -> dict[str, Any]:
    golden = expected(f"tiny-{family}")
    text = golden["config"]["text_config"]
    n_tokens, text["vocab_size"] = text["vocab_size"], 8
    shapes = {k: [8 if n == n_tokens else n for n in v] for k, v in golden["shapes"].items()}
    added = [samples.added_token(1, "<image>"), samples.added_token(2, "<|image_pad|>")]
    model = {"type": "BPE", "vocab": {"a": 0}, "merges": []}
    tokenizer = {"model": model, "pre_tokenizer": samples.byte_level_steps(), "added_tokens": added}
    files = {"config.json": golden["config"], "model.safetensors": header_for(shapes)}
    processor = golden["processor"] | {"image_processor": golden["processor"]}
    return files | {"tokenizer.json": tokenizer, processor_file: processor}


def safetensors(folder: Path) -> Iterator[bytes]:
    yield from language_models()
    folders = [encoder_files(ENCODERS / name) for name in TINY_EMBEDDERS + TINY_RERANKERS]
    folders += [vision_files("smolvlm", "preprocessor_config.json")]
    folders += [vision_files("qwen35", "processor_config.json")]
    yield from (json.dumps(files, separators=(",", ":")).encode() for files in folders)


def manifest(folder: Path) -> Iterator[bytes]:
    def blob(number: int) -> dict[str, str]:
        return {"digest": f"sha256:{number:064}"}

    def layers(**blobs: int) -> dict[str, Any]:
        kind = "application/vnd.ollama.image."
        return {"layers": [{"mediaType": kind + k} | blob(v) for k, v in blobs.items()]}

    Variant.of("qwen2").write(folder / "model-0.gguf")
    params = {"temperature": 0.5, "num_predict": -2, "top_k": -1, "repeat_last_n": -1, "seed": 7}
    more = {"num_ctx": 4096, "num_gpu": 1, "mirostat": 2, "stop": ["<a>", "b"]}
    own = layers(model=0, system=1, params=2, projector=0, adapter=0, messages=1)
    files = {"0": "GGUF", "1": "Be\r\nbrief.", "2": params | more}
    yield json.dumps(files | {"manifest": own}).encode()
    builds = [blob(3) | {"format": "gguf", "runner": runner} for runner in ("ggml", "llamacpp")]
    yield json.dumps(files | {"3": own, "v2": {"manifests": builds}}).encode()
