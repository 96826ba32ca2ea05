"""What a conversation's next turn reuses, for each kind of state."""

import random
import string
from concurrent.futures import ThreadPoolExecutor

import pytest

from variants import Variant

ON = {"ignore_eos": True}
# Like Qwen3.5's, it opens the reasoning itself, and drops it from turns before the last user's.
FORGETFUL = (
    "{% set ns = namespace(last=0) %}{% for m in messages %}{% if m.role == 'user' %}"
    "{% set ns.last = loop.index0 %}{% endif %}{% endfor %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.role == 'assistant' and loop.index0 > ns.last %}"
    "<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}{{ m.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}"
)


def message(role, length, seed=0, **more):
    """Of exactly that many tokens."""
    letters = random.Random(f"{role}{seed}").choices(string.ascii_uppercase, k=length)
    return {"role": role, "content": "".join(letters), **more}


def cached(reply):
    return reply.usage.prompt_tokens_details.cached_tokens


@pytest.mark.parametrize("architecture", ["qwen35", "gemma4"])
def test_the_second_turn_of_a_long_conversation(serve, tiny_model, architecture):
    server = serve(tiny_model(architecture))
    messages = [message("system", 1000), message("user", 2000)]
    first = server.chat(messages)
    assert first.usage.prompt_tokens > 3000 and cached(first) == 0
    second = server.chat([*messages, first.choices[0].message, message("user", 20, 1)])
    assert cached(second) >= 0.95 * first.usage.prompt_tokens
    assert f"{cached(second)} reused, diverged at " in server.log


@pytest.fixture(params=["qwen3", "qwen35", "gemma3"])
def forgetful(request, tmp_path):
    period = 1 if request.param == "qwen3" else 2
    variant = Variant.of(request.param, layers=2, period=period, head_dim=64)
    variant.keys["tokenizer.chat_template"] = FORGETFUL
    return variant.write(tmp_path / "forgetful.gguf")


def test_history_that_the_template_rewrites(serve, forgetful):
    exact = [forgetful, "-o", "cpu.reference=1"]
    server, cold = serve(*exact), serve(*exact, "-o", "scheduler.prefix_cache=0")

    def reused(messages):
        got, want = (s.chat(messages, max_tokens=4, extra_body=ON) for s in (server, cold))
        assert got.choices == want.choices and cached(want) == 0
        return cached(got)

    system = message("system", 100)
    history = [system, message("user", 100)]
    assert reused(history) == 0
    for step in (1, 2):
        history += [
            message("assistant", 5, step, reasoning_content="HM"),
            message("tool", 40, step),
        ]
        assert reused(history) >= 200 + 45 * (step - 1)
    assert reused([*history, message("assistant", 5), message("user", 5, 1)]) >= 200
    assert reused([system, message("user", 5, 2)]) >= 100


@pytest.mark.parametrize(
    ("architecture", "publisher"),
    [
        ("qwen35", "Qwen3.5-4B"),
        ("gemma3", "google-gemma-4-31B-it"),
        ("gemma3", "openai-gpt-oss-120b"),
    ],
)
def test_a_replayed_call_that_differs_costs_only_its_turn(
    serve, shared_data, tmp_path, architecture, publisher
):
    variant = Variant.of(architecture, layers=2, period=2, head_dim=64)
    source = shared_data / f"templates/{publisher}.jinja"
    variant.keys["tokenizer.chat_template"] = source.read_text()
    server = serve(variant.write(tmp_path / "model.gguf"), "-c", 4096)
    tools = [{"type": "function", "function": {"name": "f"}}]
    history, lengths = [message("system", 50), message("user", 200)], []
    for step, text in enumerate([0, 9, 0]):
        reply = server.chat(history, tools=tools, max_tokens=4, extra_body=ON)
        assert not lengths or cached(reply) >= lengths[-1] - 50
        lengths.append(reply.usage.prompt_tokens)
        call = {"id": f"c{step}", "function": {"name": "f", "arguments": '{"z":1,"a":2}'}}
        history += [
            message("assistant", text, step, reasoning_content="HM", tool_calls=[call]),
            message("tool", 100, step, tool_call_id=call["id"]),
            message("system", 20, step),
        ]
    history += [message("assistant", 5), message("user", 5, 1)]
    assert cached(server.chat(history, tools=tools)) >= lengths[0] - 50


def test_side_requests_do_not_evict_the_conversation(serve, forgetful):
    server = serve(forgetful, "-c", 1024, "-o", "scheduler.kv_tokens=1024")
    history = [message("user", 700)]
    server.chat(history)
    for seed in range(1, 7):
        server.chat([message("user", 400, seed)])
    assert cached(server.chat([*history, message("assistant", 5), message("user", 5)])) >= 700
    assert server.metric("cache_restored_bytes_total") > 0


def test_requests_that_fit_alone_but_not_together(serve, model):
    server = serve(model, "-c", 512, "-o", "scheduler.kv_tokens=512")

    def ask(seed):
        return server.chat([message("user", 100, seed)], max_tokens=None, extra_body=ON)

    with ThreadPoolExecutor(4) as pool:
        assert [reply.usage.total_tokens for reply in pool.map(ask, range(4))] == [512] * 4
    assert server.metric("kv_capacity_tokens") < 1024 and server.metric("kv_used_tokens") == 0
