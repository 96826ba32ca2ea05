"""`zinc embed`, the encoders' tokenizers, and converting and pulling encoders."""

import json
import random
import shutil
import unicodedata

import pytest

from encoders import (
    ENCODERS,
    VECTOR_LIMITS,
    check_scores,
    check_vectors,
    distance,
    expected,
    source_folder,
)
from text_samples import hugging_face_ids


def tokenize(zinc, model, text):
    path = model.with_suffix(".txt")
    path.write_bytes(text.encode())
    return list(map(int, zinc("tokenize", model, "--file", path, "--no-special").stdout.split()))


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("minilm", "wordpiece"),
        pytest.param("minilm-multilingual", "unigram", marks=pytest.mark.exhaustive),
    ],
)
def test_awkward_texts_get_the_makers_ids(zinc, encoder, name, kind):
    for case in expected("encoder-tokens")["cases"]:
        # In a run of one letter many splits tie. SentencePiece's rounding to f32 chooses among
        # them, where zinc and Transformers add in f64.
        is_tie = kind == "unigram" and set(case["text"]) == {"x"}
        wanted = case.get("unigram_in_transformers", case[kind]) if is_tie else case[kind]
        assert tokenize(zinc, encoder(name), case["text"]) == wanted, case["text"]


@pytest.mark.parametrize("name", ["minilm", "nomic", "xlm-roberta"])
def test_random_text_gets_the_makers_ids(zinc, encoder, name):
    letters = "abeehinnorsty     \nBHÜﬁ,.?ßİΣé\u0301蜂蜜か한हिं€😀"
    if name == "xlm-roberta":  # Where Transformers maps a letter it drops the marks after it.
        letters = "".join(c for c in letters if unicodedata.category(c)[0] != "M")
    text = "".join(random.Random(1).choices(letters, k=5000)) + " " + "a" * 100 + " " + "a" * 101
    spelt = json.loads((source_folder(name) / "tokenizer.json").read_text())
    uncut = spelt | {"truncation": None, "padding": None}
    assert tokenize(zinc, encoder(name), text) == hugging_face_ids(uncut, text)


def test_each_line_has_a_vector_however_the_file_is_saved(zinc, encoder, tmp_path):
    model, cases = encoder("nomic"), expected("nomic")["cases"]
    lines = [cases[i] for i in (0, 1, 3, 0)]
    for encoding, ending in [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]:
        path = tmp_path / "lines.txt"
        path.write_bytes(ending.join(case["text"] for case in lines).encode(encoding))
        printed = zinc("embed", model, "--file", path, "--dimensions", 8).stdout.splitlines()
        wanted = [case["first_8"] for case in lines]
        assert distance(list(map(json.loads, printed)), wanted) < VECTOR_LIMITS["f32"]
    whole = json.loads(zinc("embed", model, cases[2]["text"]).stdout)  # it ends in a line feed
    assert distance([whole], [cases[2]["vector"]]) < VECTOR_LIMITS["f32"]


def test_many_lines_keep_their_order(zinc, encoder):
    cases = [expected("nomic")["cases"][i % 7 % 2] for i in range(2100)]
    done = zinc("embed", encoder("nomic"), stdin="".join(case["text"] + "\n" for case in cases))
    vectors = list(map(json.loads, done.stdout.splitlines()))
    assert distance(vectors, [case["vector"] for case in cases]) < VECTOR_LIMITS["f32"]


def test_mistakes_name_their_remedy(zinc, encoder, tiny_model):
    model, lines = encoder("nomic"), "a\n" + "honey " * 400
    assert "line 2 is too long" in zinc.error("embed", model, stdin=lines)
    assert "1 of the texts were cut" in zinc("embed", model, "--truncate", stdin=lines).stderr
    assert "use it with zinc embed" in zinc.error("run", model, "hello")
    assert "use it with zinc embed" in zinc.error("bench", model)
    assert "use it with zinc run" in zinc.error("embed", tiny_model(), "a")
    assert "--query" in zinc.error("embed", encoder("qwen3-reranker"), "a")
    assert "only generates text" in zinc.error("embed", tiny_model(), "a", "--pooling", "last")
    assert "from 1 to 32" in zinc.error("embed", model, "a", "--dimensions", 33, status=2)


def test_diagnostics_take_an_encoder(zinc, encoder):
    model = encoder("embeddinggemma")
    assert "span_attention" in zinc("embed", model, "bees", "--profile").stderr
    report = zinc("check", model, "--backend", "cpu").stdout
    assert "Scratch" in report and "KV cache" not in report and "chat template" not in report


@pytest.fixture
def edited(tmp_path):
    """edited(NAME, FILE, change) is a copy of a tiny model's folder with one JSON file changed."""

    def edit(name, file, change):
        folder = shutil.copytree(ENCODERS / name, tmp_path / "copy")
        content = json.loads((folder / file).read_text())
        (folder / file).write_text(json.dumps(change(content)))
        return folder

    return edit


DENSE = {"path": "1_Pooling", "type": "sentence_transformers.models.Dense"}


@pytest.mark.parametrize(
    ("name", "file", "change", "says"),
    [
        ("xlm-roberta", "config.json", {"hidden_act": "relu"}, "only 'gelu'"),
        ("xlm-roberta", "config.json", {"position_embedding_type": "relative_key"}, "'absolute'"),
        ("xlm-roberta-reranker", "config.json", {"id2label": {"0": "", "1": ""}}, "several labels"),
        ("nomic", "config.json", {"moe_every_n_layers": 2}, "moe_every_n_layers"),
        ("embeddinggemma", "config.json", {"use_bidirectional_attention": False}, "EmbeddingGemma"),
        ("nomic", "config.json", {"num_attention_heads": 8}, "'num_attention_heads'"),
        ("xlm-roberta", "config.json", {"num_key_value_heads": 1}, "'num_key_value_heads'"),
        ("embeddinggemma", "config.json", {"sliding_window": 1}, "'sliding_window'"),
        ("embeddinggemma", "config.json", {"num_attention_heads": 8192}, "4096"),
        ("nomic", "1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "its pooling"),
        ("nomic", "modules.json", [DENSE], "'Dense' is not supported"),
        ("nomic", "modules.json", [{"type": "x.LayerNorm"}], "'LayerNorm' is not supported"),
        ("nomic", "modules.json", [{"type": "Pooling", "path": "../x"}], "no folder of its own"),
        ("nomic", "modules.json", [{"type": "Pooling", "path": "9"}], "9/config.json"),
        ("nomic", "tokenizer.json", {"normalizer": {"type": "NFKC"}}, "normalizer 'NFKC'"),
        ("xlm-roberta", "tokenizer.json", {"normalizer": None}, "'Precompiled'"),
    ],
)
def test_what_would_change_the_vectors_is_refused(zinc, edited, tmp_path, name, file, change, says):
    folder = edited(name, file, lambda old: old + change if isinstance(old, list) else old | change)
    assert says in zinc.error("convert", folder, tmp_path / "out.gguf", "--type", "f16")


def test_the_pooling_of_a_file_that_names_none(zinc, edited, tmp_path):
    model, case = tmp_path / "out.gguf", expected("xlm-roberta")["cases"][0]
    zinc("convert", edited("xlm-roberta", "modules.json", lambda _: []), model, "--type", "f32")
    assert "so the mean is used" in zinc("embed", model, case["text"]).stderr
    chosen = json.loads(zinc("embed", model, case["text"], "--pooling", "cls").stdout)
    assert distance([chosen], [case["vector"]]) < VECTOR_LIMITS["f32"]


def test_a_reranker_that_was_converted_as_a_chat_model(zinc, encoder, edited, tmp_path):
    model, asked = tmp_path / "out.gguf", ["honey", "--query", "bees"]
    zinc("convert", edited("qwen3-reranker", "config.json", dict), model, "--type", "f32")
    assert "a chat or base model" in zinc.error("embed", model, *asked)
    score = zinc("embed", model, *asked, "--pooling", "rank").stdout
    assert score == zinc("embed", encoder("qwen3-reranker"), *asked).stdout


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_a_pull_fetches_the_modules_and_keeps_16_bits(zinc, hub):
    folder, case = ENCODERS / "embeddinggemma", expected("embeddinggemma")["cases"][0]
    hub.repos["Acme/Embedder"] = files_in(folder)
    vector = json.loads(zinc("embed", "Acme/Embedder", case["text"]).stdout)
    assert distance([vector], [case["vector"]]) < VECTOR_LIMITS["f16"]
    assert {t["type"] for t in zinc.json("model", "info", "Acme/Embedder")["tensors"]} == {
        "f16",
        "f32",
    }


@pytest.mark.parametrize(
    ("model_id", "name"),
    [("all-minilm-l6-v2", "minilm"), ("ms-marco-minilm-l6-v2", "cross-encoder")],
)
def test_the_catalogs_minilms_have_the_published_digests(zinc, hub, model_id, name):
    hub.repos[expected(name)["model"]] = files_in(source_folder(name))
    assert "sha256 verified" in zinc("pull", model_id).stdout
    (check_vectors if name == "minilm" else check_scores)(zinc, model_id, name, "f16")


def test_the_catalogs_qwen_pair_is_told_apart(zinc, hub):
    hub.repos["Qwen/Qwen3-Embedding-0.6B"] = files_in(ENCODERS / "qwen3-embedding")
    hub.repos["Qwen/Qwen3-Reranker-0.6B"] = files_in(ENCODERS / "qwen3-reranker")
    zinc("pull", "qwen3-embedding-0.6b")
    zinc("pull", "qwen3-reranker-0.6b")
    check_vectors(zinc, "qwen3-embedding-0.6b", "qwen3-embedding", "q8_0")
    assert "is a reranker" in zinc.error("embed", "qwen3-reranker-0.6b", "Hello")
