"""First inputs for the fuzzers of files."""

import io
import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

import raw_gguf
import synth_gguf as synth
import text_samples as samples
from encoders import ENCODERS, TINY_EMBEDDERS, TINY_RERANKERS
from fuzz.gguf_headers import gguf_header, header_of, shrink, small_header
from harness import REPO, Zinc
from ollama_layouts import LAYOUTS
from variants import Variant
from vision import pixels

# Unigram's character map: a trie whose one key is "a", and then what replaces that.
CHARSMAP = struct.pack("<4I", 12, 0x60 << 10, 3 << 10 | 0x100 | ord("a"), 1 << 31) + b"b \0"
ROTATION: synth.Meta = {
    "version": 1,
    "transform": "normalized-sylvester-walsh-hadamard",
    "axis": "input-last-dimension",
    "block_size": 32,
    "sign_mode": "explicit",
    "sign_widths": [32],
    "sign_values": [1, -1] * 16,
    "weight_names": ["blk.0.attn_q.weight", "blk.0.ffn_up_exps.weight"],
    "inverse_weight_names": ["token_embd.weight"],
}


def ini(folder: Path) -> Iterator[bytes]:
    annotated = (REPO / "conf/zinc.ini").read_text()
    settings = re.findall(r"(?m)^[;#]? ?(\[[\w.]+\]|[\w.]+ =.*)$", annotated)
    yield from (f"[{part}".encode() for part in "\n".join(settings).split("[")[1:])
    text = (
        '[Server] ; note\r\napi_key = "a # b"\nport: 80 # c\n[model.q.3]\npath = ~/m.gguf\n'
        "sampling.top-k = ‘4’\nmodel.context = 64\n[model]\npath = m\n[cpu]\nisa = avx2\n"
        "[backend]\ndevice = 0,1\nvram_limit = 7.5 GiB\n"
    )
    yield from (text.encode(code) for code in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be"))


def converted(name: str, path: Path) -> Path:
    """One of the tiny encoders."""
    Zinc.at_home(path.parent / "home")("convert", ENCODERS / name, path, "--type", "f16")
    return path


def gguf(folder: Path) -> Iterator[bytes]:
    layouts: dict[str, dict[str, Any]] = {
        "qwen2": {"head_dim": 8},
        "qwen35": {"layers": 2, "period": 2, "head_dim": 64, "delta_heads": 1},
        "qwen3moe": {"expert_ff": 32},
        "qwen35moe": {"period": 1, "head_dim": 64, "expert_ff": 32},
        "gemma3": {"layers": 2, "period": 2},
        "gemma4": {"layers": 2, "period": 2},
        "gemma4moe": {"period": 1},
        "gemma4e": {"layers": 3, "period": 2, "kv_layers": 2, "layer_embd": 32},
    }
    for name in (x.removeprefix("tiny-") for x in synth.PRESETS if x.startswith("tiny-")):
        model = Variant.of(name, **{"embd": 32, "vocab": 260} | layouts.get(name, {}))
        if name.startswith("qwen35"):
            model.add_draft_layer(own_ends=name == "qwen35moe")
        keys = shrink(model).keys
        if name == "llama":
            keys |= {"tokenizer.ggml.suppress_tokens": [3, 1], "general.alignment": 64}
            keys |= {"general.sampling.temp": 0.5, "general.sampling.penalty_last_n": 9}
        yield gguf_header(keys, model.tensors)
        if name == "qwen2":
            split: synth.Meta = {"split.count": 2, "split.tensors.count": len(model.tensors)}
            second = folder / "model-00002-of-00002.gguf"
            synth.write(second, split | {"split.no": 1}, model.tensors[:2], seed=1)
            yield gguf_header(keys | split | {"split.no": 0}, model.tensors[2:])
    for name in Variant.FAMILIES:
        yield small_header(Variant.of_family(name, embd=32, vocab=260))
    scaled, rotated = (Variant.of("qwen3moe", embd=32, expert_ff=32, vocab=260) for _ in "ab")
    for tensor in [t for t in scaled.tensors if t.std and t.name.startswith("blk.")]:
        name = tensor.name.replace("weight", "scale")
        scaled.tensors.append(synth.Tensor(name, tensor.shape[2:] or (1,)))
    rotated.keys |= {f"prism.hadamard.{name}": value for name, value in ROTATION.items()}
    yield from (small_header(model) for model in (scaled, rotated))
    for name in TINY_EMBEDDERS + TINY_RERANKERS:
        yield header_of(converted(name, folder / "encoder.gguf"))
    for make, to_ollamas in LAYOUTS.values():
        usual = make()
        assert usual.shape
        narrow = min(usual.shape.expert_ff, 32)
        model = Variant.of_model(replace(usual.shape, embd=32, vocab=260, expert_ff=narrow))
        model.keys = usual.keys | model.keys
        to_ollamas(model)
        yield small_header(model)
    yield gguf_header({"a": ["x", "y"], "b": [0.5], "c": True}, [synth.norm("n", 1)]) + bytes(65)


def unigram() -> bytes:
    """Its pieces span words, and it keeps every space."""
    keys: synth.Meta = {"model": "t5", "tokens": ["<unk>", "<s>", "</s>", "▁", "b", "b▁b", "é"]}
    keys |= {"token_type": [2, 3, 3, 1, 1, 1, 1], "scores": [-1.0] * 7}
    keys |= {"remove_extra_whitespaces": False}
    named = {f"tokenizer.ggml.{name}".encode(): value for name, value in keys.items()}
    pairs = [raw_gguf.key(name, *synth.encode(value)) for name, value in named.items()]
    pairs += [raw_gguf.array(b"tokenizer.ggml.precompiled_charsmap", 0, len(CHARSMAP), CHARSMAP)]
    return raw_gguf.gguf(pairs, data=0)


def tokenizer(folder: Path) -> Iterator[bytes]:
    def keys(model: Any, kind: str, **more: Any) -> synth.Meta:
        added = {"<|im_start|>": 3, "<|im_end|>": 3, "<|im": 4, "<think>": 4, "<|channel>": 4}
        tokens = [*model["vocab"], *added]
        types = [6 if x.startswith("<0x") else 1 for x in model["vocab"]] + [*added.values()]
        merges = [" ".join(pair) for pair in model["merges"]]
        return {"model": kind, "tokens": tokens, "token_type": types, "merges": merges, **more}

    bytewise, pieces = samples.byte_level(900)["model"], samples.sentencepiece(900, True)["model"]
    rules = "gpt-2 smollm default llama-bpe dbrx qwen2 qwen35 gpt-4o tekken"
    vocabularies = [keys(bytewise, "gpt2", pre=rule) for rule in rules.split()]
    vocabularies += [keys(pieces, "gemma4"), keys(pieces, "llama", add_space_prefix=False)]
    vocabularies += [keys(samples.sentencepiece(900, False)["model"], "llama")]
    for i, vocabulary in enumerate(vocabularies):
        samples.write_vocabulary(folder / f"vocabulary-{i}.gguf", vocabulary)
        yield bytes([i]) + f"<|im_start|>{samples.mixed_text(80, i)}<think><|im_end|>".encode()
    words = ["[UNK]", "[CLS]", "[SEP]", *(x + y for x in ("▁", "") for y in ("a", "é", "ab", "中"))]
    wordpiece: synth.Meta = {"model": "bert", "tokens": words, "token_type": [2, 3, 3] + [1] * 8}
    samples.write_vocabulary(folder / "vocabulary-12.gguf", wordpiece)
    yield (folder / "vocabulary-12.gguf").read_bytes()
    converted("nomic", folder / "vocabulary-13.gguf")
    converted("xlm-roberta", folder / "vocabulary-14.gguf")
    (folder / "vocabulary-15.gguf").write_bytes(unigram())
    yield unigram()
    for i in range(12, 16):
        yield bytes([i]) + f"[SEP]İ{samples.mixed_text(80, i)}</s>".encode()
    names = ["a", "b", "ab", "▁", "▁a", "\n\n", "<0xC3>", "<s>", "<|end|>", "<|call|>"]
    small = {"vocab": [*names, "<|return|>", "<|tool_response>"], "merges": ["ab", "▁a"]}
    for kind in ("gpt2", "llama", "gemma4"):
        given = keys(small, kind, pre="tekken", scores=[-1.0] * 17, add_bos_token=True)
        given |= {"bos_token_id": 7, "eot_token_id": 8, "general.name": "Phi-3"}
        yield samples.write_vocabulary(folder / "given.gguf", given).read_bytes()


def image(folder: Path) -> Iterator[bytes]:
    picture = Image.fromarray(pixels(9, 6))
    (exif := Image.Exif())[0x0112] = 6  # the orientation
    modes = {"PNG": "1 LA P RGBA", "JPEG": "L RGB CMYK", "WEBP": "RGB RGBA", "GIF": "P"}
    for kind, names in modes.items():
        for copy in map(picture.convert, names.split()):
            more: dict[str, Any] = {"exif": exif, "lossless": True, "progressive": True}
            if kind != "JPEG":
                more |= {"save_all": True, "append_images": [copy.rotate(90)]}
            for options in ({}, more):
                copy.save(file := io.BytesIO(), kind, **options)
                yield file.getvalue()
    exif.endian = ">"
    picture.save(file := io.BytesIO(), "JPEG", exif=exif, xmp=b"<x/>")
    yield file.getvalue()


def disk_cache(folder: Path) -> Iterator[bytes]:
    for kind in (0, 1, 10, 27):
        yield bytes([kind, 21, 0])
        yield from (bytes([kind, 17, harm, harm, 2, 9, 1]) for harm in range(6))
