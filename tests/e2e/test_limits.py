"""The limits of docs/limits.md on files and templates, each refused under a cap."""

import itertools
import json
import os
import struct

import pytest

import synth_gguf as synth
from adapters import Adapter
from capping import Capped
from drafter_pairs import QWEN3, changed
from external_models import OllamaStore
from hf_folder import Folder
from raw_gguf import array, gguf, key, part, string, tensor
from synth_drafters import dflash2
from text_samples import byte_level, write_vocabulary
from variants import Variant
from vision import pixels, png
from vision_gguf import gguf_parts


@pytest.fixture
def zinc(zinc):
    return Capped(zinc.path, zinc.env)


def sparse(path, start, size):
    path.write_bytes(start)
    os.truncate(path, max(size, len(start)))
    return path


TOKENIZER = key(b"tokenizer.ggml.model", 8, string(b"llama"))
GGUF = {
    "keys": (struct.pack("<4sIQQ", b"GGUF", 3, 0, 2**20 + 1), "over 1048576 keys or tensors"),
    "tensors": (struct.pack("<4sIQQ", b"GGUF", 3, 2**25, 0), "over 1048576 keys or tensors"),
    "name": (gguf(tensors=[tensor(b"n" * 65536)]), "tensor 0 has no valid name"),
    "key": (gguf([key(b"n" * 65536, 0, b"1")]), "key 0 has no valid name"),
    "parts": (part(0, count=65536), "over 65535 parts"),
    "tokens": (
        gguf([TOKENIZER, array(b"tokenizer.ggml.tokens", 8, 2**24 + 1)]),
        "over 16777216 items",
    ),
    "merges": (
        gguf(
            [
                key(b"tokenizer.ggml.model", 8, string(b"gpt2")),
                key(b"tokenizer.ggml.pre", 8, string(b"qwen2")),
                array(b"tokenizer.ggml.tokens", 8, 1, string(b"a")),
                array(b"tokenizer.ggml.merges", 8, 2**24 + 1),
            ]
        ),
        "merges' has over 16777216 items",
    ),
}


@pytest.mark.parametrize("name", GGUF)
def test_gguf(zinc, tmp_path, name):
    start, says = GGUF[name]
    path = sparse(tmp_path / "m.gguf", start, 1 << 30)
    assert says in zinc.error("tokenize", "-m", path, "--file", os.devnull)


def test_tokenizer(zinc, tmp_path):
    def command(length, text):
        keys = {"model": "llama", "tokens": ["a", "b", "c" * length], "token_type": [1, 1, 3]}
        return "tokenize", "-m", write_vocabulary(tmp_path / "v.gguf", keys), "--file", text

    text = sparse(tmp_path / "text", b"c" * 1024, 0)
    assert zinc(*command(1024, text), "--no-bos").stdout.split() == ["2"]
    assert "special token 2 is over 1024 bytes" in zinc.error(*command(1025, text))


def test_tokens_that_would_share_a_hash(zinc, tmp_path):
    """Against a fixed multiply and shift, two top bits and one in the middle cancel out."""
    same, flipped = bytes(16), struct.pack("<QQ", 1 << 63, 1 << 63 | 1 << 31)
    tokens = [string(b"".join(x)) for x in itertools.product((same, flipped), repeat=17)]
    keys = [TOKENIZER, array(b"tokenizer.ggml.tokens", 8, len(tokens), b"".join(tokens))]
    path = sparse(tmp_path / "m.gguf", gguf(keys), 0)
    assert zinc("tokenize", "-m", path, "--file", os.devnull).stdout.split() == ["1"]


SHAPES = {
    "block_count": 1024,
    "embedding_length": 2**24,
    "feed_forward_length": 2**24,
    "expert_count": 4096,
    "attention.head_count": 4096,
    "attention.head_count_kv": 4096,
    "attention.key_length": 4096,
    "ssm.group_count": 4096,
    "ssm.time_step_rank": 4096,
    "ssm.conv_kernel": 16,
    "ssm.state_size": 1024,
}


def test_shapes(zinc, tmp_path):
    def error(keys):
        model = Variant.of("qwen35", period=1, head_dim=64)
        model.keys |= keys
        return zinc.error("run", model.write(tmp_path / "m.gguf"), "hi", "--backend", "cpu")

    for name, most in SHAPES.items():
        assert f"to {most};" in error({f"qwen35.{name}": most + 1})
    assert "over 65536 tokens" in error({"tokenizer.ggml.suppress_tokens": [1] * 65537})


@pytest.mark.parametrize(
    ("rows", "says"),
    [(2**24, "'llama.block_count' is missing"), (2**24 + 1, "over 16777216 tokens")],
)
def test_rows_of_the_embedding(zinc, tmp_path, rows, says):
    keys = [key(b"general.architecture", 8, string(b"llama"))]
    start = gguf(keys, [tensor(b"token_embd.weight", (1, rows))])
    assert says in zinc.error("run", sparse(tmp_path / "m.gguf", start, 1 << 27), "hi")


def test_many_tensors_that_are_ignored(zinc, tmp_path):
    """Those of a drafting layer that is not run. To look each up in a list takes minutes."""
    model = Variant.of("qwen35", period=1, head_dim=64)
    model.add_draft_layer()
    pairs = [key(name.encode(), *synth.encode(value)) for name, value in model.keys.items()]
    records = [tensor(t.name.encode(), t.shape) for t in model.tensors]
    records += [tensor(b"blk.1.%d" % i, (1,)) for i in range(500_000)] + [tensor(b"odd")]
    path = sparse(tmp_path / "m.gguf", gguf(pairs, records), 1 << 26)
    assert "tensor 'odd' has no place" in zinc.error("run", path, "hi", "--backend", "cpu")


def with_image(zinc, folder, keys):
    synth.write(folder / "model.gguf", *gguf_parts("pixtral", False), seed=0)
    usual, tensors = gguf_parts("pixtral", True)
    own = {f"clip.vision.{name}": value for name, value in keys.items()}
    synth.write(folder / "mmproj.gguf", usual | own, tensors, seed=0)
    (image := folder / "image.png").write_bytes(png(pixels(8, 8)))
    flags = ["--mmproj", folder / "mmproj.gguf", "--image", image]
    return zinc.error("run", folder / "model.gguf", "hi", *flags)


PROJECTORS = {
    "embedding_length": 16384,
    "block_count": 1024,
    "patch_size": 64,
    "spatial_merge_size": 8,
    "image_size": 8192,
    "preproc_image_size": 8192,
}


def test_projectors(zinc, tmp_path):
    for name, most in PROJECTORS.items():
        assert f"to {most};" in with_image(zinc, tmp_path, {name: most + 1})
    many = {"image_size": 129, "patch_size": 1, "spatial_merge_size": 1}
    assert "16641 tokens of 1 pixels a side" in with_image(zinc, tmp_path, many)
    large = {"image_size": 8192, "patch_size": 61, "spatial_merge_size": 8}
    assert "289 tokens of 488 pixels a side" in with_image(zinc, tmp_path, large)


DRAFTERS = {
    "block_count": (33, "from 1 to 32;"),
    "target_layers": ([1] * 17, "over 16 layers"),
    "selector_rank": (4097, "from 1 to 4096;"),
    "selector_top_k": (33, "from 1 to 32;"),
    "conv_kernel_size": (17, "from 1 to 16;"),
}


def test_drafters(zinc, tmp_path):
    """One that is refused costs a warning."""
    run = ["run", Variant.of("qwen3", 2).write(tmp_path / "m.gguf"), "hi", "-n", 1]
    for name, (value, says) in DRAFTERS.items():
        drafter = changed(dflash2(QWEN3, [1], 32), **{name: value}).write(tmp_path / "d.gguf")
        assert says in zinc(*run, "--backend", "cpu", "--draft", drafter).stderr, name


def test_a_drafters_block_is_never_longer_than_a_step(zinc, tmp_path):
    run = ["run", Variant.of("qwen3", 2).write(tmp_path / "m.gguf"), "hi", "-n", 24, "--temp", 0]
    run += ["--backend", "cpu", "-o", "cpu.reference=1"]
    drafter = changed(dflash2(QWEN3, [1], 32), block_size=2**31 - 1).write(tmp_path / "d.gguf")
    done = zinc(*run, "--draft", drafter)
    assert done.stdout == zinc(*run).stdout and "not used" not in done.stderr


def test_adapters(zinc, tmp_path):
    model = Variant.of("qwen3")
    run = ["run", model.write(tmp_path / "m.gguf"), "hi", "--backend", "cpu", "--lora"]
    wide = Adapter.of(model, 4097, 1.0, "attn_k").write(tmp_path / "wide.gguf", "f16")
    assert "a rank over 4096" in zinc.error(*run, wide)
    usual = Adapter("qwen3", 1.0, {}).file().keys
    keys = [key(name.encode(), *synth.encode(value)) for name, value in usual.items()]
    records = [tensor(b"%d.lora_%c" % (i, half), (1,)) for i in range(200_000) for half in b"ab"]
    many = sparse(tmp_path / "many.gguf", gguf(keys, records), 1 << 26)
    assert "the model has no such matrix" in zinc.error(*run, many)


def test_an_encoders_tokenizer(zinc, tmp_path):
    """A word of over 100 characters is unknown to WordPiece, as in BERT's own."""
    words = {"model": "bert", "tokens": ["[UNK]", "[CLS]", "[SEP]", "▁a", "a"]}
    path = write_vocabulary(tmp_path / "v.gguf", words | {"token_type": [2, 3, 3, 1, 1]})
    text = sparse(tmp_path / "text", b" ".join(b"a" * n for n in (100, 101, 30 << 20)), 0)
    ids = zinc("tokenize", "-m", path, "--file", text).stdout.split()
    assert ids == ["1", "3", *["4"] * 99, "0", "0", "2"]

    def unigram(piece):
        named = {"model": "t5", "tokens": ["<unk>", "<s>", "</s>", "▁", piece]}
        named |= {"token_type": [2, 3, 3, 1, 1], "scores": [-1.0] * 5}
        keys = [key(f"tokenizer.ggml.{k}".encode(), *synth.encode(v)) for k, v in named.items()]
        keys += [array(b"tokenizer.ggml.precompiled_charsmap", 0, 9, struct.pack("<IIB", 4, 0, 0))]
        return "tokenize", "-m", sparse(path, gguf(keys), 0), "--file", text

    text.write_text("a" * 256 * 40)
    assert zinc(*unigram("a" * 256)).stdout.split() == ["1", "3", *["4"] * 40, "2"]
    assert "over 256 bytes" in zinc.error(*unigram("a" * 257))


@pytest.mark.parametrize("part", ["manifest", "system", "params"])
def test_an_ollama_model(zinc, tmp_path, part):
    """Parsed, 15 MiB of empty objects would take a gigabyte."""
    store, large = OllamaStore(tmp_path / "home/.ollama/models"), [{}] * (15 << 18)
    layers = {"model": Variant.of("qwen2").write(tmp_path / "m.gguf").read_bytes()}
    manifest = store.manifest(**layers | ({} if part == "manifest" else {part: {"stop": large}}))
    more = {"more": large} if part == "manifest" else {}
    store.write("manifests/registry.ollama.ai/library/m/1b", manifest | more)
    assert "is over 1 MiB long" in zinc("run", "m:1b", "hi", status=1).stderr


def shards(path):
    (path / "model.safetensors").unlink()
    index = {"weight_map": {str(i): str(i) for i in range(10_001)}}
    (path / "model.safetensors.index.json").write_text(json.dumps(index))


def endless(path):
    (path / "config.json").unlink()
    (path / "config.json").symlink_to("/dev/zero")


def many_tensors(path):
    header = b"{%s}" % b",".join(b'"%x":{}' % i for i in range(2**18 + 1))
    (path / "model.safetensors").write_bytes(string(header))


HEADER = struct.pack("<Q", 2**27 + 1)
FOLDERS = {
    "json": (lambda x: sparse(x / "tokenizer.json", b"", 1 << 32), "over 128 MiB long"),
    "header": (lambda x: sparse(x / "model.safetensors", HEADER, 1 << 28), "over 128 MiB of JSON"),
    "values": (lambda x: (x / "config.json").write_text("[" + "{}," * 4_000_000), "8000000 commas"),
    "nesting": (lambda x: (x / "config.json").write_text("[" * 2049), "maximum parsing depth"),
    "endless": (endless, "not a regular file"),
    "shards": (shards, "over 10000 files"),
    "tensors": (many_tensors, "over 262144 tensors"),
    "template": (lambda x: (x / "chat_template.jinja").write_text("a" * 2**21), "over 1024 KiB"),
}


@pytest.mark.parametrize("name", FOLDERS)
def test_conversion(zinc, tmp_path, name):
    spoil, says = FOLDERS[name]
    spoil(Folder.of("Llama", byte_level(300)).write(tmp_path / "source"))
    assert says in zinc.error("convert", tmp_path / "source", tmp_path / "out", "--type", "f16")


INI = {
    "models": ("".join(f"[model.m{i}]\npath = x\n" for i in range(1025)), "more than 1024 [model"),
    "modules": ("[cpu]\n" + "".join(f"k{i} = 1\n" for i in range(65)), "more than 64 module"),
    "section": (f"[model.{'m' * 43}]", "may have 48 bytes"),
}


@pytest.mark.parametrize("name", INI)
def test_ini(zinc, tmp_path, name):
    text, says = INI[name]
    (tmp_path / "zinc.ini").write_text(text)
    assert says in zinc.error("serve", "--config", tmp_path / "zinc.ini", status=2)


def test_an_endless_ini(zinc):
    assert "/dev/zero is over 16 MiB" in zinc.error("serve", "--config", "/dev/zero")


def test_a_long_catalog(zinc, tmp_path):
    (folder := tmp_path / "home/config/zinc").mkdir(parents=True)
    sparse(folder / "catalog.json", b"{}", 2**24 + 1)
    assert "catalog.json is over 16 MiB" in zinc.error("model", "list")


def forever(body, start=""):
    loops = "{% for a in range(99999) %}{% for b in range(99999) %}"
    return start + loops + body + "{% endfor %}{% endfor %}"


DEEP, STEPS = "nests over 256 deep", "over 100000000 steps"
LONG = "n" * 300_000
TEMPLATES = {
    "parentheses": ("{{ " + "(" * 50_000 + " }}", DEEP),
    "negations": ("{{ " + "not " * 50_000 + "1 }}", DEEP),
    "a long sum": ("{{ " + "1+" * 50_000 + "1 }}", DEEP),
    "blocks": ("{% if 1 %}" * 50_000, DEEP),
    "recursion": ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", DEEP),
    "deep data": (
        "{% set ns = namespace(x=[]) %}{% for i in range(9999) %}{% set ns.x = [ns.x] %}"
        "{% endfor %}{{ ns.x }}",
        DEEP,
    ),
    "steps": (forever("{% set x = range(99999) | last %}"), STEPS),
    "long names": (forever(f"{{{{ {LONG}b }}}}", f"{{% set {LONG}a = 1 %}}"), STEPS),
    "slow numbers": (forever("{% set x = (1 / 3) | string %}"), STEPS),
    "output": ("{{ 'x' * 1000 * 1000000 }}", "over 64 MiB of text"),
    "memory": (forever("{% set x = s + 'x' %}", "{% set s = 'x' * 999 * 999 %}"), "over 1024 MiB"),
    "a range": ("{{ range(100001) }}", "over 100000 items"),
    "arguments": ("{{ dict(" + "a=1," * 17 + ") }}", "over 16"),
    "an integer": ("{{ 2 ** 64 }}", "does not fit in 64 bits"),
    "source": ("x" * 1_100_000, "over 1024 KiB long"),
}


@pytest.mark.parametrize("name", TEMPLATES)
def test_template(zinc, tmp_path, name):
    source, says = TEMPLATES[name]
    (tmp_path / "t").write_text(source)
    (tmp_path / "v").write_text("{}")
    zinc.mib = {"memory": 1100, "output": 320}.get(name, zinc.mib)
    assert says in zinc.error("template", "--template", tmp_path / "t", "--vars", tmp_path / "v")
