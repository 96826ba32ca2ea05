"""First inputs for the fuzzer of requests."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from fuzz.chat_seeds import CALLS, PARAMETERS, TOOLS, history, write_models
from fuzz.companion_seeds import write_seeing_model
from fuzz.file_seeds import converted
from schemas import NULL, record
from scripting import FORMATS, write_model
from serving import HELLO
from synth_vision import chat_template
from vision import asking, data_url, in_base64, pixels, png

# The routes are in the order of the handlers in fuzz_request.c, and the last two are added to one.
INFILL, EMBEDDINGS, RERANK = range(9, 12)
OLLAMA_CHAT, OLLAMA_GENERATE, OLLAMA_EMBED, OLLAMA_EMBEDDINGS = range(12, 16)
SMALL_CONTEXT, NO_MANAGING = 64, 128
# These models follow the one for each format of calls.
CODER, EMBEDDER = len(FORMATS), len(FORMATS) + 1
RERANKERS, SEEING = (EMBEDDER + 1, EMBEDDER + 2), (EMBEDDER + 3, EMBEDDER + 4)

Seed = tuple[int, int, dict[str, Any]]  # a route, a model and a body


def chat_bodies() -> Iterator[dict[str, Any]]:
    parts = [{"type": "text", "text": "\ud83d"}, {"type": "image_url"}, "x"]
    question = [{"role": "user", "content": parts}, {"role": "user", "content": "a"}]
    late = [{"role": "developer", "content": "x-anthropic-billing-header: 1\nb"}]
    late += [{"role": "function", "content": "", "tool_call_id": "b"}]
    yield {"messages": history("a", '{"n": 1}') + late, "tools": TOOLS, "tool_choice": "required"}
    yield {"messages": history("a", "{"), "tools": TOOLS, "parallel_tool_calls": False}
    yield {"messages": question, "tools": TOOLS, "tool_choice": {"function": {"name": "f"}}}
    yield {"messages": question, "stop": ["k"], "logit_bias": {"3": -1}, "logprobs": True} | {
        "top_logprobs": 2,
        "temperature": 0.5,
        "seed": 1,
        "n": 1,
        "enable_mtp": False,
        "enable_thinking": True,
        "thinking_budget": 1,
        "reasoning_effort": "low",
        "chat_template_kwargs": {"a": 1},
        "stream_options": {"include_usage": True},
    }
    form = {"type": "json_schema", "json_schema": {"schema": record(a=NULL)}}
    yield {"messages": question, "response_format": form, "max_tokens": 90}


def responses_body() -> dict[str, Any]:
    custom = {"type": "custom", "name": "g.h", "format": {"definition": "x"}}
    function = {"type": "function", "name": "f", "parameters": PARAMETERS}
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": "a"}]},
        {"type": "reasoning", "encrypted_content": "zinc1:aG0=", "summary": [{"text": "s"}]},
        {"type": "message", "role": "assistant", "content": "b"},
        {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"},
        {"type": "custom_tool_call", "call_id": "b", "namespace": "n", "name": "f", "input": "x"},
        {"type": "function_call_output", "call_id": "a", "output": {"x": 1}},
        {"type": "custom_tool_call_output", "call_id": "b", "output": "r"},
    ]
    tools = [custom, function, {"type": "namespace", "name": "n", "tools": [function]}]
    options = {"reasoning": {"effort": "high"}, "text": {"format": {"type": "text"}}}
    return {"instructions": "i", "input": items, "tools": tools, "max_output_tokens": 150} | options


def messages_body() -> dict[str, Any]:
    answer = [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "a"}]
    call = {"type": "tool_use", "id": "a", "name": "f", "input": {"n": 1}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "r", "is_error": True}
    document = {"type": "document", "source": {"type": "text", "data": "d"}}
    turns = [("user", "a"), ("assistant", [*answer, call]), ("user", [result, document])]
    return {
        "system": [{"type": "text", "text": "s"}],
        "messages": [{"role": role, "content": content} for role, content in turns],
        "tools": [{"name": "f", "input_schema": PARAMETERS}],
        "tool_choice": {"type": "auto", "disable_parallel_tool_use": False},
        "thinking": {"type": "enabled", "budget_tokens": 9},
        "stop_sequences": ["STOP"],
    }


def ollama_chat_body() -> dict[str, Any]:
    messages = [*history("a", {"n": 1}), {"role": "tool", "tool_name": "f", "content": "r"}]
    options = {"num_predict": 150, "top_k": -1, "num_ctx": 1e6, "stop": ["STOP"], "numa": True}
    return {"model": "m", "messages": messages, "tools": TOOLS, "options": options, "think": True}


def ollama_bodies() -> Iterator[Seed]:
    yield OLLAMA_CHAT, 0, {"messages": HELLO, "format": record(a=NULL), "keep_alive": "1h0.5m"}
    yield OLLAMA_CHAT, 0, {"messages": HELLO, "logprobs": True, "top_logprobs": 1, "seed": 1}
    yield OLLAMA_CHAT, 0, {"messages": [], "keep_alive": -1}
    yield OLLAMA_GENERATE, 0, {"keep_alive": 0}
    yield NO_MANAGING + OLLAMA_GENERATE, 0, {"prompt": "a", "raw": True, "keep_alive": "5m"}
    yield OLLAMA_GENERATE, 0, {"prompt": "a", "system": "s", "format": "json", "stream": False}
    yield OLLAMA_GENERATE, CODER, {"prompt": "a", "suffix": "b", "context": []}
    yield OLLAMA_EMBED, EMBEDDER, {"input": ["a", "b"], "dimensions": 2, "options": {"seed": 1}}
    yield OLLAMA_EMBEDDINGS, EMBEDDER, {"prompt": "a"}


def image_bodies() -> Iterator[Seed]:
    file = png(pixels(3, 2))
    source = {"type": "base64", "media_type": "image/png", "data": in_base64(file)}
    image = {"type": "image", "source": source}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [image]}
    call = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
    turns = [("user", [image]), ("assistant", [call]), ("user", [result])]
    part = {"type": "input_image", "image_url": data_url(file), "detail": "low"}
    for model in SEEING:
        yield 0, model, {"messages": [*asking(file[:40]), *asking("a", file)]}
        yield 1, model, {"input": [{"role": "user", "content": [part]}]}
        yield 2, model, {"messages": [{"role": k, "content": v} for k, v in turns]}
        yield OLLAMA_GENERATE, model, {"prompt": "a", "images": [in_base64(file)]}


def encoder_bodies() -> Iterator[Seed]:
    yield EMBEDDINGS, EMBEDDER, {"input": ["é a", [2, 7, 3]], "encoding_format": "base64"}
    yield SMALL_CONTEXT + EMBEDDINGS, EMBEDDER, {"input": "a " * 20, "truncate": True}
    for model in RERANKERS:
        documents = {"documents": ["a b", {"text": "c"}], "return_documents": True, "top_n": 1}
        yield RERANK, model, {"query": "q", "max_tokens_per_doc": 1} | documents
        yield SMALL_CONTEXT + RERANK, model, {"query": "q " * 20, "texts": ["a"], "truncate": True}


def other_bodies() -> Iterator[Seed]:
    code = {"input_prefix": "a\n" * 9, "input_suffix": "b" * 9, "prompt": "c", "n_indent": 2}
    code |= {"input_extra": [{"filename": "f", "text": "t"}]}
    code |= {"response_fields": ["timings/cache_n"]}
    yield INFILL, CODER, code | {"stream": True}
    yield SMALL_CONTEXT + INFILL, CODER, code | {"n_predict": 2}
    said = FORMATS["hermes"].write("", "", CALLS[:1])
    yield 0, CODER, {"messages": history("a", "{}"), "tools": TOOLS, "said": said}


def write_other_models(folder: Path) -> None:
    """The coder's template knows of no tools, so it gets the generic format."""
    infills = "<|fim_prefix|> <|fim_suffix|> <|fim_middle|> <|repo_name|> <|file_sep|>"
    form = replace(FORMATS["hermes"], controls=infills)
    write_model(folder / f"model-{CODER}.gguf", form, chat_template(""))
    for number, family in zip(SEEING, ("qwen35", "smolvlm"), strict=True):
        write_seeing_model(family, folder / f"model-{number}.gguf")
    names = ("nomic", "xlm-roberta-reranker", "qwen3-reranker")
    for number, name in zip((EMBEDDER, *RERANKERS), names, strict=True):
        converted(name, folder / f"model-{number}.gguf")


def request(folder: Path) -> Iterator[bytes]:
    write_models(folder)
    write_other_models(folder)
    bodies = [(0, body) for body in chat_bodies()] + [(1, responses_body()), (2, messages_body())]
    bodies += [(OLLAMA_CHAT, ollama_chat_body())]
    for i, form in enumerate(FORMATS.values()):
        for k, (route, body) in enumerate(bodies):
            said = form.write("hm", "ok é" * (k % 2), CALLS[(i + k) % 2 :][:1])
            fields = {"route": route, "which": i, "said": said, "stream": (i + k) % 3 > 0}
            yield json.dumps(body | fields).encode()
    others: dict[int, dict[str, Any]] = {
        3: messages_body(),
        4: {"prompt": ["a"], "logprobs": 2, "stop": "k"},
        5: {"prompt": [1, 2.0], "n_predict": 3},
        6: {"content": "a<|im_end|>", "parse_special": False},
        7: {"tokens": [200, 511]},
        20: {"prompt": ["aé", [1, 2]], "n": 2, "echo": True, "logprobs": 1},
        21: {"prompt": "a", "n": 3, "dry_multiplier": 1, "dry_sequence_breakers": ["a b"]},
        8: responses_body(),
        SMALL_CONTEXT + 1: responses_body() | {"stream": True, "truncation": "auto"},
        SMALL_CONTEXT + OLLAMA_CHAT: ollama_chat_body(),
    }
    yield from (
        json.dumps(body | {"route": n, "said": "ok"}).encode() for n, body in others.items()
    )
    more = [*ollama_bodies(), *image_bodies(), *encoder_bodies(), *other_bodies()]
    for route, model, body in more:
        fields = {"route": route, "which": model, "said": "ok\n  a\nb", "model": "m:latest"}
        yield json.dumps(fields | body).encode()
