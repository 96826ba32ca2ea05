"""Every part, item and tool type that the official clients define, each with a marker in it.

The marker must reach the prompt, or the request be refused, or the reply say what was left out."""

import collections.abc
import json
import types
import typing

import pytest
from anthropic.types import beta
from openai.types import chat, responses
from typing_extensions import get_type_hints, is_typeddict

from serving import CHAT, HELLO

MARKER = "MARKER"
RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
# These name or link things, and hold nothing for the model to read.
NAMES = {"id", "call_id", "tool_use_id", "tool_call_id", "signature", "server_name", "namespace"}
# An object has these too, since without them it would be empty.
WANTED = {"content", "description", "image_url", "file_id", "title", "context", "output"}
LISTS = (list, collections.abc.Iterable, collections.abc.Sequence)


def samples(hint, key="", depth=0):
    """Returns values of the type: one for each alternative of each of its members."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return [value for each in arguments for value in samples(each, key, depth)]
    if origin is typing.Literal:
        return list(arguments if key == "role" else arguments[:1])
    if key == "annotations":  # They describe an earlier answer, whose text is beside them.
        return [[]]
    if origin in LISTS:
        return [[value] for value in samples(arguments[0], key, depth)]
    if not is_typeddict(hint):
        text = "c1" if key in NAMES else MARKER
        return {str: [text], int: [1], float: [1.0], bool: [False], type(None): []}.get(
            hint, [{"a": MARKER}]
        )
    extras = get_type_hints(hint, include_extras=True)
    members = {
        name: samples(each, name, depth + 1)[: None if depth < 2 else 1]
        for name, each in get_type_hints(hint).items()
        if "Required[" in str(extras[name]) or name == "type" or (name in WANTED and depth < 3)
    }
    first = {name: values[0] for name, values in members.items() if values}
    return [first] + [first | {name: v} for name, values in members.items() for v in values[1:]]


AFTER = [{"role": "assistant", "content": "a"}, *HELLO]
FUNCTION = {"name": "f", "arguments": "{}"}
CALL = {"role": "assistant", "tool_calls": [{"id": "c1", "type": "function", "function": FUNCTION}]}
USE = {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "f", "input": {}}]}
ITEM = {"type": "function_call", "call_id": "c1", **FUNCTION}


def conversations(key, hint, call):
    """Each sample is the newest message, and then one in the history."""
    for sample in samples(hint):
        before = [*HELLO, call] if "c1" in json.dumps(sample) else HELLO
        yield sample, {key: [*before, sample]}
        yield sample, {key: [*before, sample, *AFTER]}


def offers(key, hint):
    return ((tool, {key: HELLO, "tools": [tool]}) for tool in samples(hint))


KINDS = {
    "chat messages": (
        CHAT,
        lambda: conversations("messages", chat.ChatCompletionMessageParam, CALL),
    ),
    "chat tools": (CHAT, lambda: offers("messages", chat.ChatCompletionToolUnionParam)),
    "items": (RESPONSES, lambda: conversations("input", responses.ResponseInputItemParam, ITEM)),
    "responses tools": (RESPONSES, lambda: offers("input", responses.ToolParam)),
    "blocks": (MESSAGES, lambda: conversations("messages", beta.BetaMessageParam, USE)),
    "messages tools": (MESSAGES, lambda: offers("messages", beta.BetaToolUnionParam)),
}


def send(witness, path, body):
    witness.say("hermes", "ok")
    return witness.server(path, {"model": "hermes", "max_tokens": 9} | body)


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_is_dropped_in_silence(witness, kind):
    path, make = KINDS[kind]
    n_shown, lost = 0, []
    for sample, body in make():
        reply = send(witness, path, body)
        assert reply.status in (200, 400), reply.text
        if reply.status == 200 and "warnings" not in reply.json:
            n_sent = json.dumps(sample).count(MARKER)
            n_shown += n_sent > 0
            if witness.last_text("hermes").count(MARKER) < n_sent:
                lost.append(sample)
    assert n_shown > 0 and not lost, "\n".join(map(json.dumps, lost))


def text(words):
    return {"type": "text", "text": words}


DOCUMENTS = [
    {"type": "search_result", "source": "ONE", "title": "TWO", "content": [text("THREE")]},
    {
        "type": "document",
        "title": "ONE",
        "context": "TWO",
        "source": {"type": "text", "media_type": "text/plain", "data": "THREE"},
    },
    {
        "type": "document",
        "source": {"type": "content", "content": [text("ONE"), text("TWO THREE")]},
    },
]


@pytest.mark.parametrize("block", DOCUMENTS)
def test_a_documents_text_reaches_the_model(witness, block):
    result = {"type": "tool_result", "tool_use_id": "c1", "content": [block]}
    for content in ([block], [result]):
        reply = send(
            witness, MESSAGES, {"messages": [*HELLO, USE, {"role": "user", "content": content}]}
        )
        assert reply.status == 200 and "warnings" not in reply.json
        assert all(word in witness.last_text("hermes") for word in ("ONE", "TWO", "THREE"))


def test_additional_tools_are_offered(witness):
    tools = [{"type": "function", "name": "late", "description": MARKER, "parameters": {}}]
    items = [*HELLO, {"type": "additional_tools", "role": "developer", "tools": tools}]
    witness.say("hermes", "", ("late", {}))
    output = witness.openai.responses.create(model="hermes", input=items).output
    assert MARKER in witness.last_text("hermes") and output[0].name == "late"


@pytest.mark.parametrize("item", [{"type": "item_reference", "id": "msg_1"}, {"id": "msg_1"}])
def test_a_reference_to_a_stored_item_is_refused(witness, item):
    assert (
        "item_reference"
        in send(witness, RESPONSES, {"input": [item, *HELLO]}).error(400)["message"]
    )


IMAGES = {
    CHAT: {"type": "image_url", "image_url": {"url": "data:,"}},
    RESPONSES: {"type": "input_image", "image_url": "data:,"},
    MESSAGES: {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": ""},
    },
}


@pytest.mark.parametrize("path", IMAGES)
def test_an_image_is_refused_in_the_newest_question_and_named_elsewhere(witness, path):
    image, key = IMAGES[path], "input" if path == RESPONSES else "messages"
    question = {"role": "user", "content": [image]}
    refusal = send(witness, path, {key: [question]})
    assert refusal.status == 400 and "cannot see the image" in refusal.json["error"]["message"]
    block = {"type": "tool_result", "tool_use_id": "c1", "content": [image]}
    loop = {
        CHAT: [CALL, {"role": "tool", "tool_call_id": "c1", "content": [image]}],
        RESPONSES: [ITEM, {"type": "function_call_output", "call_id": "c1", "output": [image]}],
        MESSAGES: [USE, {"role": "user", "content": [block]}],
    }[path]
    for history in ([question, *AFTER], [*HELLO, *loop]):
        (warning,) = send(witness, path, {key: history}).json["warnings"]
        assert "an image part was left out" in warning
        assert "[image omitted: text-only model]" in witness.last_text("hermes")
