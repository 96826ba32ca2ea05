"""Markup that a scripted model quotes, or gets slightly wrong, through the real server.

tests/unit/test_quoting.c splits such replies at every byte."""

import json

import pytest

from apis import APIS, Said
from scripting import FORMATS, QUOTE
from serving import CHAT, HELLO

TEXT = {"type": "string"}
SAVE = {"name": "save", "parameters": {"type": "object", "properties": {"name": TEXT, "to": TEXT}}}
COUNT = {"type": "object", "properties": {"n": {"enum": [1]}}, "required": ["n"]}
STRICT = {"name": "count", "strict": True, "parameters": COUNT}
REAL = ("save", {"name": "real"})
QUOTES = {"fence": "Do not send this:\n```\n{}\n```", "span": "Do not send `{}`."}

each_format = pytest.mark.parametrize("model", FORMATS)


def ask(stage, model, tools=(SAVE,), **fields):
    offered = [{"type": "function", "function": tool} for tool in tools]
    body = {"model": model, "messages": HELLO, "tools": offered, "max_tokens": 999, "seed": 1}
    choice = stage.server(CHAT, body | fields).json["choices"][0]
    message = choice["message"]
    functions = [call["function"] for call in message.get("tool_calls", [])]
    calls = [(f["name"], json.loads(f["arguments"])) for f in functions]
    reasoning, text = message.get("reasoning_content", ""), message["content"] or ""
    return Said(reasoning, text, calls, choice["finish_reason"])


def markup(model, reasoning, *calls):
    """What the model would write, less the token that ends its turn."""
    return FORMATS[model].write(reasoning, "", calls).rsplit("<", 1)[0]


@each_format
@pytest.mark.parametrize("quote", QUOTES)
@pytest.mark.parametrize("api", APIS)
def test_quoted_markup_is_text(stage, model, quote, api):
    form = FORMATS[model]
    quoted = QUOTES[quote].format(markup(model, "hm", ("save", {"name": "quoted"})))
    wanted = [Said("so" * form.reasons, quoted)]
    if form.reasons:
        wanted += [Said(quoted, "ok"), Said(quoted, quoted, [REAL], "tool_calls")]
    for want in wanted:
        stage.say(model, want.text, *want.calls, reasoning=want.reasoning)
        assert APIS[api](stage, model, [SAVE], stream=quote == "span").ask() == want


@pytest.mark.parametrize("model", [name for name in FORMATS if FORMATS[name].reasons])
@pytest.mark.parametrize("unclosed", ["It`s so", "So:\n```\nx"])
def test_markup_after_unclosed_code_is_real(stage, model, unclosed):
    for want in (
        Said(unclosed, "ok", [REAL], "tool_calls"),
        Said("hm", unclosed, [REAL], "tool_calls"),
    ):
        stage.say(model, want.text, REAL, reasoning=want.reasoning)
        assert ask(stage, model) == want
    stage.say(model, "{}", reasoning=unclosed)
    assert ask(stage, model, [], response_format={"type": "json_object"}) == Said(unclosed, "{}")


def test_a_fence_that_the_client_began_quotes_too(stage):
    rest = markup("hermes", "", REAL) + "\n```"
    stage.play("hermes", rest + "<|im_end|>")
    begun = {"role": "assistant", "content": "Like this:\n```\n"}
    assert ask(stage, "hermes", messages=[*HELLO, begun]) == Said(text=rest)


def test_the_budget_ends_reasoning_within_code(stage):
    stage.play("tags", "```\nabcdef\n```<|im_end|>")
    assert ask(stage, "tags", thinking_budget=7) == Said("```\nabc", "def\n```")


@each_format
def test_a_call_to_a_tool_that_was_not_offered_is_text(stage, model):
    stage.say(model, "", ("erase", {"name": "everything"}))
    said = ask(stage, model)
    assert (said.calls, said.ending) == ([], "stop")
    assert "erase" in said.text and "everything" in said.text


@pytest.mark.parametrize("model", ["tags", "gemma"])
def test_a_call_that_an_argument_quotes_stays_in_it(stage, model):
    call = ("save", {"name": f"```\n{markup(model, '', REAL)}\n```", "to": "notes"})
    stage.say(model, "", call)
    assert ask(stage, model) == Said(calls=[call], ending="tool_calls")


BARE = '{"name": "save", "arguments": {"name": "real"}}'


@pytest.mark.parametrize(
    "wrapping", ["{}", "```json\n{}\n```", "```\n{}\n```\n", "<tools>{}</tools>"]
)
def test_a_reply_that_is_a_bare_call_is_one(stage, wrapping):
    stage.play("hermes", wrapping.format(BARE) + "<|im_end|>")
    assert ask(stage, "hermes") == Said(calls=[REAL], ending="tool_calls")
    others = [BARE.replace("save", "other"), '{"name": "save"}', BARE[:-1] + ', "age": 1}']
    texts = [wrapping.format(other) for other in others]
    for text in [*texts, "Send " + wrapping.format(BARE), wrapping.format(BARE) + " is how."]:
        stage.play("hermes", text + "<|im_end|>")
        assert ask(stage, "hermes") == Said(text=text)


HEADER = "<|channel|>commentary to=functions.save<|message|>"
SLIPS = [
    ("gemma", "<|tool_call>call:save{name:'a, b.txt'}<tool_call|>"),
    ("gemma", "<|tool_call>call: save {'name': \"a, b.txt\",}<tool_call|>"),
    ("gemma", f"<|tool_call>save(name={QUOTE}a, b.txt{QUOTE})<tool_call|>"),
    ("gemma", f"<|tool_call>call:default_api:save{{name:{QUOTE}a, b.txt{QUOTE}}}<tool_call|>"),
    (
        "hermes",
        '<tool_call>{"name": "save", "arguments": {"name": "a, b.txt" // it\n}}</tool_call>',
    ),
    ("hermes", "<tool_call>{'name': 'save', 'arguments': {'name': 'a, b.txt'}}</tool_call>"),
    ("hermes", '<tool_call>{{name: "Save", args: {name: "a, b.txt"}}}</tool_call>'),
    ("hermes", '<tool_call>```json\n[{"name": "save", "arguments": {"name": "a, b.txt"}}]```'),
    ("hermes", '<tool_call>{"function": {"name": "save", "arguments": {"name": "a, b.txt"}}}'),
    ("hermes", "<tool_call><function=save><parameter=name>a, b.txt</parameter></function>"),
    (
        "tags",
        '</think><tool_call><function name="save"><parameter name="name">a, b.txt</parameter>',
    ),
    ("tags", '</think><tool_call><function=save>{"name": "a, b.txt"}</function></tool_call>'),
    ("llama", "{'name': 'save', 'parameters': {'name': 'a, b.txt'}}"),
    ("harmony", HEADER + "{name: 'a, b.txt'}"),
]


@pytest.mark.parametrize(("model", "text"), SLIPS)
def test_a_slip_with_one_reading_is_read(stage, model, text):
    stage.play(model, text + "<|im_end|>")
    assert ask(stage, model) == Said(calls=[("save", {"name": "a, b.txt"})], ending="tool_calls")


@pytest.mark.parametrize("before", ["<think>hm\n", "A ` alone\n"])
def test_a_call_that_no_mask_held_must_still_fit_a_strict_schema(stage, before):
    for n, calls in [(1, [("count", {"n": 1})]), (7, [])]:
        stage.play("hermes", before + FORMATS["hermes"].write("", "", [("count", {"n": n})]))
        assert ask(stage, "hermes", [STRICT]).calls == calls
        stage.play("hermes", json.dumps({"name": "count", "arguments": {"n": n}}) + "<|im_end|>")
        assert ask(stage, "hermes", [STRICT]).calls == calls


def test_a_quoted_opener_forces_no_strict_call(stage):
    stage.say("hermes", "Write `<tool_call>` first.")
    assert ask(stage, "hermes", [STRICT]) == Said(text="Write `<tool_call>` first.")
