"""Models that are already on the disk: other programs', and files that are added."""

import contextlib
import os
from pathlib import Path

import pytest

from external_models import OllamaStore, fill_hub_cache
from serving import HELLO, Server
from variants import Variant

GREEDY = ["hi", "-n", 6, "--temp", 0, "--backend", "cpu"]


@pytest.fixture
def home(zinc):
    return Path(zinc.env["HOME"])


@pytest.fixture
def ollama(home):
    return OllamaStore(home / ".ollama/models")


@pytest.fixture
def data(tiny_model):
    return tiny_model().read_bytes()


@pytest.fixture
def answer(zinc):
    return lambda model, *flags: zinc("run", model, *GREEDY, *flags).stdout


def installed(zinc):
    return {row["id"]: row for row in zinc.json("list") if row["installed"]}


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def state_of(*roots):
    """Any write, new link or change of mode moves a file's ctime."""
    paths = [path for root in roots for path in (root, *root.rglob("*"))]
    return {path: path.lstat().st_ctime_ns for path in paths}


def test_a_name_leads_to_no_other_folder(zinc, home, ollama, data):
    ollama.write("elsewhere/x/latest", ollama.manifest(model=data))
    ollama.add("tiny:latest", model=data)
    put(home / ".lmstudio/models/Acme/Tiny-GGUF/Tiny-Q8_0.gguf", data)
    put(home / ".lmstudio/Other/Q8_0.gguf", data)
    for name in (
        "../elsewhere/x:latest",
        "lmstudio/../Other:Q8_0",
        "lmstudio/Acme//Tiny-GGUF:Q8_0",
    ):
        assert "no model" in zinc.error("pull", name)
    assert "Already installed" in zinc("pull", "LMStudio/acme/tiny-gguf:q8_0").stdout


def test_a_hint_prefers_a_model_that_is_there(zinc, ollama, data):
    ollama.add("smollm2:135m", model=data)
    assert "the nearest is smollm2:135m;" in zinc.error("run", "smollm2", "hi")


def test_each_is_listed_and_runs_in_place(zinc, home, ollama, data, tiny_model, answer):
    ollama.add("tiny1.5:3b", model=data, license="MIT")
    ollama.write("manifests/registry.ollama.ai/ann/mine/latest", ollama.manifest(model=data))
    ollama.write("manifests/hf.co/Acme/Tiny-GGUF/Q8_0", ollama.manifest(model=data))
    ollama.write("manifests-v2/ollama.com/library/newer/latest", ollama.manifest(model=data))
    builds = [("mlx", "safetensors", b"x"), ("ggml", "gguf", b"y"), ("llamacpp", "gguf", data)]
    listed = [
        ollama.blob(ollama.manifest(model=content)) | {"runner": runner, "format": form}
        for runner, form, content in builds
    ]
    ollama.write("manifests-v2/ollama.com/library/builds/1b", {"manifests": listed})
    put(home / ".lmstudio/models/Acme/Tiny-GGUF/Tiny-Q4_K_M.gguf", data)
    put(home / ".lmstudio/models/Acme/Tiny-GGUF/Tiny-UD-Q4_K_M.gguf", data)
    put(home / ".cache/lm-studio/models/Old/Repo/my modèl.gguf", data)
    hub = home / "cache/huggingface/hub"
    fill_hub_cache(
        hub, "Acme/Tiny-GGUF", {"tiny.Q2_K.gguf": data, "Tiny-F16.gguf": b"old"}, commit="0" * 40
    )
    fill_hub_cache(hub, "Acme/Tiny-GGUF", {"Tiny-F16.gguf": data})
    roots = [ollama.root, home / ".lmstudio", home / ".cache", hub]
    before = state_of(*roots)

    owners = {
        "Ollama": "tiny1.5:3b ann/mine:latest hf.co/Acme/Tiny-GGUF:Q8_0 newer:latest builds:1b",
        "LM Studio": "lmstudio/Acme/Tiny-GGUF:Q4_K_M lmstudio/Acme/Tiny-GGUF:UD-Q4_K_M "
        "lmstudio/Old/Repo:my-mod--l",
        "the Hugging Face cache": "hf-cache/Acme/Tiny-GGUF:F16 hf-cache/Acme/Tiny-GGUF:Q2_K",
    }
    rows = installed(zinc)
    assert {name: row["external_owner"] for name, row in rows.items()} == {
        name: owner for owner, names in owners.items() for name in names.split()
    }
    assert {(row["size_bytes"], row["managed"]) for row in rows.values()} == {(len(data), False)}
    assert "; from LM Studio" in zinc("list").stdout
    want = answer(tiny_model())
    for name in [*rows, "newer", "ann/mine", "TINY1.5:3B"]:
        assert answer(name) == want, name
        assert "zinc never deletes it" in zinc.error("rm", "-f", name, "-p", 0, status=2)
        assert zinc("pull", name).stdout.startswith("Already installed: ")
    assert state_of(*roots) == before
    assert not (home / "cache/zinc/models").exists()


def test_what_is_no_whole_model_is_not_listed(zinc, home, ollama, data):
    ollama.add("cloud:1t", params={})
    ollama.add("gone:1b", model=b"deleted")
    (ollama.root / "blobs" / ollama.blob(b"deleted")["digest"].replace(":", "-")).unlink()
    put(ollama.root / "manifests/registry.ollama.ai/library/torn/latest", b'{"layers": [')
    outside = {"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:/../../x"}
    ollama.write("manifests/registry.ollama.ai/library/outside/latest", {"layers": [outside]})
    folder = home / ".lmstudio/models/Acme/Tiny-GGUF"
    for name in ("mmproj-F16.gguf", "a.gguf.part", "Tiny-Q8_0-00001-of-00002.gguf", "../b.gguf"):
        put(folder / name, data)
    fill_hub_cache(home / "cache/huggingface/hub", "Acme/Tiny", {"model.safetensors": data})
    assert not installed(zinc)
    assert "torn/latest is damaged" in zinc("run", "torn", "hi", status=1).stderr


def test_a_split_model(zinc, home, tmp_path, answer):
    folder = home / ".lmstudio/models/Acme/Tiny-GGUF"
    folder.mkdir(parents=True)
    parts = Variant.of("qwen2").write_split(folder, 3)
    assert zinc("model", "add", parts[1], "joined").stdout == "Added joined\n"
    rows = installed(zinc)
    assert [row["size_bytes"] for row in rows.values()] == [sum(map(os.path.getsize, parts))] * 2
    want = answer(Variant.of("qwen2").write(tmp_path / "whole.gguf"))
    assert [answer(name) for name in rows] == [want, want]


def test_one_can_be_the_default_and_is_verified(zinc, ollama, data, answer):
    ollama.add("tiny:1b", model=data)
    zinc("model", "use", "tiny:1b")
    assert zinc("run", "--prompt", *GREEDY).stdout == answer("tiny:1b")
    assert "SHA-256 verified" in zinc("check", "--backend", "cpu").stdout
    blob = ollama.root / "blobs" / ollama.blob(data)["digest"].replace(":", "-")
    blob.write_bytes(data[:-1] + b"!")
    assert "delete the model in Ollama" in zinc("check", "--backend", "cpu", status=1).stdout


def test_a_modelfile_applies_unless_the_user_says_otherwise(zinc, ollama, data, tiny_model, answer):
    params = {"temperature": 0, "num_predict": 6, "stop": ["<|im_end|>"], "num_gpu": 99}
    ollama.add("pirate:latest", model=data, system="Talk like\na pirate.", params=params)
    done = zinc("run", "pirate", "hi", "--backend", "cpu", "-q")
    assert done.stdout == answer(tiny_model(), "--system-prompt", "Talk like\na pirate.")
    assert done.stdout != answer(tiny_model()) and not done.stderr
    own = ["--system-prompt", "No.", "-n", 3]
    assert answer("pirate", *own) == answer(tiny_model(), *own)


@pytest.mark.parametrize("unlimited", [0, -1, -2])
def test_a_modelfiles_special_values(zinc, ollama, data, tiny_model, unlimited):
    params = {"num_predict": unlimited, "top_k": -1, "repeat_last_n": -1, "repeat_penalty": 3}
    ollama.add("free:1b", model=data, params=params)
    run = ["hi", "--backend", "cpu", "-q", "--seed", 1, "-c", 200]
    same = ["-n", -1, "--top-k", 0, "--repeat-penalty", 3, "-o=sampling.penalty_window=1024"]
    done = zinc("run", "free:1b", *run)
    assert done.stdout == zinc("run", tiny_model(), *run, *same).stdout != ""
    assert "PARAMETER" not in done.stderr


def test_what_cannot_apply_is_named(zinc, ollama, data):
    ollama.add("odd:1b", model=data, params={"mirostat": 2, "stop": ["User:"]}, messages=[])
    log = zinc("run", "odd:1b", *GREEDY).stderr
    assert all(x in log for x in ("PARAMETER mirostat", "PARAMETER stop", "MESSAGE lines"))


@pytest.mark.parametrize(
    ("name", "flaw", "says"),
    [
        ("gpt-oss:20b", {"tokenizer.chat_template": ""}, "Hugging Face is gpt-oss-20b-q4k-m"),
        ("qwen3.5:9b", {"tokenizer.chat_template": ""}, "Hugging Face is qwen35-9b-q4k-m"),
        ("qwen3.5:122b", {"tokenizer.chat_template": ""}, "library=gguf&search=qwen3.5"),
    ],
)
def test_a_file_that_only_ollama_reads_is_refused(zinc, ollama, tmp_path, name, flaw, says):
    model = Variant.of("qwen2")
    model.keys |= flaw
    ollama.add(name, model=model.write(tmp_path / "m.gguf").read_bytes(), template="{{ .Prompt }}")
    assert says in zinc.error("run", name, *GREEDY)


def test_its_gemma3_chats_without_a_template_of_its_own(zinc, ollama, tmp_path):
    model = Variant.of("gemma3")
    del model.keys["gemma3.attention.layer_norm_rms_epsilon"], model.keys["tokenizer.chat_template"]
    ollama.add("gemma3:1b", model=model.write(tmp_path / "m.gguf").read_bytes())
    turns = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello "), ("user", "Bye")]
    with contextlib.closing(Server(zinc, tmp_path / "log", "gemma3:1b", "-c", 256)) as server:
        prompt = server.prompt([{"role": role, "content": text} for role, text in turns])
    assert prompt == (
        "<|endoftext|><start_of_turn>user\nBe brief.\n\nHi<end_of_turn>\n"
        "<start_of_turn>model\nHello<end_of_turn>\n"
        "<start_of_turn>user\nBye<end_of_turn>\n<start_of_turn>model\n"
    )


def test_hints_know_ollamas_names(zinc, ollama, data):
    ollama.add("tiny:3b", model=data)
    for typed, meant in [("tiny", "tiny:3b"), ("qwen3:8b", "qwen3-8b-q4k-m")]:
        assert f"the nearest is {meant};" in zinc.error("run", typed, "hi")
    error = zinc.error("pull", "deepseek-r1:8b")
    assert "nearest" not in error and "does not pull from ollama.com" in error


def test_hf_means_hugging_face(zinc, hub, ollama, data):
    ollama.write("manifests/registry.ollama.ai/Acme/Tiny/latest", ollama.manifest(model=b"other"))
    hub.repos["Acme/Tiny"] = {"Tiny-Q8_0.gguf": data}
    zinc("run", "-hf", "Acme/Tiny", *GREEDY)
    for start in ("hf.co/", "huggingface.co/", "https://huggingface.co/"):
        assert "/hf--acme-tiny--latest/" in zinc("pull", start + "Acme/Tiny").stdout
    zinc("run", "hf.co/Acme/Tiny:Q8_0", *GREEDY)
    assert installed(zinc)["hf--acme-tiny--q8_0"]["display_name"] == "Acme/Tiny:Q8_0"


def test_a_server_offers_them_and_never_deletes_them(zinc, ollama, data, tmp_path):
    ollama.add("pirate:latest", model=data, system="Arr.")
    ollama.add("plain:1b", model=data)
    before = state_of(ollama.root)
    with contextlib.closing(Server(zinc, tmp_path / "log", "pirate", "-c", 256)) as server:
        rows = server("/v1/models").json["data"]
        assert {row["id"]: row["managed"] for row in rows} == {
            "pirate:latest": False,
            "plain:1b": False,
        }
        assert "Arr." in server.prompt(HELLO, model="pirate")
        assert "Arr." not in server.prompt(HELLO, model="plain:1b")
        assert server.chat(model="plain:1b").model == "plain:1b"
        refusal = server("/v1/models/remove", {"model": "plain:1b", "force": True})
        assert refusal.status == 400 and "run ollama rm plain:1b" in refusal.text
    assert state_of(ollama.root) == before


def test_an_added_file_stays_the_users(zinc, data, tmp_path, answer, monkeypatch):
    file = put(tmp_path / "files/My Model-Q4_0.gguf", data)
    monkeypatch.chdir(file.parent)
    for _ in range(2):
        assert zinc("model", "add", file.name).stdout == "Added my-model-q4_0\n"
    monkeypatch.chdir(tmp_path)
    assert installed(zinc)["my-model-q4_0"]["quantization"] == "Q4_0"
    assert answer("my-model-q4_0") == answer(file)

    moved = file.rename(tmp_path / "moved.gguf")
    assert f"was {file}, which is gone" in zinc.error("run", "my-model-q4_0", "hi")
    zinc("model", "add", moved, "my-model-q4_0")
    assert answer("my-model-q4_0") == answer(moved)
    zinc("rm", "my-model-q4_0", "-p", 0)
    assert not installed(zinc) and moved.read_bytes() == data


def test_what_cannot_be_added(zinc, data, tmp_path):
    first, second = put(tmp_path / "a.gguf", data), put(tmp_path / "b.gguf", data)
    zinc("model", "add", first)
    for args, status, says in [
        ([second, "a"], 2, "already the name of another file"),
        ([second, "smollm2-135m"], 2, "a model in the catalog"),
        ([second, "../a"], 2, "cannot be an id"),
        ([tmp_path], 2, "is a folder"),
        ([tmp_path / "none.gguf"], 1, "none.gguf"),
        ([put(tmp_path / "c.gguf", data[:5000])], 1, "c.gguf"),
    ]:
        assert says in zinc.error("model", "add", *args, status=status)
    assert list(installed(zinc)) == ["a"]
