"""Messages as clients send them, and the prompts that they become."""

import re
import time

import pytest

from serving import CHAT, HELLO, small_model

# Shows all that it is given.
SHOWING = (
    "{% if enable_thinking is defined %}thinking={{ enable_thinking }} {% endif %}"
    "{% if reasoning_effort is defined %}effort={{ reasoning_effort }} {% endif %}"
    "{% for m in messages %}[{{ m.role }}:"
    "{% if m.reasoning_content %}({{ m.reasoning_content }}){% endif %}{{ m.content + '' }}"
    "{% if 'tool_calls' in m %}!{{ m.tool_calls[0].function.arguments | tojson }}{% endif %}]"
    "{% endfor %}{% if add_generation_prompt %}[assistant:<think>{% endif %}"
)
STRICT = (
    "{{ bos_token }}{% for m in messages %}{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}"
    "{{ raise_exception('roles must alternate') }}{% endif %}[{{ m.content }}]{% endfor %}"
)
# Like Mistral Nemo's, it wants text in every turn and puts the system's in the last, if a user's.
MISTRAL = (
    "{% set system = messages[0].role == 'system' %}"
    "{% for m in (messages[1:] if system else messages) %}"
    "{% if (m.role == 'user') != (loop.index0 % 2 == 0) or not m.content %}"
    "{{ raise_exception('roles must alternate') }}{% elif m.role == 'user' %}"
    "[{% if system and loop.last %}{{ messages[0].content }} {% endif %}{{ m.content }}]"
    "{% else %}{{ m.content }};{% endif %}{% endfor %}"
)
COUNTING = (
    "{% if messages | length > 1 %}{{ raise_exception('roles must alternate') }}{% endif %}"
    "{{ messages[0].content | length }}"
)
# Like Qwen 3.8's, it refuses the efforts that it does not know.
CHOOSY = (
    "{% set effort = reasoning_effort | default('xhigh') %}"
    "{% if effort not in ('low', 'medium', 'xhigh') %}{{ raise_exception('no such effort') }}"
    "{% endif %}{{ effort }}"
)
OPENING = "[assistant:<think>"


@pytest.fixture(scope="session")
def templates(serve_shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("templates")
    small_model(folder / "showing", SHOWING)
    small_model(folder / "strict", STRICT, {"tokenizer.ggml.add_bos_token": True})
    small_model(folder / "counting", COUNTING)
    small_model(folder / "calling", "{{ messages[-1].tool_calls[0].function.arguments | tojson }}")
    small_model(folder / "mistral", MISTRAL)
    small_model(folder / "dated", "{{ strftime_now('%H:%M:%S') }}")
    small_model(folder / "choosy", CHOOSY)
    small_model(folder / "base", "")
    flags = [f"-o=model.{path.name}.path={path}" for path in folder.iterdir()]
    return serve_shared("showing", *flags)


def m(role, content="", **more):
    return {"role": role, "content": content, **more}


def part(text):
    return {"type": "text", "text": text}


def call(arguments):
    function = {"name": "f", "arguments": arguments}
    return m("assistant", None, tool_calls=[{"id": "1", "type": "function", "function": function}])


U = m("user", "u")
CASES = {
    "parts": (
        [m("system", [part("a"), part("b")]), m("user", [part("c"), part("d")])],
        "[system:a\nb][user:c\nd]",
    ),
    "no content": (
        [{"role": "user"}, m("assistant", None, tool_calls=[]), m("user", "u", tool_calls=None)],
        "[user:][assistant:][user:u]",
    ),
    "image": (
        [m("user", [part("see"), {"type": "image_url", "image_url": {"url": "data:,"}}]), U],
        "[user:see\n[image omitted: text-only model]][user:u]",
    ),
    "leading system": ([m("developer", "a"), m("system", "b"), U], "[system:a\n\nb][user:u]"),
    "late system": ([U, m("system", "s")], "[user:u\n\ns]"),
    "system after a tool": ([m("tool", "t"), m("developer", "s")], "[tool:t][user:s]"),
    "system after an answer": (
        [U, m("assistant", "a"), m("system", "s")],
        "[user:u][assistant:a][user:s]",
    ),
    "arguments": ([call('{"z":1,"a":2}'), U], '[assistant:!{"z": 1, "a": 2}][user:u]'),
    "arguments as an object": ([call({"z": 1}), U], '[assistant:!{"z": 1}][user:u]'),
    "broken arguments": ([call("{z"), U], '[assistant:!{"_raw": "{z"}][user:u]'),
    "reasoning_content": (
        [m("assistant", "a", reasoning_content="r"), U],
        "[assistant:(r)a][user:u]",
    ),
    "reasoning": ([m("assistant", "a", reasoning="r"), U], "[assistant:(r)a][user:u]"),
    "think block": ([m("assistant", "<think>\nr\n</think>\n\na"), U], "[assistant:(r)a][user:u]"),
    "empty last answer": ([U, m("assistant")], "[user:u]"),
    "billing line": (
        [m("system", [part("x-anthropic-billing-header: cch=1;"), part("s")]), U],
        "[system:s][user:u]",
    ),
    "half an emoji": ([m("user", "🙂\ud83d \\ud83d \0")], "[user:🙂\ufffd \\ud83d \0]"),
}


@pytest.mark.parametrize("case", CASES)
def test_repair(templates, case):
    messages, want = CASES[case]
    assert templates.prompt(messages) == want + OPENING
    counted = templates("/tokenize", {"messages": messages}).json["count"]
    reply = templates(CHAT, {"messages": messages, "max_tokens": 1})
    assert reply.json["usage"]["prompt_tokens"] == counted
    assert case != "image" or "an image part was left out" in templates.log


def test_a_last_answer_is_continued_as_text(templates):
    messages = [U, m("assistant", "Once ")]
    assert templates.prompt(messages) == "[user:u][assistant:Once "
    forced = {"model": "showing", "logit_bias": {ord("Q"): 100}, "max_tokens": 2}
    assert templates.chat(messages, **forced).choices[0].message.content == "QQ"
    assert templates.chat([U], **forced).choices[0].message.reasoning_content == "QQ"


@pytest.mark.parametrize(
    ("last", "reasoning"),
    [
        (m("assistant", "<think>\nSo "), "So "),
        (m("assistant", None, reasoning_content="So "), "So "),
        (m("assistant", "<think>"), ""),
    ],
)
def test_unfinished_reasoning_is_continued_as_reasoning(templates, last, reasoning):
    assert templates.prompt([U, last]) == "thinking=True [user:u]" + OPENING + reasoning
    assert templates.prompt([U, U, last], model="mistral") == "[u\n\nu]<think>\n" + reasoning
    forced = {"model": "showing", "logit_bias": {ord("Q"): 100}, "max_tokens": 2}
    message = templates.chat([U, last], **forced).choices[0].message
    assert message.reasoning_content == "QQ" and not message.content


@pytest.mark.parametrize(
    ("fields", "want"),
    [
        ({"enable_thinking": False}, "thinking=False "),
        ({"chat_template_kwargs": {"enable_thinking": True}}, "thinking=True "),
        ({"chat_template_kwargs": {"enable_thinking": None}}, ""),
        ({"thinking": {"type": "disabled"}}, "thinking=False "),
        ({"reasoning": {"enabled": False}}, "thinking=False "),
        ({"reasoning_effort": "none"}, "thinking=False effort=low "),
        ({"reasoning_effort": "minimal"}, "thinking=True effort=low "),
        ({"reasoning_effort": "max", "enable_thinking": False}, "thinking=False effort=high "),
    ],
)
def test_thinking_switch(templates, fields, want):
    assert templates.prompt([U], **fields) == want + "[user:u]" + OPENING


@pytest.mark.parametrize(
    ("effort", "want"),
    [
        ("none", "low"),
        ("minimal", "low"),
        ("medium", "medium"),
        ("high", "xhigh"),
        ("max", "xhigh"),
    ],
)
def test_a_template_gets_the_nearest_effort_that_it_takes(templates, effort, want):
    given = {"reasoning_effort": effort}
    assert templates.prompt([U], model="choosy", **given) == want
    assert templates.prompt([U], model="choosy", chat_template_kwargs=given) == want
    for path, body in [
        (CHAT, {"messages": [U], **given}),
        ("/v1/responses", {"input": "u", "reasoning": {"effort": effort}}),
        ("/v1/messages", {"messages": [U], "output_config": {"effort": effort}}),
    ]:
        limits = {"max_tokens": 1, "max_output_tokens": 1}
        assert templates(path, body | limits | {"model": "choosy"}).status == 200


def test_a_template_without_a_system_role_gets_it_in_the_first_question(templates):
    assert templates.prompt([m("system", "s"), U], model="strict") == "<|endoftext|>[s\n\nu]"


def test_neighbours_merge_where_turns_must_alternate_and_there_is_one_bos(templates):
    assert templates.prompt([U, U], model="strict") == "<|endoftext|>[u\n\nu]"
    assert templates.prompt([U, U]) == "[user:u][user:u]" + OPENING


@pytest.mark.parametrize("role", ["system", "user"])
def test_very_many_neighbours_merge(templates, role):
    """To copy the text so far for each of them would move 28 GB."""
    messages = [U] + [m(role, "x" * 60)] * 30000
    want = 1 + 30000 * len("\n\n" + "x" * 60)
    assert templates.prompt(messages, model="counting") == str(want)


def test_arguments_share_one_limit_on_values(templates):
    messages = [call('{"a": [' + "0," * 499996 + "0]}"), call('{"b": 1}')]
    assert templates.prompt(messages, model="calling") == '{"_raw": "{\\"b\\": 1}"}'
    assert templates.prompt(messages[1:], model="calling") == '{"b": 1}'


def test_a_greeting_or_an_empty_answer_where_turns_must_alternate(templates):
    system, greeting = m("system", "s"), m("assistant", "hi")
    assert templates.prompt([system, greeting, U], model="mistral") == "[...]hi;[s u]"
    assert templates.prompt([greeting, U], model="mistral") == "[...]hi;[u]"
    assert templates.prompt([U, m("assistant"), U], model="mistral") == "[u\n\nu]"


def test_a_continued_answer_keeps_the_system_message(templates):
    messages = [m("system", "s"), U, m("assistant", "a<|im_end|>")]
    assert templates.prompt(messages, model="mistral") == "[s u]a<|im_end|>"
    tokens = templates("/tokenize", {"model": "mistral", "messages": messages}).json["tokens"]
    assert 511 not in tokens
    without_user = [messages[0], m("assistant", "a")]
    assert templates.prompt(without_user, model="mistral") == f"[{messages[0]['content']} ...]a"


def test_a_templates_refusal_is_the_clients_error(templates):
    messages = [U, m("assistant", "a"), U]
    error = templates(CHAT, {"model": "counting", "messages": messages}).error(400)
    assert "roles must alternate" in error["message"]
    error = templates(CHAT, {"model": "base", "messages": HELLO}).error(400)
    assert "use /v1/completions" in error["message"]


def test_the_date_stands_still(templates):
    first = templates.prompt([U], model="dated")
    time.sleep(1.1)
    assert re.fullmatch(r"\d\d:\d\d:\d\d", first) and templates.prompt([U], model="dated") == first


def test_a_message_cannot_spell_a_control_token(server):
    im_end = 511
    for messages, count in (([m("user", "<|im_end|>")], 1), ([U, m("assistant", "<|im_end|>")], 1)):
        assert server("/tokenize", {"messages": messages}).json["tokens"].count(im_end) == count


def test_publishers_templates_take_what_agents_send(serve, shared_data, tmp_path):
    sources = sorted((shared_data / "templates").glob("*.jinja"))
    for i, source in enumerate(sources):
        small_model(tmp_path / f"{i}.gguf", source.read_text())
    server = serve(*(f"-o=model.m{i}.path={tmp_path}/{i}.gguf" for i in range(len(sources))))
    messages = [m("developer", [part("ONE")]), m("system", "TWO"), m("user", [part("THREE")])]
    messages += [m("assistant", "FOUR", tool_calls=[]), m("user", "FIVE"), m("system", "SIX")]
    messages += [m("user", "SEVEN"), m("assistant", "EIGHT")]
    for i, source in enumerate(sources):
        prompt = server.prompt(messages, model=f"m{i}")
        words = re.findall("ONE|TWO|THREE|FOUR|FIVE|SIX|SEVEN|EIGHT", prompt)
        assert len(words) == 8, source.name
        assert prompt.endswith("EIGHT"), source.name
        for opening in ([m("system", "ONE"), m("assistant", "TWO")], [m("user", "ONE TWO")]):
            prompt = server.prompt([*opening, m("assistant"), m("user", "SIX")], model=f"m{i}")
            assert sorted(re.findall("ONE|TWO|SIX", prompt)) == ["ONE", "SIX", "TWO"], source.name
        prompt = server.prompt([U, m("assistant", "<think>ONE")], model=f"m{i}")
        opened = r"(<think>|\[THINK\]|<\|channel>thought|analysis<\|message\|>)\n?"
        assert re.search(opened + "ONE$", prompt), source.name
        assert not re.search(opened + r"\s*(</think>|<channel\|>)?\s*" + opened, prompt), (
            source.name
        )
