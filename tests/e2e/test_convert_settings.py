"""zinc convert honours or refuses every value of a folder that would change the model's output."""

import contextlib
import json

import numpy as np
import pytest

import reference_forward as reference
from harness import mock_module
from hf_folder import VOCAB, Folder
from terminal import Terminal
from text_samples import added_token, byte_level, hugging_face_ids, sentencepiece
from variants import read_logits, worst_row

IDS = np.random.default_rng(2).integers(0, VOCAB, 48)
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
PLAIN = {"rope_type": "default", "rope_theta": 500.0}


@pytest.fixture(scope="module")
def tokenizer():
    return byte_level(600) | {"added_tokens": [added_token(600 + i, f"<|{i}|>") for i in range(6)]}


@pytest.fixture
def folder(tokenizer):
    return Folder.of("Llama", tokenizer)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "model.gguf"


@pytest.fixture
def convert(zinc, tmp_path_factory, out):
    """Returns the file's metadata, or the error if one is expected."""

    def run(folder, files=None, fails=False):
        source = folder.write(tmp_path_factory.mktemp("folder") / "source")
        for name, content in (files or {}).items():
            (source / name).parent.mkdir(exist_ok=True)
            (source / name).write_bytes(
                content if isinstance(content, bytes) else json.dumps(content).encode()
            )
        command = ["convert", source, out, "--type", "f32"]
        if fails:
            return zinc.error(*command)
        zinc(*command)
        return reference.read_gguf(out)[0]

    return run


@pytest.fixture
def distance(zinc, out):
    """How far the converted model's logits are from a folder's."""

    def measure(folder):
        flags = ["--backend", "cpu", "--kv-type", "f32", "--out", out.with_name("logits")]
        zinc("logits", out, "--tokens", "-", *flags, stdin=" ".join(map(str, IDS)))
        return worst_row(read_logits(out.with_name("logits"), len(IDS)), folder.logits(IDS))

    return measure


# ---- config.json ----

SAME = {
    "rope_scaling beside rope_parameters": {"rope_parameters": PLAIN, "rope_scaling": YARN},
    "both alike": {"rope_parameters": YARN, "rope_scaling": YARN},
    "an empty rope_parameters": {"rope_parameters": {}, "rope_scaling": YARN},
    "the length outside": {
        "rope_scaling": {"type": "yarn", "factor": 4},
        "original_max_position_embeddings": 64,
    },
    "attn_factor": {"rope_scaling": YARN | {"attn_factor": 1}},
}


@pytest.mark.parametrize("name", SAME)
def test_ways_to_ask_for_yarn(convert, distance, tokenizer, name):
    convert(Folder.of("Llama", tokenizer, **SAME[name]))
    assert distance(Folder.of("Llama", tokenizer, rope_scaling=YARN)) < 1e-4


def test_an_output_matrix_that_differs_is_not_tied(convert, distance, tokenizer):
    untied, called_tied = Folder.of("Llama", tokenizer), Folder.of("Llama", tokenizer)
    called_tied.config["tie_word_embeddings"] = True
    convert(called_tied)
    assert distance(untied) < 1e-4


@pytest.mark.parametrize(
    ("family", "options", "window"),
    [
        ("Mistral", {}, 4096),
        ("Mistral", {"sliding_window": None}, None),
        ("Llama", {"sliding_window": 8}, None),
        ("Llama", {"sliding_window": 8, "model_type": "mistral"}, 8),
        ("Qwen2", {"sliding_window": 8, "use_sliding_window": False}, None),
    ],
)
def test_the_window_is_the_one_that_transformers_uses(convert, tokenizer, family, options, window):
    keys = convert(Folder.of(family, tokenizer, **options))
    assert keys.get(f"{keys['general.architecture']}.attention.sliding_window") == window


BAD_CONFIGS = [
    ({"rope_theta": "500.0"}, "'rope_theta' in config.json must be a number"),
    ({"rope_theta": None}, "'rope_theta' in config.json must be a number"),
    ({"rms_norm_eps": "1e-3"}, "'rms_norm_eps' in config.json must be a number"),
    ({"tie_word_embeddings": "true"}, "must be true or false"),
    ({"use_sliding_window": 1}, "must be true or false"),
    ({"hidden_act": ["gelu"]}, "must be text"),
    ({"rope_scaling": "yarn"}, "must be an object"),
    ({"rope_scaling": YARN | {"beta_fast": "8"}}, "'beta_fast' in config.json must be a number"),
    ({"rope_scaling": YARN | {"mscale_all_dim": 1}}, "'mscale_all_dim' is not supported"),
    ({"rope_scaling": {"factor": 4}}, "no kind of scaling"),
    ({"rope_parameters": {"full_attention": YARN}}, "'full_attention' is not supported"),
    ({"rope_parameters": PLAIN | {"rope_theta": 9}, "rope_scaling": YARN}, "lose its 'rope_theta'"),
    ({"rope_parameters": YARN, "rope_scaling": YARN | {"factor": 2}}, "lose its 'factor'"),
    ({"Rope-Scaling": YARN}, "is misspelt; write 'rope_scaling'"),
    ({"layer_types": ["full_attention", "sliding_attention"]}, "'sliding_attention' is not"),
    ({"is_causal": False}, "'is_causal' is not supported"),
    ({"model_type": "granite"}, "'granite', which is not that of LlamaForCausalLM"),
    ({"eos_token_id": "601"}, "'eos_token_id' in config.json must be a number"),
    ({"eos_token_id": [601, VOCAB]}, f"token ids below {VOCAB}"),
]


@pytest.mark.parametrize(("change", "says"), BAD_CONFIGS, ids=lambda x: str(x)[:40])
def test_a_config_that_would_be_misread(convert, folder, change, says):
    folder.config |= change
    assert says in convert(folder, fails=True)


def test_a_key_that_another_would_hide(convert, folder):
    text = json.dumps({"rope_scaling": YARN} | folder.config)[:-1] + ', "rope_scaling": null}'
    assert "duplicate object key" in convert(folder, {"config.json": text.encode()}, fails=True)
    folder.config |= {"text_config": folder.config.copy(), "rope_scaling": YARN}
    assert "outside 'text_config'" in convert(folder, fails=True)


# ---- generation_config.json ----


@pytest.mark.parametrize(
    ("in_config", "generation", "ends", "others"),
    [
        ([601, 602], None, [601, 602], [600, 603]),
        (601, {"eos_token_id": [602, 603, 604, 605]}, [601, 602, 603, 604, 605], [600]),
        (ord("#"), {"eos_token_id": 602}, [602], [ord("#")]),
    ],
)
def test_every_end_token_ends_a_reply(
    zinc, convert, folder, out, in_config, generation, ends, others
):
    folder.config["eos_token_id"] = in_config
    convert(folder, generation and {"generation_config.json": generation})
    flags = ["--backend", mock_module("script"), "-o", f"script.file={out}.script"]
    flags += ["-o", "backend.probe=0", "-o", "speculation.lookup=0", "--raw", "-n", 3]
    for token in ends + others:
        np.array([ord("a"), token, ord("b")], np.int32).tofile(f"{out}.script")
        assert ("b" in zinc("run", out, "x", *flags).stdout) == (token in others), token


def test_the_publishers_sampling_is_the_default(zinc, convert, folder, out):
    sampling = {"temperature": 1.5, "top_k": 20, "top_p": 0.75, "min_p": 0.0, "num_beams": 1}
    sampling |= {"repetition_penalty": 1.25, "presence_penalty": 0.5, "frequency_penalty": 0.25}
    flags = ["--temp", 1.5, "--top-k", 20, "--top-p", 0.75, "--min-p", 0, "--repeat-penalty", 1.25]
    flags += ["--presence-penalty", 0.5, "--frequency-penalty", 0.25]
    command = ["run", out, "x", "--raw", "-n", 24, "--seed", 1, "--backend", "cpu"]
    convert(folder)
    usual, greedy, given = (zinc(*command, *x).stdout for x in ([], ["--temp", 0], flags))
    convert(folder, {"generation_config.json": sampling})
    assert zinc(*command).stdout == given != usual
    convert(folder, {"generation_config.json": {"do_sample": False, "temperature": 2}})
    assert zinc(*command).stdout == greedy != usual
    keys = convert(folder, {"generation_config.json": {"suppress_tokens": [5, 7]}})
    assert keys["tokenizer.ggml.suppress_tokens"] == [5, 7]


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("generation_config.json", {"temperature": "0.6"}, "must be a number"),
        ("generation_config.json", {"top_p": 95}, "must be a number from 0 to 1"),
        (
            "generation_config.json",
            {"num_beams": 4},
            "'num_beams' in generation_config.json is not",
        ),
        ("generation_config.json", {"bad_words_ids": [[5]]}, "'bad_words_ids'"),
        ("generation_config.json", b"{", "generation_config.json is not a JSON object"),
        ("adapter_config.json", {}, "marks a LoRA"),
        ("tokenizer_config.json", {"add_bos_token": "true"}, "must be true or false"),
        ("tokenizer_config.json", {"eos_token": "<|none|>"}, "is not in tokenizer.json"),
        ("tokenizer_config.json", {"chat_template": [{"name": "default"}]}, "must be text, or"),
        ("tokenizer_config.json", {"added_tokens_decoder": {"x": {"content": "a"}}}, "malformed"),
        ("chat_template.jinja", b"", "chat_template.jinja is empty"),
        ("chat_template.jinja", b"caf\xe9", "chat_template.jinja is not UTF-8"),
    ],
)
def test_another_file_that_would_be_misread(convert, folder, name, content, says):
    assert says in convert(folder, {name: content}, fails=True)


# ---- The tokenizer and the templates ----


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(convert, folder, encoding):
    texts = {f"{x}.json": json.dumps(getattr(folder, x), indent=1) for x in ("config", "tokenizer")}
    texts |= {"chat_template.jinja": "é\n{{ x }}", "generation_config.json": '{\n"top_k": 3}'}
    saved = {name: text.replace("\n", "\r\n").encode(encoding) for name, text in texts.items()}
    assert convert(folder, saved) == convert(folder, {k: v.encode() for k, v in texts.items()})


def test_the_other_places_of_templates_and_special_tokens(convert, folder):
    files = {
        "chat_template.json": {"chat_template": "plain"},
        "additional_chat_templates/tool_use.jinja": b"tools",
        "special_tokens_map.json": {"bos_token": "<|3|>", "eos_token": {"content": "<|4|>"}},
    }
    keys = convert(folder, files)
    assert [keys[f"tokenizer.chat_template{x}"] for x in ("", ".tool_use")] == ["plain", "tools"]
    assert [keys[f"tokenizer.ggml.{x}_token_id"] for x in ("bos", "eos")] == [603, 604]


def metaspace(scheme):
    step = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}
    return lambda t: t.update(sentencepiece(VOCAB, span_words=True), pre_tokenizer=step)


def ignore_merges(tokenizer):
    tokenizer["model"] |= {"ignore_merges": True, "merges": tokenizer["model"]["merges"][::3]}


OPTIONS = {
    "NFC": lambda t: t.update(normalizer={"type": "NFC"}),
    "no NFC": lambda t: None,
    "ignore_merges": ignore_merges,
    "lstrip": lambda t: t["added_tokens"][1].update(lstrip=True),
    "rstrip": lambda t: t["added_tokens"][1].update(rstrip=True),
    "a space first": metaspace("first"),
    "a space always": metaspace("always"),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_a_tokenizers_options_are_kept(zinc, convert, folder, out, name):
    OPTIONS[name](folder.tokenizer)
    convert(folder)
    for start in ("", " ", "<s>"):
        text = f"{start}The cafe\u0301 \u3000<|1|> \n the <|2|> stay</s>here</s> and go"
        ids = zinc("tokenize", out, "--file", "-", stdin=text).stdout.split()
        assert list(map(int, ids)) == hugging_face_ids(folder.tokenizer, text)


@pytest.mark.parametrize(
    ("edit", "says"),
    [
        (lambda t: t["model"].update(dropout=0.1), "'dropout' is not supported"),
        (lambda t: t["model"].update(merges="a b"), "'merges' in tokenizer.json must be a list"),
        (lambda t: t["added_tokens"][0].update(single_word=True), "'single_word' is not"),
        (lambda t: t["added_tokens"][0].update(special="true"), "must be true or false"),
    ],
)
def test_a_tokenizer_that_would_be_misread(convert, folder, edit, says):
    edit(folder.tokenizer)
    assert says in convert(folder, fails=True)


def test_a_model_whose_every_layer_has_a_window_chats(zinc, convert, tokenizer, out):
    """Its state has no group of full attention, yet a later turn starts from the cache."""
    template = b"{% for m in messages %}{{ m.content }}<|1|>{% endfor %}"
    convert(Folder.of("Mistral", tokenizer, sliding_window=8), {"chat_template.jinja": template})
    with contextlib.closing(Terminal(zinc, out, "-n", 4, "--backend", "cpu")) as terminal:
        assert terminal.say("~" * 150)[0] > 150
        assert terminal.say("2")[0] < 40
