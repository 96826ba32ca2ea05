"""A model's file is overwritten, truncated or replaced while it is served."""

import os
import shutil

import pytest

from drafter_pairs import write_pair
from serving import CHAT, ENDLESS, HELLO, MOCK, SLOW, receive
from variants import Variant

ASK = ENDLESS | {"max_tokens": 12, "temperature": 0}
BACKENDS = {"threads": ["-t", 2], "reference": ["-o", "cpu.reference=1"], "mock": MOCK}


def answer(server):
    reply = server(CHAT, ASK)
    assert reply.status == 200, reply.text
    return reply.json["choices"][0]["message"]["content"]


@pytest.fixture(scope="module")
def other(session_dir):
    """It has the usual model's size, and other weights."""
    variant = Variant.of("qwen2")
    for tensor in variant.tensors:
        tensor.std *= -2
    return variant.write(session_dir / "other.gguf")


@pytest.fixture
def served(tmp_path, model):
    return shutil.copy(model, tmp_path / "served.gguf")


@pytest.mark.parametrize("name", BACKENDS)
def test_a_copy_over_it_is_loaded(serve, served, other, name):
    server = serve(served, "-c", 256, *BACKENDS[name])
    want = answer(serve(other, "-c", 256, *BACKENDS[name]))
    assert answer(server) != want
    shutil.copyfile(other, served)
    assert answer(server) == want
    assert [row.active for row in server.client.models.list()] == [True]


@pytest.mark.parametrize("name", BACKENDS)
@pytest.mark.parametrize("size", [0, 100_000])
def test_truncating_it_fails_requests_until_it_is_whole(serve, served, model, name, size):
    server = serve(served, "-c", 1 << 17, *BACKENDS[name])
    want = answer(server)
    running = server.send(CHAT, ENDLESS)
    server.wait_for_load(1)
    os.truncate(served, size)
    assert "served.gguf was changed" in receive(running).error(500)["message"]
    for path in (CHAT, "/tokenize"):
        assert "damaged or incomplete" in server(path, ASK).error(500)["message"]
    shutil.copyfile(model, served)
    assert answer(server) == want


def test_a_copy_of_the_same_size_fails_the_request_under_way(serve, served, other):
    server = serve(served, *SLOW)
    running = server.send(CHAT, ENDLESS)
    server.wait_for_load(1)
    with open(served, "r+b") as file:  # as rsync --inplace does, with no truncation
        file.write(other.read_bytes())
    assert "served.gguf was changed" in receive(running).error(500)["message"]


HARMLESS = {
    "touch": os.utime,
    "an old date": lambda path: os.utime(path, (0, 0)),
    "chmod": lambda path: os.chmod(path, 0o400),
    "a hard link": lambda path: os.link(path, f"{path}.link"),
}


@pytest.mark.parametrize("change", HARMLESS)
def test_a_file_with_the_same_bytes_fails_nothing(serve, served, change):
    server = serve(served, *MOCK, "-o", "mock.delay_ms=5")
    want = answer(server)
    running = server.send(CHAT, ENDLESS | {"max_tokens": 200})
    server.wait_for_load(1)
    HARMLESS[change](served)
    assert answer(server) == want
    assert receive(running).json["usage"]["completion_tokens"] == 200


def test_a_small_edit_in_place_is_loaded(serve, served):
    server = serve(served, "-c", 256)
    with open(served, "r+b") as file:
        file.seek(file.read().index(b"<|im_start|>assistant") + len("<|im_start|>"))
        file.write(b"A")
    assert "<|im_start|>Assistant" in server.prompt(HELLO)


def test_a_later_part_of_a_split_model_is_watched(serve, tmp_path):
    parts = Variant.of("qwen2").write_split(tmp_path, 2)
    server = serve(parts[0], *SLOW)
    running = server.send(CHAT, ENDLESS)
    server.wait_for_load(1)
    os.truncate(parts[1], 0)
    assert "was changed" in receive(running).error(500)["message"]


def test_a_truncated_draft_model_changes_no_answer(serve, tiny_model, tmp_path):
    draft = Variant.of("qwen3").write(tmp_path / "draft.gguf")
    server = serve(tiny_model(), *MOCK, "-c", 256, "--draft", draft, "-o", "speculation.lookup=0")
    want = answer(server)
    os.truncate(draft, 0)
    assert answer(server) == answer(server) == want
    assert server.log.count("the draft model failed") == 1


@pytest.mark.parametrize("name", ["mtp-file", "dflash2", "eagle3"])
def test_a_truncated_drafter_changes_no_answer(serve, tmp_path, name):
    target, drafter = write_pair(tmp_path, name)
    server = serve(target, *BACKENDS["reference"], "-c", 256, "--draft", drafter)
    want = answer(server)
    os.truncate(drafter, 0)
    assert answer(server) == answer(server) == want
    assert server.log.count("the drafter is no longer used") == 1
    drafted = f'drafted_tokens_total{{drafter="{"mtp" if name == "mtp-file" else "model"}"}}'
    before = server.metric(drafted)
    assert answer(server) == want and server.metric(drafted) == before


def test_after_a_rename_activating_loads_the_new_file(serve, served, other, tmp_path):
    server = serve(served, *MOCK, "-o", "mock.delay_ms=2")
    old, new = answer(server), answer(serve(other, *MOCK))
    running = server.send(CHAT, {"messages": HELLO, "ignore_eos": True, "max_tokens": 200})
    server.wait_for_load(1)
    os.replace(shutil.copy(other, tmp_path / "new.gguf"), served)
    assert answer(server) == old != new
    assert server("/v1/models/activate", {"model": "served.gguf"}).status == 200
    assert answer(server) == new
    assert receive(running).json["usage"]["completion_tokens"] == 200
    served.unlink()
    assert server("/v1/models/activate", {"model": "served.gguf"}).status == 200
    assert answer(server) == new
