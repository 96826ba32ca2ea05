"""The worker pool with two workers, where the released server starts one."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import BUILD
from serving import CHAT, ENDLESS, MOCK, SLOW, receive

ON = {"ignore_eos": True}


@pytest.fixture
def two_workers(serve, model, tmp_path):
    """two_workers(FLAGS) serves one file as the models a, b and c."""
    ini = tmp_path / "models.ini"
    ini.write_text("".join(f"[model.{name}]\npath = {model}\n" for name in "abc"))
    program = BUILD / "tests/server/zinc_two_workers"
    return lambda *flags: serve("--config", ini, *flags, program=program)


def history(server):
    """Each load as +NAME, and each unloading as -NAME."""
    found = re.findall(r": (?:(\w) is ready|unloaded (\w))$", server.log, re.M)
    return " ".join(f"+{loaded}" if loaded else f"-{gone}" for loaded, gone in found)


def test_one_model_answers_while_the_other_generates(two_workers):
    server = two_workers(*SLOW)
    running = server.send(CHAT, ENDLESS | {"model": "a"})
    server.wait_for_load(1)
    assert server.chat(model="b", max_tokens=2, extra_body=ON).usage.completion_tokens == 2
    server.wait_for_load(1)
    assert history(server) == "+a +b"
    running.close()


def test_the_least_recently_used_model_gives_way(two_workers):
    server = two_workers(*MOCK, "-c", 256)
    cached = [server.chat(model=x).usage.prompt_tokens_details.cached_tokens > 0 for x in "abacab"]
    assert cached == [False, False, True, False, True, False]
    assert history(server) == "+a +b -b +c -c +b"


def test_requests_for_more_models_than_workers_all_get_their_answer(two_workers):
    server = two_workers(*MOCK, "-c", 256, "--parallel", 2)

    def ask(name):
        body = {"model": name, "prompt": [65, 66], "max_tokens": 9, "temperature": 0} | ON
        return receive(server.send("/v1/completions", body)).json["choices"][0]["text"]

    want = ask("a")
    with ThreadPoolExecutor(6) as threads:
        assert set(threads.map(ask, "abcbcaccab" * 3)) == {want}


def test_the_workers_share_one_limit(two_workers):
    server = two_workers(*MOCK, "-c", 30000, "--parallel", 64, "--vram-limit", "400M")
    server.chat(model="a")
    refused = server(CHAT, ENDLESS | {"model": "b", "max_tokens": 1})
    assert "within --vram-limit" in refused.error(500)["message"]
    assert server.chat(model="a").usage.prompt_tokens_details.cached_tokens > 0
