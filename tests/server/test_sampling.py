"""Limits and penalties, from a request's fields to its tokens."""

from collections import Counter

import pytest

from serving import CHAT, ENDLESS, MOCK

LONG = [{"role": "user", "content": "The quick brown fox jumps over the lazy dog. " * 2}]


@pytest.mark.parametrize("architecture", ["qwen3", "qwen35", "gemma3"])
def test_a_limit_of_zero_only_caches_the_prompt(serve, tiny_model, architecture):
    server = serve(tiny_model(architecture), "-c", 256)
    reply = server.chat(LONG, max_tokens=0)
    assert reply.usage.completion_tokens == 0 and not reply.choices[0].message.content
    assert reply.choices[0].finish_reason == "length"
    usage = server.chat(LONG).usage
    assert usage.prompt_tokens_details.cached_tokens >= usage.prompt_tokens - 16


@pytest.mark.parametrize(
    ("path", "body", "count"),
    [
        (CHAT, {"messages": LONG, "max_completion_tokens": 0}, "completion_tokens"),
        ("/v1/completions", {"prompt": "hello", "n_predict": 0}, "completion_tokens"),
        ("/v1/messages", {"messages": LONG, "max_tokens": 0}, "output_tokens"),
        ("/v1/responses", {"input": "hello", "max_output_tokens": 0}, "output_tokens"),
    ],
)
def test_a_limit_of_zero_in_every_api(server, path, body, count):
    assert server(path, body).json["usage"][count] == 0
    streamed = server(path, body | {"stream": True, "stream_options": {"include_usage": True}})
    assert f'"{count}":0' in streamed.text.split('"usage"')[-1]


@pytest.mark.parametrize("flags", [[], MOCK], ids=["cpu", "running ahead"])
def test_presence_and_frequency_cover_the_whole_answer(serve, model, flags):
    """The logprobs are from before the penalties, so OpenAI's formula says which token must win."""
    server = serve(model, "-c", 2048, *flags)
    for presence, frequency in [(1.5, 0), (0.25, 0.5)]:
        body = ENDLESS | {"max_tokens": 1200, "temperature": 0, "top_logprobs": 20}
        body |= {"logprobs": True, "presence_penalty": presence, "frequency_penalty": frequency}
        steps = server(CHAT, body).json["choices"][0]["logprobs"]["content"]
        counts = Counter()
        for step in steps:
            scores = []
            for option in [step, *step["top_logprobs"]]:
                times = counts[bytes(option["bytes"])]
                scores.append(option["logprob"] - presence * (times > 0) - frequency * times)
            assert scores[0] >= max(scores) - 1e-4, counts.total()
            counts[bytes(step["bytes"])] += 1
        assert len(steps) == 1200
